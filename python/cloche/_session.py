"""A sandbox that keeps its variables and files. docs/sessions.md is its manual."""

import io
import os
import re
import stat
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload
from urllib.parse import urlencode

from . import _transfer
from ._blocking_io import exchange_with
from ._endpoint import Endpoint, File
from ._errors import (
    BusyError,
    GuestFileNotFoundError,
    InvalidRequestError,
    NotFoundError,
    SessionEndedError,
    UnreachableError,
    file_error,
)
from ._lines import Lines
from ._options import Data, InstallOptions, StepOptions
from ._protocol import Call, Listener, post, run_call
from ._records import (
    Cell,
    Checkpoint,
    FileInfo,
    Output,
    SessionInfo,
    file_from,
    info_from,
    name_as_bytes,
    output_from,
)
from ._request import bytes_of
from ._result import ExecResult, build, ports_from, result_from
from ._tools import Toolbox, answering, failure
from ._typing import Self, Unpack

if TYPE_CHECKING:
    from ._base import BaseClient

LARGEST_WRITE = 512 * 1024


def _is_id(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[\w-]{1,100}", text, re.ASCII))


def path_of(session_id: str) -> str:
    if not _is_id(session_id):
        raise NotFoundError(f"{session_id!r} is not a session's id; take one from `sessions()`")
    return f"/v1/sessions/{session_id}"


def _id_of(checkpoint: Checkpoint | str) -> str:
    name = checkpoint.id if isinstance(checkpoint, Checkpoint) else checkpoint
    if not _is_id(name):
        raise NotFoundError(f"{name!r} is not a checkpoint; take one from `checkpoints()`")
    return name


def _naming(checkpoint: Checkpoint | str | None) -> dict[str, str]:
    return {} if checkpoint is None else {"checkpoint": _id_of(checkpoint)}


class Session:
    """Threads may share one. Its cells take turns, and all else can run beside a cell."""

    def __init__(
        self, client: "BaseClient", endpoint: Endpoint, reply: Mapping[str, Any], tools: Toolbox
    ) -> None:
        self.id: str = reply["id"]
        self.exposed_ports = ports_from(reply)
        self._client, self._endpoint, self._tools = client, endpoint, tools
        self._lines = client._lines
        self._process = os.getpid()

    def exec(
        self, code: str, *, language: str | None = None, **options: Unpack[StepOptions]
    ) -> ExecResult:
        """Runs a cell. A timeout or Ctrl-C interrupts it, which as a rule keeps the variables."""
        return self._run_cell({**options, "code": code, "language": language}, self._answer)

    @overload
    def command(
        self,
        argv: Sequence[File],
        *,
        cwd: File | None = None,
        background: Literal[False] = False,
        **options: Unpack[StepOptions],
    ) -> ExecResult: ...

    @overload
    def command(
        self,
        argv: Sequence[File],
        *,
        cwd: File | None = None,
        background: Literal[True],
        **options: Unpack[StepOptions],
    ) -> "Command": ...

    def command(
        self,
        argv: Sequence[File],
        *,
        cwd: File | None = None,
        background: bool = False,
        **options: Unpack[StepOptions],
    ) -> "ExecResult | Command":
        """Runs a program, with no shell. In the `background` it returns a handle at once."""
        return self._run_command({**options, "argv": argv, "cwd": cwd, "background": background})

    def install(self, *packages: str | Sequence[str], **options: Unpack[InstallOptions]) -> None:
        """Adds packages, from the registry of `language`. It needs no network in the session.

        Variables remain, and so does the old version of a module that is already imported.
        """
        self._install(packages, options)

    def write_file(
        self, path: File, data: Data | os.PathLike[str], *, executable: bool = False
    ) -> None:
        """Writes text, bytes or the file at a local Path, and makes the folders on the way."""
        target = _with_path("/files", path, executable=executable)
        call = Call(target, "PUT", body_type="application/octet-stream")
        if isinstance(data, os.PathLike):
            status = _transfer.status_of(Path(data))
            if stat.S_ISDIR(status.st_mode):
                raise InvalidRequestError(f"{str(data)!r} is a folder; use `upload`")
            call.body, call.size = _transfer.pieces_of(Path(data), status.st_size), status.st_size
        elif isinstance(data, Data):
            content = bytes(bytes_of(data))
            call.body, call.size = iter([content]), len(content)
        else:
            raise InvalidRequestError(f"cannot write a {type(data).__name__}; give text or bytes")
        self._ask(call)

    def read_file(self, path: File, *, max_bytes: int | None = None) -> bytes:
        """A file of more than `max_bytes` raises a FileError whose errno is EFBIG."""
        content = io.BytesIO()

        def keep(piece: bytes) -> None:
            if max_bytes is not None and content.tell() + len(piece) > max_bytes:
                problem = f"{os.fspath(path)!r} has more than {max_bytes} bytes; read a part of it"
                raise file_error("EFBIG", problem)
            content.write(piece)

        self._ask(Call(_with_path("/files", path), sink=keep))
        return content.getvalue()

    def list_files(self, path: File = ".", *, recursive: bool = False) -> list[FileInfo]:
        """What is in a folder, sorted by name."""
        reply = self._ask(Call(_with_path("/list", path, recursive=recursive)))
        return list(map(file_from, reply["files"]))

    def upload(self, local: File, guest: File = "./") -> None:
        """Copies a file or a folder in. A `guest` that ends in / is the folder to put it in."""
        name = os.fspath(guest)
        if name in (".", "~") and not os.path.isdir(local):
            name += "/"
        if name.endswith("/"):
            name += os.path.basename(os.path.abspath(local))
        lines = _transfer.upload_lines(name, Path(local), _transfer.status_of(Path(local)))
        self._ask(Call("/upload", "POST", lines, "application/x-ndjson"))

    def download(self, guest: File, local: File = ".") -> list[Path]:
        """Copies a file, a folder or a glob's matches out, and returns the files that it wrote.

        Links are left out, with a warning.
        """
        extractor = _transfer.Extractor(os.fspath(guest), local)
        try:
            notes = self._download(guest, extractor)
        except GuestFileNotFoundError:
            if not extractor.may_be_glob or extractor.written:
                raise
            extractor.is_glob = True
            notes = self._download(guest, extractor)
            if any(note.startswith("nothing to download") for note in notes):
                raise
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return extractor.written

    def summary(self, max_chars: int = 2000) -> str:
        """The last cell's outcome and the variables, for a prompt."""
        self._check_not_in_tool()
        return str(self._ask(Call("/summary?" + urlencode({"max_chars": max_chars})))["summary"])

    @property
    def history(self) -> list[Cell]:
        """The last 1,000 cells, oldest first."""
        return [build(Cell, cell) for cell in self._ask(Call("/history"))["history"]]

    def info(self) -> SessionInfo:
        return info_from(self._ask(Call("")))

    def background_output(self) -> Output:
        """What cells have printed after their end, from threads, timers and processes."""
        return output_from(self._ask(post("/background_output", {})))

    def interrupt(self) -> bool:
        """Stops the cell and the foreground commands that are running. False if there is none."""
        return bool(self._ask(post("/interrupt", {}))["interrupted"])

    def reset(self, language: str | None = None) -> None:
        """Forgets the variables of one language, or of all. Files and commands remain."""
        self._check_not_in_tool()
        self._ask(post("/reset", {"language": language}))

    def checkpoint(self) -> Checkpoint:
        """Saves the session's memory, processes and files, until it ends or this is discarded."""
        self._check_not_in_tool()
        return build(Checkpoint, self._ask(post("/checkpoints", {})))

    def checkpoints(self) -> list[Checkpoint]:
        """Oldest first."""
        return [build(Checkpoint, one) for one in self._ask(Call("/checkpoints"))["checkpoints"]]

    def discard(self, checkpoint: Checkpoint | str) -> None:
        self._ask(Call(f"/checkpoints/{_id_of(checkpoint)}", "DELETE"))

    def rollback(self, checkpoint: Checkpoint | str | None = None) -> None:
        """Goes back to a checkpoint, by default the latest. All checkpoints remain."""
        self._check_not_in_tool()
        self._ask(post("/rollback", _naming(checkpoint)))

    def fork(
        self, count: int = 1, *, checkpoint: Checkpoint | str | None = None, detached: bool = False
    ) -> "list[Session]":
        """Independent copies of the session, as it is or as it was at a checkpoint.

        They end with this client or this process, unless they are `detached`.
        """
        self._check_not_in_tool()
        call = post("/fork", {"count": count, **_naming(checkpoint)})
        if not detached:
            call.target, call.last_event = f"{call.target}?hold=true", "sessions"
        reply = self._ask(call, exchange_with if detached else self._client._leases.take)
        return [
            Session(self._client, self._endpoint, one, self._tools) for one in reply["sessions"]
        ]

    def pause(self) -> None:
        """Moves the session to the server's disk. The next call that needs its sandbox wakes it."""
        self._check_not_in_tool()
        self._ask(post("/pause", {}))

    def close(self) -> None:
        """Ends the session, if it has not ended."""
        try:
            with suppress(SessionEndedError, NotFoundError):
                self._ask(Call("", "DELETE"))
        finally:
            self._client._leases.release(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        if os.getpid() == self._process:  # A forked child must not end its parent's.
            self.close()

    def __repr__(self) -> str:
        return f"<cloche.Session {self.id}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a session cannot be pickled; pass its id, and use `attach`")

    def _on(self, lines: Lines) -> "Session":
        """The same session, with connections that can be hung up apart."""
        view = object.__new__(Session)
        vars(view).update(vars(self), _lines=lines)
        return view

    def _run_cell(self, fields: Mapping[str, Any], on_call: Listener) -> ExecResult:
        self._check_not_in_tool()
        call = run_call(fields)
        call.listeners = {"tool_call": on_call}
        return result_from(self._ask(call))

    def _install(self, packages: Sequence[object], options: Mapping[str, Any]) -> None:
        self._check_not_in_tool()
        groups = (one if isinstance(one, list | tuple | set) else [one] for one in packages)
        self._ask(post("/install", {**options, "packages": [*chain.from_iterable(groups)]}))

    def _run_command(self, fields: Mapping[str, Any]) -> "ExecResult | Command":
        call = run_call(fields, "/commands")
        if not fields["background"]:
            return result_from(self._ask(call))
        if call.callbacks:
            raise InvalidRequestError("a background command takes no callbacks; use its `read`")
        return Command(self, self._ask(call)["command"])

    def _answer(self, call: Mapping[str, Any]) -> None:
        mark = answering.set((*answering.get(), self.id))
        try:
            answer = self._tools.answer(call)
        finally:
            answering.reset(mark)
        self._deliver(call, answer)

    def _deliver(self, call: Mapping[str, Any], answer: bytes) -> None:
        with suppress(NotFoundError):  # The cell has not waited.
            target = f"/calls/{int(call['call'])}"
            try:
                self._ask(Call(target, "POST", answer))
            except (InvalidRequestError, BusyError) as error:  # It is too large for the server.
                self._ask(Call(target, "POST", failure(error)))

    def _check_not_in_tool(self) -> None:
        if self.id in answering.get():
            raise InvalidRequestError(
                "a tool cannot wait for the cell that is waiting for it; use a command, or another "
                "session"
            )

    def _save_file(self, guest: File, local: Path) -> None:
        with _transfer.replacing(local) as file:
            self._ask(Call(_with_path("/files", guest), sink=file.write))

    def _download(self, guest: File, extractor: _transfer.Extractor) -> list[str]:
        call = post("/download", {"path": name_as_bytes(guest), "glob": extractor.is_glob})
        call.listeners = {
            "download": extractor.begin,
            "download_data": extractor.write,
            "download_end": extractor.end,
        }
        try:
            return list(self._ask(call)["warnings"])
        finally:
            extractor.discard()

    def _ask(
        self, call: Call, send: Callable[[Endpoint, Call, Lines], dict[str, Any]] = exchange_with
    ) -> dict[str, Any]:
        if self._client._lines.closed.is_set():
            raise SessionEndedError("the session's client was closed; make a new one")
        call.target = path_of(self.id) + call.target
        try:
            return send(self._endpoint, call, self._lines)
        except UnreachableError as error:
            if not self._client._has_lost_its_server(error, call):
                raise
            raise SessionEndedError(
                "the session has ended with its server; make a new one"
            ) from error


def _with_path(route: str, path: File, **flags: bool) -> str:
    chosen = {name: "true" for name, is_set in flags.items() if is_set}
    return f"{route}?{urlencode({'path': name_as_bytes(path), **chosen})}"


class Command:
    """A program that runs in the background. It does not keep its session from being idle."""

    def __init__(self, session: Session, number: int) -> None:
        self._session = session
        self.number = number

    def read(self, timeout: float | None = None) -> Output:
        """Waits for new output or for the end. After `timeout` it returns what there is."""
        return output_from(self._ask("read", timeout=timeout))

    def write(self, data: Data) -> None:
        """Writes to its stdin. It raises BrokenPipeError if that is closed."""
        content = memoryview(bytes(bytes_of(data)))
        for start in range(0, len(content), LARGEST_WRITE):
            self._ask("write", stdin=content[start : start + LARGEST_WRITE])

    def close_stdin(self) -> None:
        self._ask("write", close=True)

    def wait(self, timeout: float | None = None) -> ExecResult:
        """The result has all of the output, read or not. TimeoutError leaves it running."""
        if result := self._ask("wait", timeout=timeout)["result"]:
            return result_from(result)
        raise TimeoutError(f"the command is still running after {timeout} s; wait more, or kill it")

    def poll(self) -> ExecResult | None:
        """None while it runs."""
        result = self._ask("wait", timeout=0)["result"]
        return result_from(result) if result else None

    def kill(self, signal: int = 9) -> None:
        """Signals it and all that it has started."""
        self._ask("kill", signal=signal)

    def __repr__(self) -> str:
        return f"<cloche.Command {self.number} of session {self._session.id}>"

    def _ask(self, verb: str, **fields: object) -> dict[str, Any]:
        return self._session._ask(post(f"/commands/{self.number}/{verb}", fields))
