"""The client for asyncio."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

from . import _base, _map
from ._async_io import exchange_with
from ._async_session import AsyncSession, Opening
from ._bridge import Bridge, in_thread
from ._errors import SandboxError
from ._options import Options, SessionOptions
from ._protocol import Call, run_call
from ._records import SessionInfo, info_from
from ._result import ExecResult, result_from
from ._session import Session
from ._sockets import most_connections
from ._tools import Tools
from ._typing import Self, Unpack


class AsyncClient(_base.BaseClient):
    """As Client. Its callbacks may be coroutine functions, and it is tied to no one loop."""

    _turns: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None

    async def exec(self, code: str, **options: Unpack[Options]) -> ExecResult:
        """As Client.exec. Cancelling the task stops the code."""
        fields = {**options, "code": code}
        reads_files = options.get("files")
        return await self._run(
            await asyncio.to_thread(run_call, fields) if reads_files else run_call(fields)
        )

    def map(
        self, jobs: _map.Jobs, *, concurrency: int | None = None, **options: Unpack[Options]
    ) -> AsyncGenerator[ExecResult | SandboxError, None]:
        """As Client.map, for `async for`."""
        _map.check_arguments(jobs, concurrency)
        return self._outcomes(jobs, concurrency, options)

    def session(
        self, *, tools: Tools = (), detached: bool = False, **options: Unpack[SessionOptions]
    ) -> Opening:
        """As Client.session, for `async with` or `await`."""

        def open_one(bridge: Bridge) -> Session:
            return self._open_session(tools, detached, bridge.with_callbacks(options), bridge.lines)

        return Opening(self._in_session(open_one))

    def attach(self, session_id: str, *, tools: Tools = ()) -> Opening:
        """As Client.attach, for `async with` or `await`."""
        return Opening(self._in_session(lambda on: self._attach(session_id, tools, on.lines)))

    async def sessions(self) -> list[SessionInfo]:
        return list(map(info_from, (await self._ask(Call("/v1/sessions")))["sessions"]))

    async def status(self) -> dict[str, Any]:
        return await self._ask(Call())

    async def wait_ready(self, timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not _base.is_warm(await self.status(), deadline):
            await asyncio.sleep(_base.POLL_SECONDS)

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    aclose = close

    async def __aenter__(self) -> Self:
        if not self._remote:
            await asyncio.to_thread(self._private.start)
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()

    async def _in_session(self, find: Callable[[Bridge], Session]) -> AsyncSession:
        return AsyncSession(await in_thread(self._lines, find))

    async def _outcomes(
        self, jobs: _map.Jobs, concurrency: int | None, shared: Mapping[str, Any]
    ) -> AsyncGenerator[ExecResult | SandboxError, None]:
        usual = _map.concurrency_for(await self.status())
        outcomes = _map.in_tasks(self._run, self._lines, jobs, concurrency or usual, shared)
        async with aclosing(outcomes):
            async for outcome in outcomes:
                yield outcome

    async def _run(self, call: Call) -> ExecResult:
        # `gather` over thousands of calls must not use up the program's descriptors.
        loop, turns = asyncio.get_running_loop(), self._turns
        if not turns or turns[0] is not loop:
            turns = self._turns = loop, asyncio.Semaphore(most_connections())
        async with turns[1]:
            return result_from(await self._ask(call))

    async def _ask(self, call: Call) -> dict[str, Any]:
        endpoint = self._known_endpoint() or await asyncio.to_thread(self._private.start)
        try:
            return await exchange_with(endpoint, call, self._lines)
        except SandboxError as error:
            if not self._has_lost_its_server(error, call):
                raise
        endpoint = await asyncio.to_thread(self._private.start, endpoint)
        return await exchange_with(endpoint, call, self._lines)
