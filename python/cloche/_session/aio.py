"""A session under asyncio. Each method is Session's, and cancelling it stops what it began."""

import asyncio
import os
from collections.abc import AsyncIterator, Coroutine, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, overload

from .._api.options import (
    CellOptions,
    CommandOptions,
    Data,
    FileOptions,
    InstallOptions,
    NetworkOptions,
    PortMapping,
)
from .._api.records import Cell, Checkpoint, FileEvent, FileInfo, FileStatus, Output, SessionInfo
from .._api.result import ExecResult, ExposedPort
from .._protocol.endpoint import File
from .._transport.aio import perform
from .._transport.operation import Operation
from .._typing import Self, Unpack
from . import files
from .base import BaseCommand, BaseSession
from .description import describe
from .operations import Position, SessionOperations
from .watch import WatchOperations, start_watch


class AsyncSession(BaseSession):
    """As Session. Its callbacks may be coroutine functions, and its tools run side by side."""

    async def exec(
        self, code: str, *, language: str | None = None, **options: Unpack[CellOptions]
    ) -> ExecResult:
        answers: set[asyncio.Task[None]] = set()

        def forget(task: asyncio.Task[None]) -> None:
            answers.discard(task)
            # If an answer cannot be delivered, the cell's own connection will tell why.
            task.cancelled() or task.exception()

        def begin_answer(tool_call: Mapping[str, Any]) -> None:
            answers.add(task := asyncio.create_task(self._answer(tool_call)))
            task.add_done_callback(forget)

        fields = {**options, "code": code, "language": language}
        try:
            return await perform(self._ops.execute(fields, begin_answer))
        finally:
            for task in answers:
                task.cancel()

    @overload
    async def command(
        self,
        argv: Sequence[File],
        *,
        background: Literal[False] = False,
        **options: Unpack[CommandOptions],
    ) -> ExecResult: ...

    @overload
    async def command(
        self,
        argv: Sequence[File],
        *,
        background: Literal[True],
        **options: Unpack[CommandOptions],
    ) -> "AsyncCommand": ...

    async def command(
        self,
        argv: Sequence[File],
        *,
        background: bool = False,
        **options: Unpack[CommandOptions],
    ) -> "ExecResult | AsyncCommand":
        fields = {**options, "argv": argv, "background": background}
        outcome = await perform(self._ops.command(fields))
        return outcome if isinstance(outcome, ExecResult) else AsyncCommand(outcome)

    async def terminal(
        self,
        argv: Sequence[File] | None = None,
        cols: int = 80,
        rows: int = 24,
        **options: Unpack[CommandOptions],
    ) -> "AsyncCommand":
        return AsyncCommand(
            await perform(self._ops.terminal(argv, {"cols": cols, "rows": rows}, options))
        )

    async def commands(self) -> "list[AsyncCommand]":
        return list(map(AsyncCommand, await perform(self._ops.commands())))

    async def install(
        self, *packages: str | Sequence[str], **options: Unpack[InstallOptions]
    ) -> None:
        await perform(self._ops.install(packages, options))

    async def write_file(
        self,
        path: File,
        data: Data | os.PathLike[str],
        *,
        executable: bool = False,
        **options: Unpack[FileOptions],
    ) -> None:
        await perform(files.write(self._files(options), path, data, executable))

    async def read_file(
        self, path: File, *, max_bytes: int | None = None, **options: Unpack[FileOptions]
    ) -> bytes:
        return await perform(files.read(self._files(options), path, max_bytes))

    async def list_files(
        self, path: File = ".", *, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> list[FileInfo]:
        return await perform(files.listing(self._files(options), path, recursive))

    async def stat(self, path: File, **options: Unpack[FileOptions]) -> FileStatus:
        return await perform(files.status_in_guest(self._files(options), path))

    async def move(self, path: File, destination: File, **options: Unpack[FileOptions]) -> None:
        await perform(files.move(self._files(options), path, destination))

    async def remove(
        self, path: File, *, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> None:
        await perform(files.act_on(self._files(options), "remove", path, recursive=recursive))

    async def make_folder(self, path: File, **options: Unpack[FileOptions]) -> None:
        await perform(files.act_on(self._files(options), "make_folder", path))

    async def watch(
        self, path: File = ".", *, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> "AsyncWatch":
        return AsyncWatch(await perform(start_watch(self._files(options), path, recursive)))

    async def upload(self, local: File, guest: File = "./", **options: Unpack[FileOptions]) -> None:
        await perform(files.upload(self._files(options), local, guest))

    async def download(
        self, guest: File, local: File = ".", **options: Unpack[FileOptions]
    ) -> list[Path]:
        return await perform(files.download(self._files(options), guest, local))

    async def describe(self) -> str:
        return await perform(describe(self._ops))

    async def summary(self, max_chars: int = 2000) -> str:
        return await perform(self._ops.summary(max_chars))

    @property
    def history(self) -> Coroutine[Any, Any, list[Cell]]:
        """As in `await session.history`."""
        return perform(self._ops.history())

    async def info(self) -> SessionInfo:
        return await perform(self._ops.info())

    async def background_output(self) -> Output:
        return await perform(self._ops.background_output())

    async def interrupt(self) -> bool:
        return await perform(self._ops.interrupt())

    async def reset(self, language: str | None = None, *, context: str | None = None) -> None:
        await perform(self._ops.reset(language, context))

    async def checkpoint(self) -> Checkpoint:
        return await perform(self._ops.checkpoint())

    async def checkpoints(self) -> list[Checkpoint]:
        return await perform(self._ops.checkpoints())

    async def discard(self, checkpoint: Checkpoint | str) -> None:
        await perform(self._ops.discard(checkpoint))

    async def rollback(self, checkpoint: Checkpoint | str | None = None) -> None:
        await perform(self._ops.rollback(checkpoint))

    async def fork(
        self, count: int = 1, *, checkpoint: Checkpoint | str | None = None, detached: bool = False
    ) -> "list[AsyncSession]":
        return list(map(AsyncSession, await perform(self._ops.fork(count, checkpoint, detached))))

    async def reboot(self) -> None:
        await perform(self._ops.reboot())

    async def set_lifetime(self, seconds: float, then: Literal["end", "pause"] = "end") -> None:
        await perform(self._ops.set_lifetime(seconds, then))

    async def set_network(self, **options: Unpack[NetworkOptions]) -> None:
        await perform(self._ops.set_network(options))

    async def expose(self, port: int | str | PortMapping) -> ExposedPort:
        return await perform(self._ops.expose(port))

    async def unexpose(self, port: int | ExposedPort, protocol: str = "tcp") -> None:
        await perform(self._ops.unexpose(port, protocol))

    async def port_url(self, port: int, expires_in: int | None = None) -> str:
        return await perform(self._ops.port_url(port, expires_in))

    async def commit(self, name: str, *, changes_only: bool = False) -> None:
        await perform(self._ops.commit(name, changes_only))

    async def pause(self) -> None:
        await perform(self._ops.pause())

    async def close(self) -> None:
        await perform(self._ops.close())

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await perform(self._ops.leave_with_block())

    async def _answer(self, tool_call: Mapping[str, Any]) -> None:
        answer = await self._ops.tools.answer_async(self.id, tool_call)
        await perform(self._ops.answer(tool_call, answer))


class AsyncCommand(BaseCommand):
    """As Command."""

    async def read(self, timeout: float | None = None, *, since: Position | None = None) -> Output:
        return await perform(self._ops.read(timeout, since))

    async def write(self, data: Data) -> None:
        await perform(self._ops.write(data))

    async def close_stdin(self) -> None:
        await perform(self._ops.close_stdin())

    async def wait(self, timeout: float | None = None) -> ExecResult:
        return await perform(self._ops.wait(timeout))

    async def poll(self) -> ExecResult | None:
        return await perform(self._ops.poll())

    async def resize(self, cols: int, rows: int) -> None:
        await perform(self._ops.resize(cols, rows))

    async def kill(self, signal: int = 9) -> None:
        await perform(self._ops.kill(signal))


class AsyncWatch:
    """As Watch, for `async for` and `async with`."""

    def __init__(self, source: WatchOperations) -> None:
        self._ops = source

    async def read(self, timeout: float | None = None) -> list[FileEvent]:
        return await perform(self._ops.read(timeout))

    async def close(self) -> None:
        await perform(self._ops.close())

    async def __aiter__(self) -> AsyncIterator[FileEvent]:
        while not self._ops.has_ended:
            for event in await self.read():
                yield event

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()


class Opening(Coroutine[Any, Any, AsyncSession]):
    """A session that is being opened, for `await`, `async with` or `create_task`."""

    def __init__(self, operation: Operation[SessionOperations]) -> None:
        async def open_session() -> AsyncSession:
            return AsyncSession(await perform(operation))

        self._work = open_session()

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
