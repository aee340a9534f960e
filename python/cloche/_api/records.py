"""What a session tells about itself. docs/sessions.md describes each field."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .result import ExposedPort, Isolation, State, Status, build, bytes_from, ports_from

HOME = "/home/user"


@dataclass(frozen=True)
class SessionUsage:
    """As the host measures it: the CPU time so far, and the memory and the disk in use now."""

    cpu_seconds: float
    memory_mb: int
    disk_mb: int


@dataclass(frozen=True)
class SessionInfo:
    id: str
    label: str | None
    language: str
    memory_mb: int
    cpus: float
    disk_mb: int
    idle_timeout: float
    max_lifetime: float
    age: float
    idle: float
    busy: bool
    paused: bool
    on_failure: Literal["keep", "rollback"]
    cells: int
    tools: list[str]
    packages: list[str]
    exposed_ports: list[ExposedPort]
    start: Literal["pool", "snapshot", "boot"] = field(repr=False)
    isolation: Isolation = field(repr=False)
    allow_network: bool
    allowed_domains: list[str] | None
    allow_registries: bool
    secrets: dict[str, dict[str, Any]]
    """The `hosts` of each, and whether the server `has_value`."""
    metadata: dict[str, str]
    usage: SessionUsage | None
    """None in a list of sessions."""
    root: bool
    cwd: str
    home: str
    detached: bool
    saved: bool
    """It is on the server's disk as it is now, and would outlive a crash."""
    on_idle: Literal["end", "pause"]
    warnings: list[str]
    """Those that its next result will have, such as that it has lost work."""
    warning_codes: list[str]


@dataclass(frozen=True)
class Cell:
    number: int
    language: str
    code: str
    status: Status
    exit_code: int
    state: State
    outcome: str
    duration_ms: float


@dataclass(frozen=True)
class Checkpoint:
    id: str
    cells: int
    """How many cells had run when it was made."""
    size: int
    """In bytes, on the server's disk."""


@dataclass(frozen=True)
class FileInfo:
    name: str
    kind: Literal["file", "folder", "link"]
    size: int
    modified: int

    @property
    def is_dir(self) -> bool:
        return self.kind == "folder"


@dataclass(frozen=True)
class FileStatus(FileInfo):
    mode: int
    """The permission bits, such as 0o644."""
    uid: int
    gid: int
    owner: str
    group: str
    link_target: str | None


@dataclass(frozen=True)
class FileEvent:
    kind: Literal["created", "modified", "removed", "overflow"]
    path: str
    """Relative to the watched folder."""


@dataclass(frozen=True)
class ImageInfo:
    name: str
    size: int
    """In bytes, on the server's disk."""


@dataclass(frozen=True)
class Output:
    """Output that has been written since it was last read."""

    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: dict[str, int]
    ended: bool
    """The command has ended, and this is the last of its output."""
    position: tuple[int, int] | None = field(default=None, compare=False, repr=False)
    """For a command: where this piece ends. `read(since=...)` goes on from there."""

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


def info_from(reply: Mapping[str, Any]) -> SessionInfo:
    typed: dict[str, object]
    typed = {"isolation": build(Isolation, reply["isolation"]), "exposed_ports": ports_from(reply)}
    typed["usage"] = build(SessionUsage, reply["usage"]) if "usage" in reply else None
    return build(SessionInfo, {"warnings": [], "warning_codes": [], **reply, **typed})


def file_from(reply: Mapping[str, Any]) -> FileInfo:
    return build(FileInfo, {**reply, "name": name_from(reply["name"])})


def output_from(reply: Mapping[str, Any]) -> Output:
    streams = bytes_from(reply["stdout"]), bytes_from(reply["stderr"])
    position = tuple(reply["position"]) if "position" in reply else None
    return Output(*streams, reply["truncated"], reply.get("ended", False), position)


def name_from(value: str | Mapping[str, str]) -> str:
    """A name that is not UTF-8 keeps its bytes, as in the `os` module."""
    return bytes_from(value).decode(errors="surrogateescape")


def name_as_bytes(path: str | os.PathLike[str]) -> bytes:
    return os.fspath(path).encode(errors="surrogateescape")
