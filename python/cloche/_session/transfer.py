"""The host's side of a session's uploads and downloads, a piece at a time."""

import base64
import functools
import glob
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from .._api.records import name_as_bytes, name_from
from .._api.request import encode_request, walk
from .._api.result import bytes_from
from .._errors import GuestError, InvalidRequestError

PIECE = 192 * 1024


def pieces_of(path: Path, size: int) -> Iterator[bytes]:
    """Reads only the first `size` bytes, since the file may grow meanwhile."""
    with path.open("rb") as file:
        while size > 0:
            piece = file.read(min(size, PIECE))
            if not piece:
                raise InvalidRequestError(f"{str(path)!r} shrank as it was sent; send it again")
            size -= len(piece)
            yield piece


def status_of(path: Path) -> os.stat_result:
    status = path.stat()
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise InvalidRequestError(f"{str(path)!r} is neither a file nor a folder; send its bytes")
    return status


def upload_lines(guest: str, local: Path, top: os.stat_result) -> Iterator[bytes]:
    for name, path, status in walk(guest, local, top):
        entry: dict[str, object] = {"path": name_as_bytes(name)}
        if stat.S_ISDIR(status.st_mode):
            entry["folder"] = True
        elif stat.S_ISLNK(status.st_mode):
            entry["link"] = name_as_bytes(os.readlink(path))
        else:
            entry["size"], entry["modified"] = status.st_size, int(status.st_mtime)
            entry["executable"] = bool(status.st_mode & stat.S_IXUSR)
        yield encode_request(entry) + b"\n"
        for piece in pieces_of(path, status.st_size) if "size" in entry else ():
            yield b'{"data":{"base64":"%s"}}\n' % base64.b64encode(piece)


class PartialFile:
    """A temporary file beside `path`, which replaces `path` only once it is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._temporary = path.parent / f".cloche-{secrets.token_hex(8)}"
        self._file: BinaryIO | None = None
        self.size = 0

    def open(self, mode: int = 0o666) -> None:
        path = self.path
        if path.is_char_device() or path.is_block_device() or path.is_fifo() or path.is_socket():
            raise InvalidRequestError(f"{str(path)!r} is not an ordinary file; download elsewhere")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(self._temporary, "xb", opener=functools.partial(os.open, mode=mode))  # noqa: SIM115

    def write(self, data: bytes) -> None:
        self.size += self._file.write(data) if self._file else 0

    def finish(self, modified: int = -1) -> None:
        if self._file:
            self._file.close()
            if 0 <= modified < 2**32:
                os.utime(self._temporary, (modified, modified))
            self._temporary.replace(self.path)
            self._file = None

    def discard(self) -> None:
        file, self._file = self._file, None
        if file:
            try:
                file.close()
            finally:
                self._temporary.unlink(missing_ok=True)


class Extractor:
    """Writes a download where `cp -r` would. It trusts neither the guest nor the server.

    It makes no links and follows none below its target, and a file appears only once it is whole.
    """

    def __init__(self, guest: str, local: str | os.PathLike[str]) -> None:
        self._target = Path(local)
        self._is_folder = self._target.is_dir() or os.fspath(local).endswith(("/", os.sep))
        self._takes_contents = guest.rstrip("/").rpartition("/")[2] == "."
        self._top: str | None = None
        self.is_glob = False
        self.may_be_glob = glob.has_magic(guest)
        self.written: list[Path] = []
        self._file: PartialFile | None = None
        self._entry: Mapping[str, Any] = {}

    def begin(self, entry: Mapping[str, Any]) -> None:
        self.discard()
        path = self._place(name_from(entry["name"]), entry["folder"])
        if not entry["folder"]:
            self._entry, self._file = entry, PartialFile(path)
            self._file.open(0o777 if entry["executable"] else 0o666)

    def write(self, event: Mapping[str, Any]) -> None:
        if self._file:
            self._file.write(bytes_from(event["data"]))

    def end(self, _event: object) -> None:
        if file := self._file:
            if file.size != self._entry["size"]:
                raise GuestError(f"{str(file.path)!r} did not arrive whole; download it again")
            file.finish(self._entry["modified"])
            self.written.append(file.path)
            self._file = None

    def discard(self) -> None:
        if self._file:
            self._file.discard()
        self._file = None

    def _place(self, name: str, is_folder: bool) -> Path:
        """Returns the local path for a guest's name, and makes the folders that lead to it."""
        parts = name.split("/")
        self._top = self._top or parts[0]
        if not (all(map(_is_plain, parts)) and (self.is_glob or parts[0] == self._top)):
            raise GuestError(f"{name!r} cannot be a download's name here; rename it in the guest")
        if not self.is_glob and (self._takes_contents or not self._is_folder):
            del parts[0]
        path = self._target
        (path if parts or is_folder else path.parent).mkdir(parents=True, exist_ok=True)
        for depth, part in enumerate(parts, 1):
            path /= part
            if depth < len(parts) or is_folder:
                if path.is_symlink():
                    raise NotADirectoryError(f"{str(path)!r} is a link; download elsewhere")
                path.mkdir(exist_ok=True)
        return path


def _is_plain(part: str) -> bool:
    """Windows has more separators, and names that mean a drive, a stream or a device."""
    is_special = bool(set(part) & set("\\:")) or part[-1:] in ". "
    if os.name == "nt" and (is_special or Path(part).is_reserved()):
        return False
    return part not in ("", ".", "..") and "\0" not in part
