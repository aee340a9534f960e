"""Lets a program written for exec-sandbox run after a change of its import line.

    from cloche.compat.exec_sandbox import Scheduler, SchedulerConfig

docs/python.md lists the differences.
"""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import cloche
from cloche import PortMapping, SandboxError
from cloche._options import Callback, Data, MachineOptions
from cloche._typing import Self

__all__ = [
    "AssetChecksumError",
    "AssetDownloadError",
    "AssetError",
    "AssetNotFoundError",
    "CommunicationError",
    "ExecutionResult",
    "GuestAgentError",
    "PackageNotAllowedError",
    "PortMapping",
    "SandboxDependencyError",
    "SandboxError",
    "Scheduler",
    "SchedulerConfig",
    "Session",
    "SnapshotError",
    "SocketAuthError",
    "VmBootError",
    "VmError",
    "VmTimeoutError",
]


class SandboxDependencyError(SandboxError):
    code = "missing_dependency"


class VmError(SandboxError):
    pass


class VmBootError(VmError):
    code = "boot_failed"


class VmTimeoutError(VmError):
    code = "timeout"
    result: "ExecutionResult"
    """What the code did until then."""


class CommunicationError(SandboxError):
    code = "connection_lost"


class SocketAuthError(CommunicationError):
    code = "unauthenticated"


class GuestAgentError(SandboxError):
    code = "guest_failure"


class PackageNotAllowedError(SandboxError):
    code = "package_not_allowed"


class SnapshotError(SandboxError):
    """The packages could not be installed."""

    code = "package_failed"


class AssetError(SandboxError):
    code = "build_failed"


class AssetDownloadError(AssetError):
    code = "download_failed"


class AssetChecksumError(AssetError):
    code = "checksum_mismatch"


class AssetNotFoundError(AssetError):
    code = "asset_not_found"


_TRANSLATIONS: dict[type[SandboxError], type[SandboxError]] = {
    cloche.MissingDependencyError: SandboxDependencyError,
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
    cloche.ConnectionLostError: CommunicationError,
}


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        if type(error) not in _TRANSLATIONS:
            raise
        translated = _TRANSLATIONS[type(error)](*error.args)
        translated.code = error.code
        raise translated from error


@dataclass(frozen=True, kw_only=True)
class SchedulerConfig:
    """None leaves a value to Cloche's own settings."""

    max_concurrent_vms: int | None = None
    warm_pool_size: int | None = None
    default_memory_mb: int | None = None
    default_timeout_seconds: float | None = None
    images_dir: str | os.PathLike[str] | None = None
    snapshot_cache_dir: str | os.PathLike[str] | None = None
    s3_bucket: str | None = None
    s3_region: str | None = None
    enable_package_validation: bool = True
    auto_download_assets: bool = True


class ExecutionResult(cloche.ExecResult):
    @property
    def execution_time_ms(self) -> int:
        return round(self.timing.execute_ms)

    @property
    def external_cpu_time_ms(self) -> int:
        return round(self.usage.host_cpu_ms)

    @property
    def external_memory_peak_mb(self) -> int:
        return round(self.usage.host_memory_peak_mb)


def _network(
    allowed: bool, domains: Sequence[str] | None, ports: Sequence[PortMapping | int] | None
) -> MachineOptions:
    """A list never turns the network on here. With it off, one that has names is refused."""
    return {
        "allow_network": allowed,
        "allowed_domains": domains if allowed or domains else None,
        "expose_ports": ports,
    }


def _finish(outcome: cloche.ExecResult) -> ExecutionResult:
    result = ExecutionResult(**vars(outcome))
    if result.status == "timeout":
        error = VmTimeoutError(result.reason)
        error.result = result
        raise error
    return result


class Session:
    def __init__(self, scheduler: "Scheduler", session: cloche.AsyncSession) -> None:
        self._turns = scheduler._turns
        self._session = session
        self.exposed_ports = session.exposed_ports

    async def exec(
        self,
        code: str,
        *,
        timeout_seconds: float | None = None,
        env_vars: Mapping[str, str] | None = None,
        on_stdout: Callback | None = None,
        on_stderr: Callback | None = None,
    ) -> ExecutionResult:
        async with self._turns:
            with _translating():
                outcome = await self._session.exec(
                    code,
                    timeout=timeout_seconds,
                    env_vars=env_vars,
                    on_stdout=on_stdout,
                    on_stderr=on_stderr,
                )
        return _finish(outcome)

    async def write_file(
        self, path: str, content: Data | os.PathLike[str], *, make_executable: bool = False
    ) -> None:
        with _translating():
            await self._session.write_file(path, content, executable=make_executable)

    async def read_file(
        self, path: str, *, destination: str | os.PathLike[str] | None = None
    ) -> bytes | None:
        """Streams it to `destination`, or without one returns it."""
        with _translating():
            if destination is None:
                return await self._session.read_file(path)
            await self._session._do(lambda session: session._save_file(path, Path(destination)))
        return None

    async def list_files(self, path: str = "") -> list[cloche.FileInfo]:
        with _translating():
            return await self._session.list_files(path or ".")

    async def close(self) -> None:
        with _translating():
            await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()


class Scheduler:
    def __init__(self, config: SchedulerConfig | None = None) -> None:
        self.config = config = config or SchedulerConfig()
        if config.max_concurrent_vms is not None and config.max_concurrent_vms < 1:
            raise cloche.InvalidConfigError("max_concurrent_vms must be 1 or more")
        self._client: cloche.AsyncClient | None = None
        self._turns: AbstractAsyncContextManager[None] = nullcontext()

    async def __aenter__(self) -> Self:
        config = self.config
        local = (
            config.warm_pool_size,
            config.snapshot_cache_dir,
            config.images_dir,
            config.s3_bucket,
        )
        if os.environ.get("CLOCHE_URL") and (any(local) or not config.auto_download_assets):
            raise cloche.InvalidConfigError(
                "with CLOCHE_URL, the server has the pool and the cache; leave out warm_pool_size, "
                "images_dir, snapshot_cache_dir, s3_bucket and auto_download_assets"
            )
        client = cloche.AsyncClient(
            pool=None if os.environ.get("CLOCHE_URL") else config.warm_pool_size,
            cache_dir=config.snapshot_cache_dir or config.images_dir,
            offline=None if config.auto_download_assets else True,
            s3_bucket=config.s3_bucket,
            s3_region=config.s3_region if config.s3_bucket else None,
        )
        with _translating():
            self._client = await client.__aenter__()
        if config.max_concurrent_vms:
            self._turns = asyncio.Semaphore(config.max_concurrent_vms)
        return self

    async def __aexit__(self, *_exception: object) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    async def run(
        self,
        code: str,
        *,
        language: str = "python",
        packages: Sequence[str] | None = None,
        timeout_seconds: float | None = None,
        memory_mb: int | None = None,
        env_vars: Mapping[str, str] | None = None,
        allow_network: bool = False,
        allowed_domains: Sequence[str] | None = None,
        expose_ports: Sequence[PortMapping | int] | None = None,
        on_stdout: Callback | None = None,
        on_stderr: Callback | None = None,
        on_ports: Callable[[list[cloche.ExposedPort]], object] | None = None,
    ) -> ExecutionResult:
        client = self._open_client()
        options = self._options(language, packages, timeout_seconds, memory_mb, env_vars)
        options |= _network(allow_network, allowed_domains, expose_ports)
        options["on_ports"] = on_ports
        async with self._turns:
            with _translating():
                outcome = await client.exec(
                    code, **options, on_stdout=on_stdout, on_stderr=on_stderr
                )
        return _finish(outcome)

    async def session(
        self,
        *,
        language: str = "python",
        packages: Sequence[str] | None = None,
        timeout_seconds: float | None = None,
        idle_timeout_seconds: float | None = None,
        memory_mb: int | None = None,
        env_vars: Mapping[str, str] | None = None,
        allow_network: bool = False,
        allowed_domains: Sequence[str] | None = None,
        expose_ports: Sequence[PortMapping | int] | None = None,
    ) -> Session:
        client = self._open_client()
        options = self._options(language, packages, timeout_seconds, memory_mb, env_vars)
        options |= _network(allow_network, allowed_domains, expose_ports)
        with _translating():
            return Session(self, await client.session(**options, idle_timeout=idle_timeout_seconds))

    def _open_client(self) -> cloche.AsyncClient:
        if not self._client:
            raise SandboxError("the scheduler is not open; use `async with Scheduler() as s:`")
        return self._client

    def _options(
        self,
        language: str,
        packages: Sequence[str] | None,
        timeout: float | None,
        memory_mb: int | None,
        env_vars: Mapping[str, str] | None,
    ) -> MachineOptions:
        return {
            "language": language,
            "packages": packages,
            "validate_packages": self.config.enable_package_validation if packages else None,
            "timeout": self.config.default_timeout_seconds if timeout is None else timeout,
            "memory_mb": self.config.default_memory_mb if memory_mb is None else memory_mb,
            "env_vars": env_vars,
        }
