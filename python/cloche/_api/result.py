"""What a run did. docs/cli.md describes each field."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from .text import as_on_a_screen, fit, list_of_files, text_of_display

Status = Literal["exited", "signaled", "timeout", "cpu_limit", "out_of_memory", "cancelled"]
State = Literal["kept", "lost", "rolled_back"]
T = TypeVar("T")


@dataclass(frozen=True)
class ExceptionInfo:
    name: str
    message: str
    traceback: str


@dataclass(frozen=True)
class ChangedFile:
    path: str
    size: int


@dataclass(frozen=True)
class Variable:
    type: str
    text: str


@dataclass(frozen=True)
class Denial:
    host: str
    port: int
    reason: str


@dataclass(frozen=True)
class ExposedPort:
    internal: int
    external: int
    protocol: Literal["tcp", "udp"]
    host: str
    url: str


@dataclass(frozen=True)
class Timing:
    queue_ms: float
    setup_ms: float
    boot_ms: float
    execute_ms: float
    total_ms: float


@dataclass(frozen=True)
class Usage:
    cpu_ms: float
    memory_peak_mb: float
    host_cpu_ms: float
    host_memory_peak_mb: float


@dataclass(frozen=True)
class Isolation:
    backend: str
    layers: list[str]
    missing: list[str]


@dataclass(frozen=True)
class ExecResult:
    status: Status
    exit_code: int
    ok: bool = field(repr=False)
    stdout: str
    stderr: str
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    reason: str | None = field(repr=False)
    truncated: dict[str, int] = field(repr=False)
    value: str | None = field(repr=False)
    exception: ExceptionInfo | None = field(repr=False)
    displays: list[dict[str, Any]] = field(repr=False)
    variables: dict[str, Variable] = field(repr=False)
    state: State | None = field(repr=False)
    changed_files: list[ChangedFile] = field(repr=False)
    downloads: dict[str, bytes] = field(repr=False)
    denied: list[Denial] = field(repr=False)
    exposed_ports: list[ExposedPort] = field(repr=False)
    warnings: list[str] = field(repr=False)
    id: str | None = field(repr=False)
    start: Literal["pool", "snapshot", "boot"] | None
    duration_ms: float
    timing: Timing = field(repr=False)
    usage: Usage = field(repr=False)
    isolation: Isolation = field(repr=False)
    warning_codes: list[str] = field(repr=False, default_factory=list)  # In step with `warnings`.

    @property
    def output(self) -> str:
        """Another name for `stdout`."""
        return self.stdout

    @property
    def images(self) -> list[bytes]:
        """The displays that are PNG images, such as plots, as the bytes of their files."""
        coded = (bundle.get("image/png") for bundle in self.displays)
        return [image for image in map(_decoded, coded) if image.startswith(b"\x89PNG")]

    def to_text(self, max_chars: int = 4000) -> str:
        """The whole outcome in at most `max_chars` characters, for a prompt.

        A long part keeps its head and its tail, and leaves room for the others. The list of files
        leaves out caches, and gets the room that remains.
        """
        if max_chars < 0:
            raise ValueError(f"max_chars is {max_chars}; it must not be negative")
        sections = self._sections()
        files = list_of_files({file.path: file.size for file in self.changed_files})
        headline = self.reason or f"exit code {self.exit_code}"
        if self.state == "lost":
            headline += "\nThe interpreter was restarted, and its variables are gone. Files remain."
        elif self.state == "rolled_back":
            headline += "\nThe cell was undone: variables and files are as they were before it."
        elif not (files or any(sections.values())):
            headline += ", no output"
        return fit(headline, sections, files, max_chars)

    def _sections(self) -> dict[str, str]:
        sizes = {name: f", cut from {size} bytes" for name, size in self.truncated.items()}
        streams = {"stdout": self.stdout, "stderr": self.stderr}
        parts = {name + sizes.get(name, ""): as_on_a_screen(text) for name, text in streams.items()}
        parts["value"] = self.value or ""
        if self.exception and self.exception.name not in self.stderr:
            parts["exception"] = f"{self.exception.name}: {self.exception.message}"
        shown = map(text_of_display, self.displays)
        parts["displays"] = "\n".join(text for text in shown if text != self.value)
        parts["denied"] = "\n".join(f"{d.host}:{d.port}: {d.reason}" for d in self.denied)
        # Advice on the code's text would only tell a model what it has just written.
        codes = dict(zip(self.warnings, self.warning_codes, strict=False))
        parts["warnings"] = "\n".join(w for w in self.warnings if codes.get(w) != "advice")
        return parts


def _decoded(text: object) -> bytes:
    """Empty if `text` is not base64, since the code may put anything in a display."""
    try:
        return base64.b64decode(text) if isinstance(text, str) else b""
    except ValueError:
        return b""


def bytes_from(value: str | Mapping[str, str]) -> bytes:
    return value.encode() if isinstance(value, str) else base64.b64decode(value["base64"])


def build(kind: type[T], values: Mapping[str, Any]) -> T:
    """Makes a dataclass, and ignores the unknown fields that a newer server may send."""
    return kind(**{name: values[name] for name in vars(kind)["__dataclass_fields__"]})


def ports_from(reply: Mapping[str, Any]) -> list[ExposedPort]:
    return [build(ExposedPort, port) for port in reply["exposed_ports"]]


def result_from(reply: Mapping[str, Any]) -> ExecResult:
    typed = {
        "stdout_bytes": bytes_from(reply.get("stdout_bytes", reply["stdout"])),
        "stderr_bytes": bytes_from(reply.get("stderr_bytes", reply["stderr"])),
        "exception": reply["exception"] and build(ExceptionInfo, reply["exception"]),
        "changed_files": [build(ChangedFile, file) for file in reply["changed_files"]],
        "variables": {name: build(Variable, item) for name, item in reply["variables"].items()},
        "downloads": {path: bytes_from(data) for path, data in reply["downloads"].items()},
        "denied": [build(Denial, denial) for denial in reply["denied"]],
        "exposed_ports": ports_from(reply),
        "timing": build(Timing, reply["timing"]),
        "usage": build(Usage, reply["usage"]),
        "isolation": build(Isolation, reply["isolation"]),
    }
    return build(ExecResult, {**reply, **typed})
