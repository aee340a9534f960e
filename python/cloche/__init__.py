"""Run untrusted Python, JavaScript and shell in a fresh sandbox.

>>> import cloche
>>> cloche.exec("print(6 * 7)").stdout
'42\\n'
"""

from ._async_client import AsyncClient
from ._async_session import AsyncCommand, AsyncSession
from ._client import Client
from ._default import exec as exec
from ._default import exec_async, is_enabled, session, session_async
from ._errors import (
    AssetNotFoundError,
    AuthenticationError,
    BootError,
    BuildError,
    BusyError,
    ChecksumError,
    ConnectionLostError,
    DownloadError,
    FileError,
    GuestError,
    InvalidConfigError,
    InvalidRequestError,
    IsolationUnavailableError,
    MissingDependencyError,
    NodeLostError,
    NotFoundError,
    PackageError,
    PackageNotAllowedError,
    PortInUseError,
    QuotaExceededError,
    RolledBackError,
    SandboxError,
    SessionEndedError,
    UnreachableError,
)
from ._options import InstallOptions, Job, Limits, Options, PortMapping, SessionOptions, StepOptions
from ._records import Cell, Checkpoint, FileInfo, Output, SessionInfo
from ._result import (
    ChangedFile,
    Denial,
    ExceptionInfo,
    ExecResult,
    ExposedPort,
    Isolation,
    State,
    Status,
    Timing,
    Usage,
    Variable,
)
from ._session import Command, Session

__version__ = "0.1.0"

# `exec` is left out, so that `from cloche import *` does not hide the built-in.
__all__ = [
    "AssetNotFoundError",
    "AsyncClient",
    "AsyncCommand",
    "AsyncSession",
    "AuthenticationError",
    "BootError",
    "BuildError",
    "BusyError",
    "Cell",
    "ChangedFile",
    "Checkpoint",
    "ChecksumError",
    "Client",
    "Command",
    "ConnectionLostError",
    "Denial",
    "DownloadError",
    "ExceptionInfo",
    "ExecResult",
    "ExposedPort",
    "FileError",
    "FileInfo",
    "GuestError",
    "InstallOptions",
    "InvalidConfigError",
    "InvalidRequestError",
    "Isolation",
    "IsolationUnavailableError",
    "Job",
    "Limits",
    "MissingDependencyError",
    "NodeLostError",
    "NotFoundError",
    "Options",
    "Output",
    "PackageError",
    "PackageNotAllowedError",
    "PortInUseError",
    "PortMapping",
    "QuotaExceededError",
    "RolledBackError",
    "SandboxError",
    "Session",
    "SessionEndedError",
    "SessionInfo",
    "SessionOptions",
    "State",
    "Status",
    "StepOptions",
    "Timing",
    "UnreachableError",
    "Usage",
    "Variable",
    "exec_async",
    "is_enabled",
    "session",
    "session_async",
]
