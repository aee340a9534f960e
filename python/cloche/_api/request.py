"""Python's values as a JSON request. Only the server validates the fields and their limits."""

import base64
import json
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .._errors import InvalidRequestError
from .options import Data, Job, PortMapping

# The most that any server takes, as base64. It is checked before a file is read.
LARGEST_UPLOAD = 760 * 2**20
LARGEST_REQUIREMENTS = 2**20
CALLBACKS = ("on_stdout", "on_stderr", "on_progress", "on_ports")
# These fields are lists, but also take a single item.
LISTS = ("download", "require", "packages", "allowed_domains", "secrets", "expose_ports")


def fields_of(job: Job, shared: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(job, str):
        return {**shared, "code": job}
    if isinstance(job, Mapping):
        return {**shared, **{name: value for name, value in job.items() if value is not None}}
    raise InvalidRequestError(
        f"a job is of type {type(job).__name__}; give code, or a dict with `code`"
    )


def encode_request(fields: Mapping[str, Any]) -> bytes:
    members = [_encode_field(*field) for field in fields.items() if field[0] not in CALLBACKS]
    return b"{%s}" % b",".join(members)


def _encode_field(name: str, value: Any) -> bytes:
    try:
        return _ENCODER.encode({name: _in_json_form(name, value)})[1:-1].encode()
    except InvalidRequestError:
        raise
    except OSError as error:
        raise InvalidRequestError(f"cannot read {name}: {error}; check the path") from error
    except UnicodeEncodeError as error:
        problem = f"{name} holds half a surrogate pair, which is not text; replace it"
        raise InvalidRequestError(problem) from error
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"{name} cannot be sent: {error}") from error


def _in_json_form(name: str, value: Any) -> object:
    if name in ("code", "stdin") and isinstance(value, os.PathLike):
        raise InvalidRequestError(f"{name} is a path; pass the content, as from .read_text()")
    if name == "stdin" and isinstance(value, str):
        return bytes_of(value)
    if name == "files" and value is not None:
        return _encode_files(value)
    if name == "requirements" and isinstance(value, os.PathLike):
        with open(value, "rb") as file:
            return file.read(LARGEST_REQUIREMENTS + 1)  # Enough for the server to refuse.
    if name == "image" and isinstance(value, str | os.PathLike):
        return os.path.abspath(value) if os.fspath(value).endswith(".toml") else value
    is_one = isinstance(value, str | os.PathLike | int | PortMapping)
    return [value] if is_one and name in LISTS else value


def bytes_of(data: Data) -> bytes | bytearray | memoryview:
    """Text that was decoded with `surrogateescape` goes back to being its bytes."""
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def _plain(value: object) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return {"base64": base64.b64encode(bytes(value)).decode()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, PortMapping):
        return asdict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if hasattr(value, "__float__"):  # Such as numpy's numbers.
        return float(value)
    raise TypeError(
        f"it holds a value of type {type(value).__name__}; use strings, bytes, numbers and lists"
    )


_ENCODER = json.JSONEncoder(default=_plain, ensure_ascii=False, allow_nan=False)


def _encode_files(files: Any) -> dict[str, object]:
    if isinstance(files, str | os.PathLike):
        files = [files]
    if isinstance(files, Mapping):
        pairs = list(files.items())
    else:
        pairs = [(Path(os.path.abspath(path)).name, Path(path)) for path in files]
    encoded: dict[str, object] = {}
    size = 0
    for guest, source in pairs:
        if not isinstance(source, os.PathLike):
            encoded[os.fspath(guest)] = bytes_of(source)
            continue
        for name, path, status in walk(os.fspath(guest), Path(source), os.stat(source)):
            size += status.st_size
            if size > LARGEST_UPLOAD:
                raise InvalidRequestError(f"files passes 760 MB at {str(path)!r}; upload less")
            if name in encoded and not stat.S_ISDIR(status.st_mode):
                raise InvalidRequestError(f"two uploads are named {name!r}; name them in a dict")
            encoded[name] = _encode_file(path, status)
    return encoded


def walk(
    name: str, path: Path, status: os.stat_result
) -> Iterator[tuple[str, Path, os.stat_result]]:
    """As `cloche run --upload`: inside a folder, links stay links and devices are left out."""
    yield name, path, status
    if stat.S_ISDIR(status.st_mode):
        for child in sorted(path.iterdir()):
            if stat.S_IFMT(child.lstat().st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                yield from walk(f"{name}/{child.name}", child, child.lstat())


def _encode_file(path: Path, status: os.stat_result) -> dict[str, object]:
    if stat.S_ISDIR(status.st_mode):
        return {"folder": True}
    if stat.S_ISLNK(status.st_mode):
        return {"link": os.readlink(path)}
    if not stat.S_ISREG(status.st_mode):
        raise InvalidRequestError(f"{str(path)!r} is neither a file nor a folder; pass its bytes")
    return {
        "base64": base64.b64encode(path.read_bytes()).decode(),
        "executable": bool(status.st_mode & stat.S_IXUSR),
        "modified": int(status.st_mtime),
    }
