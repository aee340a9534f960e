"""The keywords that runs and sessions take, as types."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from .result import ExposedPort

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
    swap_mb: int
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
    """The keywords of a cell and of a command. None leaves one at its default."""

    stdin: Data | None
    on_stdout: Callback | None
    on_stderr: Callback | None


class CellOptions(StepOptions, total=False):
    """The keywords of a session's `exec`."""

    context: str | None
    structured_output: bool | None


class FileOptions(TypedDict, total=False):
    """Who acts, and where relative paths start. None leaves one at the sandbox's default."""

    user: str | None
    cwd: str | os.PathLike[str] | None


class CommandOptions(StepOptions, FileOptions, total=False):
    """The keywords of a session's `command` and `terminal`."""


class InstallOptions(TypedDict, total=False):
    """The keywords of a session's `install`."""

    language: str | None
    requirements: Data | os.PathLike[str] | None
    """The content of a requirements.txt or a package.json, or a Path to one."""
    validate_packages: bool | None
    on_progress: Callback | None


class Secret(TypedDict, total=False):
    """With neither key, it is the operator's secret of that name."""

    value: str
    hosts: Sequence[str]


Secrets = Mapping[str, Secret] | Sequence[str]
"""By the variable that holds the placeholder; or the names of the operator's secrets."""


class NetworkOptions(TypedDict, total=False):
    """The keywords of a session's `set_network`."""

    allow_network: bool | None
    allowed_domains: str | Sequence[str] | None
    allow_registries: bool | None
    secrets: Secrets | None


class _Sandbox(_Common, InstallOptions, FileOptions, NetworkOptions, total=False):
    packages: str | Sequence[str] | None
    memory_mb: int | None
    cpus: float | None
    disk_mb: int | None
    max_processes: int | None
    image: str | os.PathLike[str] | None
    backend: str | None
    require: str | Sequence[str] | None
    cold: bool | None


class MachineOptions(_Sandbox, total=False):
    root: bool | None
    expose_ports: int | str | PortMapping | Sequence[int | str | PortMapping] | None
    on_ports: Callable[[list[ExposedPort]], object] | None


class _Program(TypedDict, total=False):
    args: Sequence[str] | None
    files: Mapping[str, Data | os.PathLike[str]] | Sequence[str | os.PathLike[str]] | None


class Options(MachineOptions, StepOptions, _Program, total=False):
    """The keywords of `exec`. None leaves one at its default."""

    download: str | Sequence[str] | None


class Case(TypedDict, total=False):
    """One test. It has the `expected` stdout, `code` that must reach its end, or both."""

    stdin: Data
    expected: Data
    code: str


class JudgeOptions(_Sandbox, _Program, total=False):
    """The keywords of `judge`. `timeout` and `limits` are for each test."""

    compare: Literal["tokens", "exact"] | Mapping[str, float] | None
    stop_at_failure: bool | None
    compile_timeout: float | None


class MapOptions(Options, JudgeOptions, total=False):
    """The keywords of `map`. Each job must be of a kind that takes them."""

    tests: Sequence[Case] | None


class SessionOptions(MachineOptions, total=False):
    """The keywords of `session`. `language`, `timeout` and `limits` are its cells' defaults."""

    idle_timeout: float | None
    on_idle: Literal["end", "pause"] | None
    max_lifetime: float | None
    on_failure: Literal["keep", "rollback"] | None
    metadata: Mapping[str, str] | None


Job = str | Mapping[str, Any]
"""For `map`: code, or the arguments of `exec` or of `judge` by name."""
