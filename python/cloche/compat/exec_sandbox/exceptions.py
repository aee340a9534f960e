"""exec-sandbox's errors. Some exist only so that programs can import and catch them."""

from collections.abc import Iterator
from contextlib import contextmanager

import cloche
from cloche import SandboxError as SandboxError

from .models import ExecutionResult


class TransientError(SandboxError):
    """Another try may succeed."""


class PermanentError(SandboxError):
    """Another try will fail too."""


class VmError(SandboxError): ...


class VmTransientError(VmError, TransientError): ...


class VmPermanentError(VmError, PermanentError): ...


class VmBootError(VmError, code="boot_failed"): ...


class VmTimeoutError(VmError, code="timeout"):
    result: ExecutionResult
    """What the code did until then."""


class VmCapacityError(VmTransientError, cloche.BusyError, code="busy"): ...


class _QuotaError(VmCapacityError, cloche.QuotaExceededError, code="quota_exceeded"): ...


class VmBootTimeoutError(VmTransientError): ...


class VmOverlayError(VmTransientError): ...


class VmQemuCrashError(VmTransientError): ...


class VmGvproxyError(VmTransientError): ...


class BalloonTransientError(TransientError): ...


class VmConfigError(VmPermanentError, cloche.InvalidConfigError, code="invalid_config"): ...


class SandboxDependencyError(SandboxError, code="missing_dependency"): ...


class VmDependencyError(VmPermanentError, SandboxDependencyError, code="missing_dependency"): ...


class OutputLimitError(PermanentError, code="output_limit"):
    result: ExecutionResult
    """The whole result, with the start and the end of the output."""


class SessionClosedError(PermanentError, cloche.SessionEndedError, code="session_ended"): ...


class InputValidationError(cloche.InvalidRequestError): ...


class CodeValidationError(InputValidationError): ...


class EnvVarValidationError(InputValidationError): ...


class CommunicationError(SandboxError, code="connection_lost"): ...


class CommunicationOutcomeUnknownError(CommunicationError):
    """The code may have run."""


class SocketAuthError(CommunicationError, code="unauthenticated"): ...


class GuestAgentError(SandboxError, code="guest_failure"): ...


class PackageNotAllowedError(SandboxError, code="package_not_allowed"): ...


class SnapshotError(SandboxError, code="package_failed"):
    """The packages could not be installed."""


class AssetError(SandboxError, code="build_failed"): ...


class AssetDownloadError(AssetError, code="download_failed"): ...


class AssetChecksumError(AssetError, code="checksum_mismatch"): ...


class AssetNotFoundError(AssetError, code="asset_not_found"): ...


_TRANSLATIONS: dict[type[SandboxError], type[SandboxError]] = {
    cloche.InvalidRequestError: InputValidationError,
    cloche.InvalidConfigError: VmConfigError,
    cloche.BusyError: VmCapacityError,
    cloche.QuotaExceededError: _QuotaError,
    cloche.SessionEndedError: SessionClosedError,
    cloche.MissingDependencyError: VmDependencyError,
    cloche.IsolationUnavailableError: VmBootError,
    cloche.BootError: VmBootError,
    cloche.PortInUseError: VmError,
    cloche.BuildError: AssetDownloadError,
    cloche.DownloadError: AssetDownloadError,
    cloche.ChecksumError: AssetChecksumError,
    cloche.AssetNotFoundError: AssetNotFoundError,
    cloche.PackageNotAllowedError: PackageNotAllowedError,
    cloche.PackageError: SnapshotError,
    cloche.GuestError: GuestAgentError,
    cloche.AuthenticationError: SocketAuthError,
    cloche.UnreachableError: CommunicationError,
    cloche.ConnectionLostError: CommunicationOutcomeUnknownError,
}


@contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        if type(error) not in _TRANSLATIONS:
            raise
        translated = _TRANSLATIONS[type(error)](*error.args)
        translated.code, translated.retry_after = error.code, error.retry_after
        raise translated from error
