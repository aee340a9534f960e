"""exec-sandbox's Scheduler, on a client of Cloche's."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import cloche
from cloche import PortMapping, SandboxError
from cloche._api.options import Callback, MachineOptions
from cloche._typing import Self

from ._execution import check_code, check_env_vars, finish, off_after_failure
from .config import SchedulerConfig, client_for, concurrency_of
from .exceptions import translating_errors
from .models import ExecutionResult, Language
from .session import Session

MOST_ENV_VARS = 100
USUAL_MEMORY_MB = 512
BACKENDS_WITH_SWAP = ("qemu", "firecracker")
POLL_SECONDS = 0.02

_Ports = Sequence[PortMapping | int] | None


def _network(allowed: bool, domains: Sequence[str] | None, ports: _Ports) -> MachineOptions:
    """`domains` never turns the network on here. With the network off, any names are refused."""
    domains = domains if allowed or domains else None
    return {"allow_network": allowed, "allowed_domains": domains, "expose_ports": ports}


class Scheduler:
    def __init__(self, config: SchedulerConfig | None = None) -> None:
        self.config = config or SchedulerConfig()
        self._concurrency = concurrency_of(self.config)
        self._client: cloche.AsyncClient | None = None
        self._status: dict[str, Any] = {}
        self._turns: AbstractAsyncContextManager[None] = nullcontext()

    async def __aenter__(self) -> Self:
        with translating_errors():
            self._client = await client_for(self.config).__aenter__()
        if self._concurrency:
            self._turns = asyncio.Semaphore(self._concurrency)
        return self

    async def __aexit__(self, *_exception: object) -> None:
        client, self._client, self._status = self._client, None, {}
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
        expose_ports: _Ports = None,
        on_stdout: Callback | None = None,
        on_stderr: Callback | None = None,
        on_ports: Callable[[list[cloche.ExposedPort]], object] | None = None,
    ) -> ExecutionResult:
        check_code(code)
        on_stdout, on_stderr = off_after_failure(on_stdout), off_after_failure(on_stderr)
        client = self._open_client()
        options = await self._options(language, packages, timeout_seconds, memory_mb, env_vars)
        options |= _network(allow_network, allowed_domains, expose_ports)
        options["on_ports"] = on_ports
        async with self._turns:
            with translating_errors():
                outcome = await client.exec(
                    code, **options, on_stdout=on_stdout, on_stderr=on_stderr
                )
        return finish(outcome, self.config)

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
        expose_ports: _Ports = None,
    ) -> Session:
        client = self._open_client()
        options = await self._options(language, packages, timeout_seconds, memory_mb, env_vars)
        options |= _network(allow_network, allowed_domains, expose_ports)
        if idle_timeout_seconds is None:
            idle_timeout_seconds = self.config.session_idle_timeout_seconds
        with translating_errors():
            session = await client.session(**options, idle_timeout=idle_timeout_seconds)
        return Session(session, self.config, self._turns)

    def _open_client(self) -> cloche.AsyncClient:
        if not self._client:
            raise SandboxError("the scheduler is not open; use `async with Scheduler() as s:`")
        return self._client

    async def _swap_mb(self, memory_mb: int | None) -> int:
        """At the usual rate of compression, half as much swap lets a quarter more fit."""
        while not self._status:  # The default backend is certain only once a sandbox has started.
            with translating_errors():
                status = await self._open_client().status()
            if status["status"] == "starting":
                await asyncio.sleep(POLL_SECONDS)
            elif status["status"] == "failing":
                return 0
            else:
                self._status = status
        if self._status.get("backend") not in BACKENDS_WITH_SWAP:
            return 0
        usual_mb: int = min(USUAL_MEMORY_MB, self._status["ceilings"]["memory_mb"])
        return (memory_mb if isinstance(memory_mb, int) else usual_mb) // 2

    async def _options(
        self,
        language: str,
        packages: Sequence[str] | None,
        timeout: float | None,
        memory_mb: int | None,
        env_vars: Mapping[str, str] | None,
    ) -> MachineOptions:
        check_env_vars(env_vars)
        if language == Language.PYTHON and len(env_vars or {}) < MOST_ENV_VARS:
            env_vars = {"PYTHONINTMAXSTRDIGITS": "0", **(env_vars or {})}
        memory_mb = self.config.default_memory_mb if memory_mb is None else memory_mb
        swap_mb = await self._swap_mb(memory_mb)
        return {
            # exec-sandbox runs JavaScript on Bun, which takes TypeScript too.
            "language": "typescript" if language == Language.JAVASCRIPT else language,
            "packages": packages,
            "validate_packages": self.config.enable_package_validation if packages else None,
            "timeout": self.config.default_timeout_seconds if timeout is None else timeout,
            "memory_mb": memory_mb,
            "limits": {"swap_mb": swap_mb} if swap_mb > 0 else None,
            "env_vars": env_vars,
        }
