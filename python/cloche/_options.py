"""The keywords that runs and sessions take, as types."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from ._result import ExposedPort

Data = str | bytes | bytearray | memoryview
Callback = Callable[[str], object]


@dataclass(frozen=True)
class PortMapping:
    """Without `external`, a free port is chosen."""

    internal: int
    external: int | None = None
    protocol: str = "tcp"


class Limits(TypedDict, total=False):
    open_files: int
    stack_mb: int
    file_mb: int
    cpu_seconds: float
    disk_read_mb_s: int
    disk_write_mb_s: int
    connections: int
    max_stdout: int
    max_stderr: int


class _Common(TypedDict, total=False):
    timeout: float | None
    limits: Limits | None
    env_vars: Mapping[str, str] | None
    id: str | None


class StepOptions(_Common, total=False):
    """The keywords of a session's `exec` and `command`. None leaves one at its default."""

    stdin: Data | None
    on_stdout: Callback | None
    on_stderr: Callback | None


class InstallOptions(TypedDict, total=False):
    """The keywords of a session's `install`."""

    language: str | None
    requirements: Data | os.PathLike[str] | None
    """The content of a requirements.txt or a package.json, or a Path to one."""
    validate_packages: bool | None
    on_progress: Callback | None


class MachineOptions(_Common, InstallOptions, total=False):
    packages: str | Sequence[str] | None
    allow_network: bool | None
    allowed_domains: str | Sequence[str] | None
    expose_ports: int | str | PortMapping | Sequence[int | str | PortMapping] | None
    on_ports: Callable[[list[ExposedPort]], object] | None
    memory_mb: int | None
    cpus: float | None
    disk_mb: int | None
    max_processes: int | None
    image: str | os.PathLike[str] | None
    backend: str | None
    require: str | Sequence[str] | None
    cold: bool | None


class Options(MachineOptions, StepOptions, total=False):
    """The keywords of `exec`. None leaves one at its default."""

    args: Sequence[str] | None
    files: Mapping[str, Data | os.PathLike[str]] | Sequence[str | os.PathLike[str]] | None
    download: str | Sequence[str] | None


class SessionOptions(MachineOptions, total=False):
    """The keywords of `session`. `language`, `timeout` and `limits` are its cells' defaults."""

    idle_timeout: float | None
    max_lifetime: float | None
    on_failure: Literal["keep", "rollback"] | None


Job = str | Mapping[str, Any]
"""For `map`: code, or the arguments of `exec` by name."""
