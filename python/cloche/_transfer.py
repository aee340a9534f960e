"""The host's side of a session's uploads and downloads, a piece at a time."""

import base64
import glob
import json
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ._errors import GuestError, InvalidRequestError
from ._records import name_as_bytes, name_from
from ._request import encode_request, walk
from ._result import bytes_from

PIECE = 192 * 1024


def pieces_of(path: Path, size: int) -> Iterator[bytes]:
    """The first `size` bytes, so a log that grows meanwhile does no harm."""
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
            yield (
                json.dumps({"data": {"base64": base64.b64encode(piece).decode()}}).encode() + b"\n"
            )


def _draft_for(path: Path) -> Path:
    if path.is_char_device() or path.is_block_device() or path.is_fifo() or path.is_socket():
        raise InvalidRequestError(f"{str(path)!r} is not an ordinary file; download elsewhere")
    return path.with_name(f".cloche-{secrets.token_hex(8)}")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes its name only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_for(path)
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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
        self._file: BinaryIO | None = None
        self._entry: Mapping[str, Any] = {}
        self._path = self._draft = self._target

    def begin(self, entry: Mapping[str, Any]) -> None:
        self.discard()
        self._entry, self._path = entry, self._place(name_from(entry["name"]), entry["folder"])
        if entry["folder"]:
            return
        self._draft = _draft_for(self._path)
        mode = 0o777 if entry["executable"] else 0o666
        self._file = open(self._draft, "xb", opener=lambda path, flags: os.open(path, flags, mode))  # noqa: SIM115

    def write(self, event: Mapping[str, Any]) -> None:
        if self._file:
            self._file.write(bytes_from(event["data"]))

    def end(self, _event: object) -> None:
        if not self._file:
            return
        if self._file.tell() != self._entry["size"]:
            raise GuestError(f"{str(self._path)!r} did not arrive whole; download it again")
        self._file.close()
        if 0 <= (modified := self._entry["modified"]) < 2**32:
            os.utime(self._draft, (modified, modified))
        os.replace(self._draft, self._path)
        self._file = None
        self.written.append(self._path)

    def discard(self) -> None:
        file, self._file = self._file, None
        if file:
            try:
                file.close()
            finally:
                self._draft.unlink()

    def _place(self, name: str, is_folder: bool) -> Path:
        """Makes the folders on the way."""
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
    if os.name == "nt" and (
        set(part) & set("\\:") or part[-1:] in ". " or Path(part).is_reserved()
    ):
        return False
    return part not in ("", ".", "..") and "\0" not in part
