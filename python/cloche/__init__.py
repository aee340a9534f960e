"""Run untrusted Python, JavaScript and shell in a fresh microVM.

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
    AuthenticationError,
    BootError,
    BuildError,
    BusyError,
    ConnectionLostError,
    FileError,
    GuestError,
    InvalidConfigError,
    InvalidRequestError,
    IsolationUnavailableError,
    MissingDependencyError,
    NotFoundError,
    QuotaExceededError,
    SandboxError,
    SessionEndedError,
    UnreachableError,
)
from ._records import Cell, FileInfo, Output, SessionInfo
from ._request import Job, Limits, Options, SessionOptions, StepOptions
from ._result import (
    ChangedFile,
    ExceptionInfo,
    ExecResult,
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
    "AsyncClient",
    "AsyncCommand",
    "AsyncSession",
    "AuthenticationError",
    "BootError",
    "BuildError",
    "BusyError",
    "Cell",
    "ChangedFile",
    "Client",
    "Command",
    "ConnectionLostError",
    "ExceptionInfo",
    "ExecResult",
    "FileError",
    "FileInfo",
    "GuestError",
    "InvalidConfigError",
    "InvalidRequestError",
    "Isolation",
    "IsolationUnavailableError",
    "Job",
    "Limits",
    "MissingDependencyError",
    "NotFoundError",
    "Options",
    "Output",
    "QuotaExceededError",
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
