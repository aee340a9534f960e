"""A sandbox that keeps its variables and files. docs/sessions.md is its manual."""

import os
from collections.abc import Iterator, Mapping, Sequence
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
from .._transport.blocking import perform
from .._typing import Self, Unpack
from . import files
from .base import BaseCommand, BaseSession
from .description import describe
from .operations import Position
from .watch import WatchOperations, start_watch


class Session(BaseSession):
    """Threads may share one. Its cells take turns, and all else can run beside a cell."""

    def exec(
        self, code: str, *, language: str | None = None, **options: Unpack[CellOptions]
    ) -> ExecResult:
        """Runs a cell. A timeout or Ctrl-C interrupts it, which as a rule keeps the variables."""
        fields = {**options, "code": code, "language": language}
        return perform(self._ops.execute(fields, self._answer))

    @overload
    def command(
        self,
        argv: Sequence[File],
        *,
        background: Literal[False] = False,
        **options: Unpack[CommandOptions],
    ) -> ExecResult: ...

    @overload
    def command(
        self,
        argv: Sequence[File],
        *,
        background: Literal[True],
        **options: Unpack[CommandOptions],
    ) -> "Command": ...

    def command(
        self,
        argv: Sequence[File],
        *,
        background: bool = False,
        **options: Unpack[CommandOptions],
    ) -> "ExecResult | Command":
        """Runs a program, with no shell. In the `background` it returns a handle at once."""
        fields = {**options, "argv": argv, "background": background}
        outcome = perform(self._ops.command(fields))
        return outcome if isinstance(outcome, ExecResult) else Command(outcome)

    def terminal(
        self,
        argv: Sequence[File] | None = None,
        cols: int = 80,
        rows: int = 24,
        **options: Unpack[CommandOptions],
    ) -> "Command":
        """Starts a background command on a terminal; by default a login shell."""
        return Command(perform(self._ops.terminal(argv, {"cols": cols, "rows": rows}, options)))

    def commands(self) -> "list[Command]":
        """New handles to the background commands, oldest first. Each reads from the start."""
        return list(map(Command, perform(self._ops.commands())))

    def install(self, *packages: str | Sequence[str], **options: Unpack[InstallOptions]) -> None:
        """Adds packages, from the registry of `language`. It needs no network in the session.

        Variables remain, and so does the old version of a module that is already imported.
        """
        perform(self._ops.install(packages, options))

    def write_file(
        self,
        path: File,
        data: Data | os.PathLike[str],
        *,
        executable: bool = False,
        **options: Unpack[FileOptions],
    ) -> None:
        """Writes text, bytes or the file at a local Path, and makes the folders on the way."""
        perform(files.write(self._files(options), path, data, executable))

    def read_file(
        self, path: File, *, max_bytes: int | None = None, **options: Unpack[FileOptions]
    ) -> bytes:
        """A file of more than `max_bytes` raises a FileError whose errno is EFBIG."""
        return perform(files.read(self._files(options), path, max_bytes))

    def list_files(
        self, path: File = ".", *, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> list[FileInfo]:
        """What is in a folder, sorted by name."""
        return perform(files.listing(self._files(options), path, recursive))

    def stat(self, path: File, **options: Unpack[FileOptions]) -> FileStatus:
        """Describes a link itself, and not what it leads to."""
        return perform(files.status_in_guest(self._files(options), path))

    def move(self, path: File, destination: File, **options: Unpack[FileOptions]) -> None:
        """`destination` is the new path. Its folders are made, and a file there is replaced."""
        perform(files.move(self._files(options), path, destination))

    def remove(
        self, path: File, *, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> None:
        """A folder that is not empty needs `recursive`."""
        perform(files.act_on(self._files(options), "remove", path, recursive=recursive))

    def make_folder(self, path: File, **options: Unpack[FileOptions]) -> None:
        """Makes the folders on the way too. It is no error if the folder is there."""
        perform(files.act_on(self._files(options), "make_folder", path))

    def watch(
        self, path: File = ".", *, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> "Watch":
        """Follows the changes in a folder from now on, until the watch is closed."""
        return Watch(perform(start_watch(self._files(options), path, recursive)))

    def upload(self, local: File, guest: File = "./", **options: Unpack[FileOptions]) -> None:
        """Copies a file or a folder in. A `guest` that ends in / is the folder to put it in."""
        perform(files.upload(self._files(options), local, guest))

    def download(
        self, guest: File, local: File = ".", **options: Unpack[FileOptions]
    ) -> list[Path]:
        """Copies a file, a folder or a glob's matches out, and returns the files that it wrote.

        Links are left out, with a warning.
        """
        return perform(files.download(self._files(options), guest, local))

    def describe(self) -> str:
        """The sandbox's languages, libraries, writable folders and network, for a prompt."""
        return perform(describe(self._ops))

    def summary(self, max_chars: int = 2000) -> str:
        """The last cell's outcome and the variables, for a prompt."""
        return perform(self._ops.summary(max_chars))

    @property
    def history(self) -> list[Cell]:
        """The last 1,000 cells, oldest first."""
        return perform(self._ops.history())

    def info(self) -> SessionInfo:
        return perform(self._ops.info())

    def background_output(self) -> Output:
        """What cells have printed after their end, from threads, timers and processes."""
        return perform(self._ops.background_output())

    def interrupt(self) -> bool:
        """Stops the cell and the foreground commands that are running. False if there is none."""
        return perform(self._ops.interrupt())

    def reset(self, language: str | None = None, *, context: str | None = None) -> None:
        """Forgets the variables of one language, or of all. Files and commands remain."""
        perform(self._ops.reset(language, context))

    def checkpoint(self) -> Checkpoint:
        """Saves the session's memory, processes and files, until it ends or this is discarded."""
        return perform(self._ops.checkpoint())

    def checkpoints(self) -> list[Checkpoint]:
        """Oldest first."""
        return perform(self._ops.checkpoints())

    def discard(self, checkpoint: Checkpoint | str) -> None:
        perform(self._ops.discard(checkpoint))

    def rollback(self, checkpoint: Checkpoint | str | None = None) -> None:
        """Goes back to a checkpoint, by default the latest. All checkpoints remain."""
        perform(self._ops.rollback(checkpoint))

    def fork(
        self, count: int = 1, *, checkpoint: Checkpoint | str | None = None, detached: bool = False
    ) -> "list[Session]":
        """Independent copies of the session, as it is or as it was at a checkpoint.

        They end with this client or this process, unless they are `detached`.
        """
        return list(map(Session, perform(self._ops.fork(count, checkpoint, detached))))

    def reboot(self) -> None:
        """Ends every process of a detached session, and boots it again with the same files."""
        perform(self._ops.reboot())

    def set_lifetime(self, seconds: float, then: Literal["end", "pause"] = "end") -> None:
        """Ends the session in so many seconds from now, or pauses it then."""
        perform(self._ops.set_lifetime(seconds, then))

    def set_network(self, **options: Unpack[NetworkOptions]) -> None:
        """Replaces the whole policy, and resets the connections that the new one forbids.

        With no keywords, it turns the network off.
        """
        perform(self._ops.set_network(options))

    def expose(self, port: int | str | PortMapping) -> ExposedPort:
        """Opens a port of the sandbox's on the server's loopback address."""
        return perform(self._ops.expose(port))

    def unexpose(self, port: int | ExposedPort, protocol: str = "tcp") -> None:
        """Closes an exposed port and its connections. A number is the port in the sandbox."""
        perform(self._ops.unexpose(port, protocol))

    def port_url(self, port: int, expires_in: int | None = None) -> str:
        """A URL on the server that leads anyone to this port, by default for an hour."""
        return perform(self._ops.port_url(port, expires_in))

    def commit(self, name: str, *, changes_only: bool = False) -> None:
        """Keeps the session's files as an image, which replaces any of that name. It needs root."""
        perform(self._ops.commit(name, changes_only))

    def pause(self) -> None:
        """Moves the session to the server's disk. The next call that needs its sandbox wakes it."""
        perform(self._ops.pause())

    def close(self) -> None:
        """Ends the session, if it has not ended."""
        perform(self._ops.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        perform(self._ops.leave_with_block())

    def _answer(self, tool_call: Mapping[str, Any]) -> None:
        perform(self._ops.answer(tool_call, self._ops.tools.answer(self.id, tool_call)))


class Command(BaseCommand):
    """A program that runs in the background. While it runs, its session is not idle."""

    def read(self, timeout: float | None = None, *, since: Position | None = None) -> Output:
        """Waits for new output or for the end. After `timeout` it returns what there is.

        `since` is the `position` of an earlier piece, from which this handle then goes on.
        """
        return perform(self._ops.read(timeout, since))

    def write(self, data: Data) -> None:
        """Writes to its stdin. It raises BrokenPipeError if that is closed."""
        perform(self._ops.write(data))

    def close_stdin(self) -> None:
        perform(self._ops.close_stdin())

    def wait(self, timeout: float | None = None) -> ExecResult:
        """The result has all of the output, read or not. TimeoutError leaves it running."""
        return perform(self._ops.wait(timeout))

    def poll(self) -> ExecResult | None:
        """None while it runs."""
        return perform(self._ops.poll())

    def resize(self, cols: int, rows: int) -> None:
        """For a command that has a terminal."""
        perform(self._ops.resize(cols, rows))

    def kill(self, signal: int = 9) -> None:
        """Signals it and all that it has started."""
        perform(self._ops.kill(signal))


class Watch:
    """Iterating gives each change, until the watch is closed or its folder is removed."""

    def __init__(self, source: WatchOperations) -> None:
        self._ops = source

    def read(self, timeout: float | None = None) -> list[FileEvent]:
        """Waits for changes, and returns those since the last call. After `timeout`, none."""
        return perform(self._ops.read(timeout))

    def close(self) -> None:
        perform(self._ops.close())

    def __iter__(self) -> Iterator[FileEvent]:
        while not self._ops.has_ended:
            yield from self.read()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()
