"""Errors for what Cloche could not do. A failure of the sandboxed code is a result instead."""

import errno
from collections.abc import Mapping
from typing import Any


class SandboxError(Exception):
    """The base of Cloche's errors. `code` is the stable name that the HTTP API uses."""

    code = "host_failure"
    retry_after: float | None = None
    """Seconds to wait, if waiting is the remedy."""

    def __init_subclass__(cls, code: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.code = code or cls.code

    @property
    def message(self) -> str:
        return str(self)


class InvalidRequestError(SandboxError, ValueError, code="invalid_request"):
    """A field is unknown, malformed or past its limit."""


class InvalidConfigError(SandboxError, ValueError, code="invalid_config"):
    """A setting, or an argument of the client, is wrong."""


class AuthenticationError(SandboxError, code="unauthenticated"):
    """The server did not admit this caller."""


class BusyError(SandboxError, code="busy"):
    """The server has no room now. Nothing ran, so it is safe to try again."""


class QuotaExceededError(BusyError, code="quota_exceeded"):
    """This key has used up its quota for now."""


class UnreachableError(SandboxError, ConnectionError, code="unreachable"):
    """No server took the request. Nothing ran."""


class ConnectionLostError(SandboxError, ConnectionError, code="connection_lost"):
    """The reply did not arrive. The code may have run."""


class NodeLostError(SandboxError, code="node_lost"):
    """The node of a cluster that had the run has gone. The code may have run."""


class MissingDependencyError(SandboxError, code="missing_dependency"):
    """The host lacks a program. The message has the command that installs it."""


class IsolationUnavailableError(SandboxError, code="isolation_unavailable"):
    """The host lacks a layer of isolation that is required. Nothing ran."""


class BuildError(SandboxError, code="build_failed"):
    """The image could not be built."""


class AssetNotFoundError(SandboxError, code="asset_not_found"):
    """An image or a set of packages is not in the cache, and may not be fetched."""


class DownloadError(SandboxError, code="download_failed"):
    """The image could not be downloaded."""


class ChecksumError(SandboxError, code="checksum_mismatch"):
    """What was downloaded is not what was published, and has been dropped."""


class PackageNotAllowedError(SandboxError, ValueError, code="package_not_allowed"):
    """A package is not on the allowlist. The message names the nearest one that is."""


class PackageError(SandboxError, code="package_failed"):
    """The packages could not be installed. Nothing ran."""


class PortInUseError(SandboxError, code="port_in_use"):
    """An external port is taken. Nothing ran."""


class RolledBackError(SandboxError, code="rolled_back"):
    """The session was rolled back during this call, which undid what the call had done."""


class BootError(SandboxError, code="boot_failed"):
    """The sandbox did not start. Nothing ran."""


class GuestError(SandboxError, code="guest_failure"):
    """The sandbox died, or broke the protocol. The code may have run."""


class NotFoundError(SandboxError, LookupError, code="not_found"):
    """This key has no such session or command."""


class SessionEndedError(SandboxError, code="session_ended"):
    """The session was closed, expired or broke. The message says which."""


class FileError(SandboxError, OSError, code="file_error"):
    """The guest could not read or write a file. It is also the built-in error of that kind."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, {**vars(self), "errno": self.errno}


class GuestFileNotFoundError(FileError, FileNotFoundError): ...


class GuestFileExistsError(FileError, FileExistsError): ...


class GuestPermissionError(FileError, PermissionError): ...


class GuestIsADirectoryError(FileError, IsADirectoryError): ...


class GuestNotADirectoryError(FileError, NotADirectoryError): ...


class GuestBrokenPipeError(FileError, BrokenPipeError): ...


SESSION_IS_GONE = SessionEndedError, NotFoundError, GuestError
"""After any of these from a cell, a command or a file, only a new session helps."""

_KINDS: dict[str, type[SandboxError]] = {
    **{kind.code: kind for kind in SandboxError.__subclasses__()},
    "quota_exceeded": QuotaExceededError,
    "too_large": InvalidRequestError,
    "forbidden": AuthenticationError,
    "shutting_down": UnreachableError,
}


def file_error(name: str, message: str) -> FileError:
    number = getattr(errno, name, errno.EIO)
    built_in = type(OSError(number, message))
    kinds = [kind for kind in FileError.__subclasses__() if built_in in kind.__bases__]
    error = (kinds[0] if kinds else FileError)(message)
    error.errno = number
    return error


def error_from(details: Mapping[str, Any]) -> SandboxError:
    if details["code"] == FileError.code:
        return file_error(details.get("errno", "EIO"), details["message"])
    error = _KINDS.get(details["code"], SandboxError)(details["message"])
    error.code = details["code"]
    error.retry_after = details.get("retry_after")
    return error
