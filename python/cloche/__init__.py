"""Run untrusted Python, JavaScript and shell in a fresh microVM.

>>> import cloche
>>> cloche.exec("print(6 * 7)").stdout
'42\\n'
"""

from ._async_client import AsyncClient
from ._client import Client
from ._default import exec as exec
from ._default import exec_async, is_enabled
from ._errors import (
    AuthenticationError,
    BootError,
    BuildError,
    BusyError,
    ConnectionLostError,
    GuestError,
    InvalidConfigError,
    InvalidRequestError,
    IsolationUnavailableError,
    MissingDependencyError,
    QuotaExceededError,
    SandboxError,
    UnreachableError,
)
from ._request import Job, Limits, Options
from ._result import ChangedFile, ExceptionInfo, ExecResult, Isolation, Status, Timing, Usage

__version__ = "0.1.0"

# `exec` is left out, so that `from cloche import *` does not hide the built-in.
__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "BootError",
    "BuildError",
    "BusyError",
    "ChangedFile",
    "Client",
    "ConnectionLostError",
    "ExceptionInfo",
    "ExecResult",
    "GuestError",
    "InvalidConfigError",
    "InvalidRequestError",
    "Isolation",
    "IsolationUnavailableError",
    "Job",
    "Limits",
    "MissingDependencyError",
    "Options",
    "QuotaExceededError",
    "SandboxError",
    "Status",
    "Timing",
    "UnreachableError",
    "Usage",
    "exec_async",
    "is_enabled",
]
