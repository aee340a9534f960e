"""What a session tells about itself. docs/sessions.md describes each field."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ._result import ExposedPort, Isolation, State, Status, build, bytes_from, ports_from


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
    """How many had run when it was made."""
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
class Output:
    """What has been written since the last look."""

    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: dict[str, int]
    ended: bool
    """The command has ended, and this is the last of its output."""

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


def info_from(reply: Mapping[str, Any]) -> SessionInfo:
    typed = {"isolation": build(Isolation, reply["isolation"]), "exposed_ports": ports_from(reply)}
    return build(SessionInfo, {**reply, **typed})


def file_from(reply: Mapping[str, Any]) -> FileInfo:
    return build(FileInfo, {**reply, "name": name_from(reply["name"])})


def output_from(reply: Mapping[str, Any]) -> Output:
    streams = bytes_from(reply["stdout"]), bytes_from(reply["stderr"])
    return Output(*streams, reply["truncated"], reply.get("ended", False))


def name_from(value: str | Mapping[str, str]) -> str:
    """A name that is not UTF-8 keeps its bytes, as in the `os` module."""
    return bytes_from(value).decode(errors="surrogateescape")


def name_as_bytes(path: str | os.PathLike[str]) -> bytes:
    return os.fspath(path).encode(errors="surrogateescape")
