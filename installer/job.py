"""The install job that the engine has asked for, and the line-based protocol with the engine."""

import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn


class InstallError(Exception):
    """The message names the cause and the remedy."""


class DownloadError(InstallError):
    """The fault is with the network or the host, and not with the request."""


@dataclass(frozen=True)
class Job:
    work: Path
    task: str
    bubblewrap: str
    identity: list[int]
    """The uid and gid that the jail's programs get, if this runs as root."""
    answers: int
    output: int
    """A descriptor for the file system that is made."""
    subjects: list[str]
    """Package specifications, which the engine has checked; or what to call the image."""
    archive: str = ""
    inventory: int = -1
    """A descriptor for the archive's packages."""
    probe: str = ""
    """What guest/probe.py printed in the image. It is not trusted."""
    extra_ca: str = ""
    largest_mb: int = 0
    lacks_avx2: bool = False
    secrets: list[str] = field(default_factory=list)

    def report_progress(self, progress: str) -> None:
        self._send("::", progress)

    def fail(self, error: InstallError) -> NoReturn:
        self._send("!?" if isinstance(error, DownloadError) else "!!", str(error))
        sys.exit(1)

    def is_cached(self, resolution: str) -> bool:
        """Names the layer after what it will hold. True if the engine has it already."""
        (self.work / "resolution").write_text(self._without_secrets(resolution))
        return self._ask("known") == "yes"

    def run_in_sandbox(self, script: str, given: Path, purpose: str) -> Path:
        """Runs a script in a fresh sandbox, with `given` as in.tar, and returns its out.tar."""
        self.report_progress(f"{purpose} in a sandbox")
        given.rename(self.work / "in.tar")
        (self.work / "script").write_text(script)
        if self._ask("run") == "yes":
            return self.work / "out.tar"
        log = (self.work / "log").read_text(errors="replace")
        lines = [line.strip() for line in log.splitlines() if line.strip()]
        errors = [line for line in lines if re.search(r"\berror\b.*:|Error:", line, re.I)]
        cause = " ".join(dict.fromkeys(errors[:2] or lines[-1:])).rstrip(".")
        raise InstallError(
            f"{purpose} failed in a sandbox: {cause[:700]}; choose a package or version that comes "
            "ready to use, or put what it lacks in an image's recipe (that sandbox has no network)"
        )

    def _ask(self, question: str) -> str:
        self._send("??", question)
        return os.read(self.answers, 100).decode()

    def _send(self, mark: str, text: str) -> None:
        print(mark + " ".join(self._without_secrets(text).split()), flush=True)

    def _without_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "...")
        return re.sub(r"(?<=://)[^/\s]*@", "", text)
