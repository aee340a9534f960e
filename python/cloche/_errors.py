"""What Cloche could not do. What the code did is a result, never an exception."""

import errno
from collections.abc import Mapping
from typing import Any


class SandboxError(Exception):
    """The base of them all. `code` is the stable name that the HTTP API uses."""

    code = "host_failure"
    retry_after: float | None = None
    """Seconds to wait, if waiting is the remedy."""

    @property
    def message(self) -> str:
        return str(self)


class InvalidRequestError(SandboxError, ValueError):
    """A field is unknown, malformed or past its limit."""

    code = "invalid_request"


class InvalidConfigError(SandboxError, ValueError):
    """A setting, or an argument of the client, is wrong."""

    code = "invalid_config"


class AuthenticationError(SandboxError):
    """The server did not admit this caller."""

    code = "unauthenticated"


class BusyError(SandboxError):
    """The server has no room now. Nothing ran, so it is safe to try again."""

    code = "busy"


class QuotaExceededError(BusyError):
    """This key has had its share for now."""

    code = "quota_exceeded"


class UnreachableError(SandboxError, ConnectionError):
    """No server took the request. Nothing ran."""

    code = "unreachable"


class ConnectionLostError(SandboxError, ConnectionError):
    """The reply did not arrive. The code may have run."""

    code = "connection_lost"


class NodeLostError(SandboxError):
    """The node of a cluster that had the run has gone. The code may have run."""

    code = "node_lost"


class MissingDependencyError(SandboxError):
    """The host lacks a program. The message has the command that installs it."""

    code = "missing_dependency"


class IsolationUnavailableError(SandboxError):
    """The host lacks a layer of isolation that is required. Nothing ran."""

    code = "isolation_unavailable"


class BuildError(SandboxError):
    """The image could not be built."""

    code = "build_failed"


class AssetNotFoundError(SandboxError):
    """An image or a set of packages is not in the cache, and may not be fetched."""

    code = "asset_not_found"


class DownloadError(SandboxError):
    """The image could not be downloaded."""

    code = "download_failed"


class ChecksumError(SandboxError):
    """What was downloaded is not what was published, and has been dropped."""

    code = "checksum_mismatch"


class PackageNotAllowedError(SandboxError, ValueError):
    """A package is not on the list. The message has the nearest one that is."""

    code = "package_not_allowed"


class PackageError(SandboxError):
    """The packages could not be installed. Nothing ran."""

    code = "package_failed"


class PortInUseError(SandboxError):
    """An external port is taken. Nothing ran."""

    code = "port_in_use"


class RolledBackError(SandboxError):
    """The session was rolled back during this call, which undid what the call had done."""

    code = "rolled_back"


class BootError(SandboxError):
    """The sandbox did not start. Nothing ran."""

    code = "boot_failed"


class GuestError(SandboxError):
    """The sandbox died, or broke the protocol. The code may have run."""

    code = "guest_failure"


class NotFoundError(SandboxError, LookupError):
    """This key has no such session or command."""

    code = "not_found"


class SessionEndedError(SandboxError):
    """The session was closed, expired or broke. The message says which."""

    code = "session_ended"


class FileError(SandboxError, OSError):
    """The guest could not read or write a file. It is also the built-in error of that kind."""

    code = "file_error"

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
