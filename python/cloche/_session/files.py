"""The operations on a session's files. The methods of Session describe each."""

import io
import os
import stat
import warnings
from pathlib import Path, PurePosixPath
from urllib.parse import urlencode

from .._api.options import Data, FileOptions
from .._api.records import FileInfo, FileStatus, file_from, name_as_bytes, name_from
from .._api.request import bytes_of
from .._api.result import build
from .._errors import GuestFileNotFoundError, InvalidRequestError, file_error
from .._protocol.call import Call, Reply, post
from .._protocol.endpoint import File
from .._transport.operation import Offload, Operation, offload
from .operations import SessionOperations
from .transfer import Extractor, PartialFile, pieces_of, status_of, upload_lines


class Files:
    """A session, as one user sees it from one folder."""

    def __init__(self, session: SessionOperations, options: FileOptions) -> None:
        if unknown := sorted(options.keys() - FileOptions.__annotations__.keys()):
            raise TypeError(f"unknown keyword {unknown[0]!r}; a file operation takes user and cwd")
        given: dict[str, File | None] = {"user": options.get("user"), "cwd": options.get("cwd")}
        self._query = urlencode({name: os.fspath(value) for name, value in given.items() if value})
        self.session = session

    def ask(self, call: Call) -> Operation[Reply]:
        if self._query:
            call.target += ("&" if "?" in call.target else "?") + self._query
        return self.session.ask(call)


def write(
    session: Files, path: File, data: Data | os.PathLike[str], executable: bool
) -> Operation[None]:
    target = _with_path("/files", path, executable=executable)
    call = Call(target, "PUT", body_type="application/octet-stream")
    if isinstance(data, os.PathLike):
        status = yield from offload(lambda: status_of(Path(data)))
        if stat.S_ISDIR(status.st_mode):
            raise InvalidRequestError(f"{str(data)!r} is a folder; use `upload`")
        call.body, call.size = pieces_of(Path(data), status.st_size), status.st_size
    elif isinstance(data, Data):
        call.body = bytes(bytes_of(data))
    else:
        raise InvalidRequestError(f"cannot write a {type(data).__name__}; give text or bytes")
    yield from session.ask(call)


def read(session: Files, path: File, max_bytes: int | None) -> Operation[bytes]:
    content = io.BytesIO()

    def append(piece: bytes) -> None:
        if max_bytes is not None and content.tell() + len(piece) > max_bytes:
            problem = f"{os.fspath(path)!r} has more than {max_bytes} bytes; read a part of it"
            raise file_error("EFBIG", problem)
        content.write(piece)

    yield from session.ask(Call(_with_path("/files", path), sink=append))
    return content.getvalue()


def save(session: Files, guest: File, local: Path) -> Operation[None]:
    """As `read`, but into a local file."""
    file = PartialFile(local)
    try:
        yield Offload(file.open, writes_files=True)
        target = _with_path("/files", guest)
        yield from session.ask(Call(target, sink=file.write, writes_files=True))
        yield Offload(file.finish, writes_files=True)
    finally:
        file.discard()


def listing(session: Files, path: File, recursive: bool) -> Operation[list[FileInfo]]:
    reply = yield from session.ask(Call(_with_path("/list", path, recursive=recursive)))
    return list(map(file_from, reply["files"]))


def status_in_guest(session: Files, path: File) -> Operation[FileStatus]:
    reply = yield from act_on(session, "stat", path)
    target = reply["link_target"] and name_from(reply["link_target"])
    return build(FileStatus, {**reply, "name": PurePosixPath(path).name, "link_target": target})


def act_on(session: Files, action: str, path: File, **more: object) -> Operation[Reply]:
    return session.ask(post(f"/{action}", {"path": name_as_bytes(path), **more}))


def move(session: Files, path: File, destination: File) -> Operation[Reply]:
    return act_on(session, "move", path, destination=name_as_bytes(destination))


def upload(session: Files, local: File, guest: File) -> Operation[None]:
    name, status = os.fspath(guest), (yield from offload(lambda: status_of(Path(local))))
    if name in (".", "~") and not stat.S_ISDIR(status.st_mode):
        name += "/"
    if name.endswith("/"):
        name += os.path.basename(os.path.abspath(local))
    lines = upload_lines(name, Path(local), status)
    yield from session.ask(Call("/upload", "POST", lines, "application/x-ndjson"))


def download(session: Files, guest: File, local: File) -> Operation[list[Path]]:
    """`guest` is taken as a glob only if no file has that very name."""
    extractor = yield from offload(lambda: Extractor(os.fspath(guest), local))
    try:
        reply = yield from _extract(session, guest, extractor)
    except GuestFileNotFoundError:
        if not extractor.may_be_glob or extractor.written:
            raise
        extractor.is_glob = True
        reply = yield from _extract(session, guest, extractor)
        if "no_match" in reply["warning_codes"]:
            raise
    for warning in reply["warnings"]:
        warnings.warn(warning, stacklevel=4)  # Past this, `perform` and the session's method.
    return extractor.written


def _extract(session: Files, guest: File, extractor: Extractor) -> Operation[Reply]:
    call = post("/download", {"path": name_as_bytes(guest), "glob": extractor.is_glob})
    call.writes_files = True
    call.listeners = {
        "download": extractor.begin,
        "download_data": extractor.write,
        "download_end": extractor.end,
    }
    try:
        return (yield from session.ask(call))
    finally:
        extractor.discard()


def _with_path(route: str, path: File, **flags: bool) -> str:
    chosen = {name: "true" for name, is_set in flags.items() if is_set}
    return f"{route}?{urlencode({'path': name_as_bytes(path), **chosen})}"
