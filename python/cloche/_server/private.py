"""The `cloche serve` that a client without a URL starts for itself."""

import atexit
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, cast

from .._errors import MissingDependencyError, SandboxError, error_from
from .._protocol.endpoint import Endpoint
from .._transport import forks

STOP_SECONDS = 10
SAVE_SECONDS = 600  # For a server that has detached sessions.


def find_binary() -> str:
    """Prefers the program that was installed with this package to the one in the PATH."""
    from importlib import metadata  # It is slow to import, and remote clients do without.

    if chosen := os.environ.get("CLOCHE_BINARY"):
        return chosen
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("cloche") or ():
            if file.name == "cloche" and os.path.isfile(path := str(file.locate())):
                return path
    if found := shutil.which("cloche"):
        return found
    raise MissingDependencyError(
        "only Cloche's client is installed here; set CLOCHE_URL to a server, or on Linux install "
        "the full package with `pip install .` in a clone"
    )


def _relay(progress: IO[bytes]) -> None:
    """Copies the server's progress to sys.stderr, which a notebook shows."""
    with progress:
        for line in progress:
            with suppress(Exception):
                sys.stderr.write(line.decode(errors="replace"))
                sys.stderr.flush()


def _check_started(first_line: bytes, stderr: IO[bytes]) -> None:
    report = {}
    with suppress(ValueError, TypeError):
        report = dict(json.loads(first_line))
    if "error" in report:
        raise error_from(report["error"])
    if "url" not in report:
        cause = stderr.read().decode(errors="replace").strip() or "it said nothing"
        raise SandboxError(f"the private server did not start: {cause}; see `cloche doctor`")


class _Process:
    """The server exits when its stdin closes, and so also when this process ends."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        name = f"cloche-{secrets.token_hex(16)}"
        self.endpoint = Endpoint("the private server", socket_path=f"\0{name}", owner=os.geteuid())
        self.owner = os.getpid()
        self.has_sessions_to_save = False
        binary, pipe = find_binary(), subprocess.PIPE
        try:
            with forks.no_forks():
                # In a session of its own, the server does not get the terminal's Ctrl-C.
                self._child = subprocess.Popen(
                    [binary, "serve", "--private", "--listen", f"unix:@{name}"],
                    env={**os.environ, **settings},
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    bufsize=0,
                    start_new_session=True,
                )
                pipes = self._child.stdin, self._child.stdout, self._child.stderr
                self._stdin, stdout, progress = cast(tuple[IO[bytes], ...], pipes)
                forks.keep_from_children(self._stdin.fileno())
        except (FileNotFoundError, PermissionError) as error:
            problem = f"cannot run {binary!r}: {error}; reinstall Cloche"
            raise MissingDependencyError(problem) from error
        except OSError as error:
            raise SandboxError(f"cannot start a server: {error}; check `ulimit -a`") from error
        try:
            with stdout:
                _check_started(stdout.readline(), progress)
        except BaseException:
            progress.close()
            self.stop()
            raise
        atexit.register(self._detach)
        threading.Thread(target=_relay, args=[progress], name="cloche", daemon=True).start()

    def _detach(self) -> None:
        """Runs at exit. The server stays for as long as a forked child has a run there."""
        self._stdin.close()
        try:
            self._child.wait(SAVE_SECONDS if self.has_sessions_to_save else 1)
        except subprocess.TimeoutExpired:
            self._child.returncode = 0  # Otherwise Popen warns that it still runs.

    def stop(self) -> None:
        atexit.unregister(self._detach)
        self._stdin.close()
        if os.getpid() != self.owner:
            self._child.poll()  # In a forked child, this only stops Popen's ResourceWarning.
            return
        # The second signal cancels any run that a forked child still has. They must differ, since
        # two of a kind could merge.
        self._child.terminate()
        self._child.send_signal(signal.SIGINT)
        try:
            self._child.wait(SAVE_SECONDS if self.has_sessions_to_save else STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()


class PrivateServer:
    """Started on demand, and again if it has gone. A forked child shares its parent's."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        self._settings = {f"CLOCHE_{name.upper()}": str(value) for name, value in settings.items()}
        self._process: _Process | None = None
        self._closed = False
        self.reset_after_fork()
        forks.reset_in_children(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.RLock()  # A signal handler may close the client.

    @property
    def current(self) -> Endpoint | None:
        process = self._process
        return process.endpoint if process else None

    def expect_saves(self) -> None:
        """Makes this process wait for the server's end, which may then take a while."""
        if process := self._process:
            process.has_sessions_to_save = True

    def start(self, instead_of: Endpoint | None = None) -> Endpoint:
        with self._lock:
            if self._process and self._process.endpoint is instead_of:
                gone, self._process = self._process, None
                gone.stop()
            if not self._process and not self._closed:
                self._process = _Process(self._settings)
            if self._closed or not (endpoint := self.current):
                self.close()
                raise SandboxError("the client was closed; make a new one")
            return endpoint

    def close(self) -> None:
        with self._lock:
            self._closed = True
            process, self._process = self._process, None
        if process:
            process.stop()
