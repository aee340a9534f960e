"""A session under asyncio. Each method is Session's, and cancelling it stops what it began."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

from ._bridge import Bridge, in_thread
from ._endpoint import File
from ._options import Data, InstallOptions, StepOptions
from ._records import Cell, Checkpoint, FileInfo, Output, SessionInfo
from ._result import ExecResult
from ._session import Command, Session
from ._tools import answering
from ._typing import Self, Unpack

T = TypeVar("T")


class AsyncSession:
    """As Session. Its callbacks may be coroutine functions, and its tools run side by side."""

    def __init__(self, blocking: Session) -> None:
        self.id = blocking.id
        self.exposed_ports = blocking.exposed_ports
        self._blocking = blocking

    async def exec(
        self, code: str, *, language: str | None = None, **options: Unpack[StepOptions]
    ) -> ExecResult:
        answers: set[asyncio.Task[None]] = set()

        def forget(task: asyncio.Task[None]) -> None:
            answers.discard(task)
            # If an answer cannot be delivered, the cell's own connection will tell why.
            task.cancelled() or task.exception()

        def begin_answer(call: Mapping[str, Any]) -> None:
            answers.add(task := asyncio.create_task(self._answer(call)))
            task.add_done_callback(forget)

        def run(bridge: Bridge) -> ExecResult:
            fields = {**bridge.with_callbacks(options), "code": code, "language": language}
            return self._blocking._on(bridge.lines)._run_cell(fields, bridge.in_task(begin_answer))

        try:
            return await in_thread(self._blocking._lines, run)
        finally:
            for task in answers:
                task.cancel()

    @overload
    async def command(
        self,
        argv: Sequence[File],
        *,
        cwd: File | None = None,
        background: Literal[False] = False,
        **options: Unpack[StepOptions],
    ) -> ExecResult: ...

    @overload
    async def command(
        self,
        argv: Sequence[File],
        *,
        cwd: File | None = None,
        background: Literal[True],
        **options: Unpack[StepOptions],
    ) -> "AsyncCommand": ...

    async def command(
        self,
        argv: Sequence[File],
        *,
        cwd: File | None = None,
        background: bool = False,
        **options: Unpack[StepOptions],
    ) -> "ExecResult | AsyncCommand":
        def run(bridge: Bridge) -> ExecResult | Command:
            fields = {"argv": argv, "cwd": cwd, "background": background}
            return self._blocking._on(bridge.lines)._run_command(
                bridge.with_callbacks(options) | fields
            )

        outcome = await in_thread(self._blocking._lines, run)
        return AsyncCommand(self, outcome.number) if isinstance(outcome, Command) else outcome

    async def install(
        self, *packages: str | Sequence[str], **options: Unpack[InstallOptions]
    ) -> None:
        def run(bridge: Bridge) -> None:
            self._blocking._on(bridge.lines)._install(packages, bridge.with_callbacks(options))

        await in_thread(self._blocking._lines, run)

    async def write_file(
        self, path: File, data: Data | os.PathLike[str], *, executable: bool = False
    ) -> None:
        await self._do(lambda session: session.write_file(path, data, executable=executable))

    async def read_file(self, path: File, *, max_bytes: int | None = None) -> bytes:
        return await self._do(lambda session: session.read_file(path, max_bytes=max_bytes))

    async def list_files(self, path: File = ".", *, recursive: bool = False) -> list[FileInfo]:
        return await self._do(lambda session: session.list_files(path, recursive=recursive))

    async def upload(self, local: File, guest: File = "./") -> None:
        await self._do(lambda session: session.upload(local, guest))

    async def download(self, guest: File, local: File = ".") -> list[Path]:
        return await self._do(lambda session: session.download(guest, local))

    async def summary(self, max_chars: int = 2000) -> str:
        return await self._do(lambda session: session.summary(max_chars))

    @property
    def history(self) -> Coroutine[Any, Any, list[Cell]]:
        """As in `await session.history`."""
        return self._do(lambda session: session.history)

    async def info(self) -> SessionInfo:
        return await self._do(Session.info)

    async def background_output(self) -> Output:
        return await self._do(Session.background_output)

    async def interrupt(self) -> bool:
        return await self._do(Session.interrupt)

    async def reset(self, language: str | None = None) -> None:
        await self._do(lambda session: session.reset(language))

    async def checkpoint(self) -> Checkpoint:
        return await self._do(Session.checkpoint)

    async def checkpoints(self) -> list[Checkpoint]:
        return await self._do(Session.checkpoints)

    async def discard(self, checkpoint: Checkpoint | str) -> None:
        await self._do(lambda session: session.discard(checkpoint))

    async def rollback(self, checkpoint: Checkpoint | str | None = None) -> None:
        await self._do(lambda session: session.rollback(checkpoint))

    async def fork(
        self, count: int = 1, *, checkpoint: Checkpoint | str | None = None, detached: bool = False
    ) -> "list[AsyncSession]":
        forks = await self._do(
            lambda one: one.fork(count, checkpoint=checkpoint, detached=detached)
        )
        return list(map(AsyncSession, forks))

    async def pause(self) -> None:
        await self._do(Session.pause)

    async def close(self) -> None:
        await self._do(Session.close)

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self._do(Session.__exit__)

    def __repr__(self) -> str:
        return f"<cloche.AsyncSession {self.id}>"

    async def _answer(self, call: Mapping[str, Any]) -> None:
        answering.set((*answering.get(), self.id))
        answer = await self._blocking._tools.answer_async(call)
        await self._do(lambda session: session._deliver(call, answer))

    async def _do(self, work: Callable[[Session], T]) -> T:
        blocking = self._blocking
        return await in_thread(blocking._lines, lambda bridge: work(blocking._on(bridge.lines)))


class AsyncCommand:
    """As Command."""

    def __init__(self, session: AsyncSession, number: int) -> None:
        self._session = session
        self.number = number

    async def read(self, timeout: float | None = None) -> Output:
        return await self._do(lambda command: command.read(timeout))

    async def write(self, data: Data) -> None:
        await self._do(lambda command: command.write(data))

    async def close_stdin(self) -> None:
        await self._do(Command.close_stdin)

    async def wait(self, timeout: float | None = None) -> ExecResult:
        return await self._do(lambda command: command.wait(timeout))

    async def poll(self) -> ExecResult | None:
        return await self._do(Command.poll)

    async def kill(self, signal: int = 9) -> None:
        await self._do(lambda command: command.kill(signal))

    async def _do(self, work: Callable[[Command], T]) -> T:
        return await self._session._do(lambda session: work(Command(session, self.number)))


class Opening(Coroutine[Any, Any, AsyncSession]):
    """A session on its way, for `await`, `async with` or `create_task`."""

    def __init__(self, work: Coroutine[Any, Any, AsyncSession]) -> None:
        self._work = work

    def __await__(self) -> Generator[Any, None, AsyncSession]:
        return self._work.__await__()

    def send(self, value: Any) -> Any:
        return self._work.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._work.throw(*exception)

    def close(self) -> None:
        self._work.close()

    async def __aenter__(self) -> AsyncSession:
        self._session = await self._work
        return self._session

    async def __aexit__(self, *exception: object) -> None:
        await self._session.__aexit__(*exception)
