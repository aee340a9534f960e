"""The ways to run a program that are compared. Each takes a language and code, and gives stdout."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import cloche

Contender = Callable[[str, str], str]

INTERPRETERS = {
    "python": [sys.executable, "-c"],
    "javascript": ["node", "-e"],
    "shell": ["bash", "-c"],
}


def on_the_host(scratch: Path) -> dict[str, Contender]:
    """All three use the host's own interpreters and libraries."""
    jail = ["--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    # Left to itself, `runsc do` would change the host's network and cgroups.
    gvisor = ["--rootless", "--network=none", "--ignore-cgroups", f"--root={scratch}/runsc"]
    prefixes = {
        "bare": [],
        "bubblewrap": ["bwrap", *jail, "--bind", str(scratch), str(scratch)],
        "runsc": ["runsc", *gvisor, "do"],
    }
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(scratch), "LANG": "C.UTF-8"}

    def run(prefix: list[str], language: str, code: str) -> str:
        program, *options = [*prefix, *INTERPRETERS[language], code]
        command = [shutil.which(program) or program, *options]
        return subprocess.check_output(
            command, stdin=subprocess.DEVNULL, env=env, cwd=scratch, text=True, timeout=600
        )

    return {name: functools.partial(run, prefix) for name, prefix in prefixes.items()}


def client_of(backend: str, pool: int) -> cloche.Client:
    """A client whose server has that backend as its default, and therefore in its pool."""
    with mock.patch.dict(os.environ, CLOCHE_BACKEND=backend):
        client = cloche.Client(pool=pool)
        client.wait_ready()
    return client


def in_cloche(client: cloche.Client, start: str | None = None) -> Contender:
    """With a `start`, every run must begin in that way."""

    def run(language: str, code: str) -> str:
        result = client.exec(code, language=language, timeout=600, cold=start == "boot")
        if not result.ok or start not in (None, result.start):
            raise SystemExit(f"this is not the run that was meant to be timed: {result}")
        return result.stdout

    return run
