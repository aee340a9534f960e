"""The client for asyncio."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from .._api.judgement import Judgement
from .._api.options import Case, JudgeOptions, MapOptions, Options, Secrets, SessionOptions
from .._api.records import ImageInfo, SessionInfo
from .._api.result import ExecResult
from .._session.aio import Opening
from .._session.tools import Tools
from .._transport.aio import perform
from .._transport.operation import Operation, T
from .._transport.sockets import most_connections
from .._typing import Self, Unpack
from . import batch, operations
from .base import BaseClient


class AsyncClient(BaseClient):
    """As Client. Its callbacks may be coroutine functions, and it is tied to no one loop."""

    _slots: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None

    async def exec(self, code: str, **options: Unpack[Options]) -> ExecResult:
        """As Client.exec. Cancelling the task stops the code."""
        return await self._perform_run(operations.execute(self._link, {**options, "code": code}))

    async def judge(
        self, code: str, tests: Sequence[Case], **options: Unpack[JudgeOptions]
    ) -> Judgement:
        """As Client.judge."""
        return await self._perform_run(
            operations.judge(self._link, {**options, "code": code, "tests": tests})
        )

    def map(
        self, jobs: batch.Jobs, *, concurrency: int | None = None, **options: Unpack[MapOptions]
    ) -> AsyncGenerator[batch.Outcome, None]:
        """As Client.map, for `async for`."""
        batch.check_arguments(jobs, concurrency)
        return batch.in_tasks(self._link, self._perform_run, jobs, concurrency, options)

    def session(
        self, *, tools: Tools = (), detached: bool = False, **options: Unpack[SessionOptions]
    ) -> Opening:
        """As Client.session, for `async with` or `await`."""
        return Opening(operations.open_session(self._link, tools, detached, options))

    def attach(
        self, session_id: str, *, tools: Tools = (), secrets: Secrets | None = None
    ) -> Opening:
        """As Client.attach, for `async with` or `await`."""
        return Opening(operations.attach(self._link, session_id, tools, secrets))

    async def sessions(self) -> list[SessionInfo]:
        return await perform(operations.sessions(self._link))

    async def images(self) -> list[ImageInfo]:
        return await perform(operations.images(self._link))

    async def remove_image(self, name: str) -> None:
        await perform(operations.remove_image(self._link, name))

    async def status(self) -> dict[str, Any]:
        return await perform(operations.status(self._link))

    async def wait_ready(self, timeout: float | None = None) -> None:
        await perform(operations.wait_ready(self._link, timeout))

    async def close(self) -> None:
        await asyncio.to_thread(self._link.close)

    aclose = close

    async def __aenter__(self) -> Self:
        await perform(self._link.endpoint())
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()

    async def _perform_run(self, operation: Operation[T]) -> T:
        """Runs take turns, so that a `gather` of thousands cannot use up the descriptors."""
        loop, slots = asyncio.get_running_loop(), self._slots
        if not slots or slots[0] is not loop:
            slots = self._slots = loop, asyncio.Semaphore(most_connections())
        return await perform(operation, slots[1])
