"""Lets a program written for exec-sandbox run after a change of its import line.

    from cloche.compat.exec_sandbox import Scheduler, SchedulerConfig

What Cloche cannot do yet is refused by name. docs/python.md lists the differences.
"""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import cloche
from cloche import SandboxError
from cloche._request import Callback, Data, MachineOptions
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
    """Never raised while packages cannot be named."""


class SnapshotError(SandboxError):
    """Never raised: a bad snapshot is made again."""


class AssetError(SandboxError):
    code = "build_failed"


class AssetDownloadError(AssetError):
    pass


class AssetChecksumError(AssetError):
    """Never raised: a damaged image is built again."""


class AssetNotFoundError(AssetError):
    pass


@dataclass(frozen=True)
class PortMapping:
    internal: int
    external: int | None = None
    protocol: str = "tcp"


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


def _refuse_if_set(**features: object) -> None:
    if names := [name for name, value in features.items() if value]:
        raise cloche.InvalidRequestError(f"Cloche does not support {names[0]} yet; leave it out")


def _finish(outcome: cloche.ExecResult) -> ExecutionResult:
    result = ExecutionResult(**vars(outcome))
    if result.status == "timeout":
        error = VmTimeoutError(result.reason)
        error.result = result
        raise error
    return result


class Session:
    def __init__(self, scheduler: "Scheduler", session: cloche.AsyncSession) -> None:
        self._translating = scheduler._translating
        self._turns = scheduler._turns
        self._session = session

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
            with self._translating():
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
        with self._translating():
            await self._session.write_file(path, content, executable=make_executable)

    async def read_file(
        self, path: str, *, destination: str | os.PathLike[str] | None = None
    ) -> bytes | None:
        """Streams it to `destination`, or without one returns it."""
        with self._translating():
            if destination is None:
                return await self._session.read_file(path)
            await self._session._do(lambda session: session._save_file(path, Path(destination)))
        return None

    async def list_files(self, path: str = "") -> list[cloche.FileInfo]:
        with self._translating():
            return await self._session.list_files(path or ".")

    async def close(self) -> None:
        with self._translating():
            await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()


class Scheduler:
    def __init__(self, config: SchedulerConfig | None = None) -> None:
        self.config = config = config or SchedulerConfig()
        _refuse_if_set(s3_bucket=config.s3_bucket)
        if config.max_concurrent_vms is not None and config.max_concurrent_vms < 1:
            raise cloche.InvalidConfigError("max_concurrent_vms must be 1 or more")
        self._client: cloche.AsyncClient | None = None
        self._turns: AbstractAsyncContextManager[None] = nullcontext()

    async def __aenter__(self) -> Self:
        config = self.config
        local = config.warm_pool_size, config.snapshot_cache_dir, config.images_dir
        if os.environ.get("CLOCHE_URL") and (any(local) or not config.auto_download_assets):
            raise cloche.InvalidConfigError(
                "with CLOCHE_URL, the server has the pool and the cache; leave out warm_pool_size, "
                "images_dir, snapshot_cache_dir and auto_download_assets"
            )
        client = cloche.AsyncClient(
            pool=None if os.environ.get("CLOCHE_URL") else config.warm_pool_size,
            cache_dir=config.snapshot_cache_dir or config.images_dir,
            offline=None if config.auto_download_assets else True,
        )
        with self._translating():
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
    ) -> ExecutionResult:
        client = self._open_client(packages, allow_network, allowed_domains, expose_ports)
        options = self._options(language, timeout_seconds, memory_mb, env_vars)
        async with self._turns:
            with self._translating():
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
        client = self._open_client(packages, allow_network, allowed_domains, expose_ports)
        options = self._options(language, timeout_seconds, memory_mb, env_vars)
        with self._translating():
            return Session(self, await client.session(**options, idle_timeout=idle_timeout_seconds))

    def _open_client(
        self, packages: object, allow_network: object, allowed_domains: object, ports: object
    ) -> cloche.AsyncClient:
        if not self._client:
            raise SandboxError("the scheduler is not open; use `async with Scheduler() as s:`")
        _refuse_if_set(
            packages=packages,
            allow_network=allow_network,
            allowed_domains=allowed_domains,
            expose_ports=ports,
        )
        return self._client

    def _options(
        self,
        language: str,
        timeout: float | None,
        memory_mb: int | None,
        env_vars: Mapping[str, str] | None,
    ) -> MachineOptions:
        return {
            "language": language,
            "timeout": self.config.default_timeout_seconds if timeout is None else timeout,
            "memory_mb": self.config.default_memory_mb if memory_mb is None else memory_mb,
            "env_vars": env_vars,
        }

    @contextmanager
    def _translating(self) -> Iterator[None]:
        can_build = self.config.auto_download_assets
        kinds: dict[type[SandboxError], type[SandboxError]] = {
            cloche.MissingDependencyError: SandboxDependencyError,
            cloche.IsolationUnavailableError: VmBootError,
            cloche.BootError: VmBootError,
            cloche.BuildError: AssetDownloadError if can_build else AssetNotFoundError,
            cloche.GuestError: GuestAgentError,
            cloche.AuthenticationError: SocketAuthError,
            cloche.UnreachableError: CommunicationError,
            cloche.ConnectionLostError: CommunicationError,
        }
        try:
            yield
        except SandboxError as error:
            if type(error) not in kinds:
                raise
            translated = kinds[type(error)](*error.args)
            translated.code = error.code
            raise translated from error
