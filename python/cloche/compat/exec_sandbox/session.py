"""exec-sandbox's Session, on a session of Cloche's."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import Path

import cloche
from cloche._api.options import Callback, Data
from cloche._session import files
from cloche._transport.aio import perform
from cloche._typing import Self

from ._execution import check_code, check_env_vars, finish, off_after_failure
from .config import SchedulerConfig
from .exceptions import GuestAgentError, SessionClosedError, translating_errors
from .models import ExecutionResult


class Session:
    def __init__(
        self,
        session: cloche.AsyncSession,
        config: SchedulerConfig,
        turns: AbstractAsyncContextManager[None],
    ) -> None:
        self._session, self._config, self._turns = session, config, turns
        self._has_ended = False
        self.vm_id = session.id
        self.exec_count = 0
        self.exposed_ports = session.exposed_ports

    @property
    def closed(self) -> bool:
        """An end by the idle timeout shows only once a call has met it."""
        return self._has_ended or self._session._ops.link.connections.closed.is_set()

    async def exec(
        self,
        code: str,
        *,
        timeout_seconds: float | None = None,
        env_vars: Mapping[str, str] | None = None,
        on_stdout: Callback | None = None,
        on_stderr: Callback | None = None,
    ) -> ExecutionResult:
        check_code(code)
        check_env_vars(env_vars)
        options = cloche.StepOptions(
            timeout=timeout_seconds,
            env_vars=env_vars,
            on_stdout=off_after_failure(on_stdout),
            on_stderr=off_after_failure(on_stderr),
        )
        async with self._turns:
            with self._in_use():
                outcome = await self._session.exec(code, **options)
        self.exec_count += 1
        return finish(outcome, self._config)

    async def write_file(
        self, path: str, content: Data | os.PathLike[str], *, make_executable: bool = False
    ) -> None:
        with self._in_use():
            await self._session.write_file(path, content, executable=make_executable)

    async def read_file(
        self, path: str, *, destination: str | os.PathLike[str] | None = None
    ) -> bytes | None:
        """Streams it to `destination`, or without one returns it."""
        with self._in_use():
            if destination is None:
                return await self._session.read_file(path)
            await perform(files.save(self._session._files({}), path, Path(destination)))
        return None

    async def list_files(self, path: str = "") -> list[cloche.FileInfo]:
        with self._in_use():
            return await self._session.list_files(path or ".")

    async def close(self) -> None:
        self._has_ended = True
        with translating_errors():
            await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        if self.closed:
            raise SessionClosedError("the session is closed; open a new one")
        try:
            with translating_errors():
                yield
        except (SessionClosedError, GuestAgentError):
            self._has_ended = True
            raise
