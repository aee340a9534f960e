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

from . import _fork
from ._endpoint import Endpoint
from ._errors import MissingDependencyError, SandboxError, error_from

STOP_SECONDS = 10


def find_binary() -> str:
    """The one that was installed with this package, whatever PATH says."""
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
    """Through sys.stderr, which a notebook shows."""
    with progress:
        for line in progress:
            with suppress(Exception):
                sys.stderr.write(line.decode(errors="replace"))
                sys.stderr.flush()


class _Process:
    """It ends when its stdin closes, or this process does."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        name = f"@cloche-{secrets.token_hex(16)}"
        self.endpoint = Endpoint(
            "the private server", socket_path="\0" + name[1:], owner=os.geteuid()
        )
        self.owner = os.getpid()
        binary = find_binary()
        pipe = subprocess.PIPE
        try:
            with _fork.no_forks():
                # In a session of its own, it does not get the terminal's Ctrl-C.
                self._child = subprocess.Popen(
                    [binary, "serve", "--private", "--listen", f"unix:{name}"],
                    env={**os.environ, **settings},
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    bufsize=0,
                    start_new_session=True,
                )
                self._lifeline, answer, progress = cast(
                    tuple[IO[bytes], IO[bytes], IO[bytes]],
                    (self._child.stdin, self._child.stdout, self._child.stderr),
                )
                _fork.keep_from_children(self._lifeline.fileno())
        except (FileNotFoundError, PermissionError) as error:
            raise MissingDependencyError(
                f"cannot run {binary!r}: {error}; reinstall Cloche"
            ) from error
        except OSError as error:
            raise SandboxError(f"cannot start a server: {error}; check `ulimit -a`") from error
        try:
            with answer:
                greeting = answer.readline()
            if not greeting.startswith(b'{"url"'):
                raise self._failure(greeting, progress.read())
        except BaseException:
            progress.close()
            self.stop()
            raise
        atexit.register(self._let_go)
        threading.Thread(target=_relay, args=[progress], name="cloche", daemon=True).start()

    def _let_go(self) -> None:
        """At exit. The server stays for as long as a forked child has a run there."""
        self._lifeline.close()
        try:
            self._child.wait(1)
        except subprocess.TimeoutExpired:
            self._child.returncode = 0  # Or else Popen warns of it.

    @staticmethod
    def _failure(greeting: bytes, complaint: bytes) -> SandboxError:
        if greeting.startswith(b'{"error"'):
            return error_from(json.loads(greeting)["error"])
        cause = complaint.decode(errors="replace").strip() or "it said nothing"
        return SandboxError(f"the private server did not start: {cause}; see `cloche doctor`")

    def stop(self) -> None:
        atexit.unregister(self._let_go)
        self._lifeline.close()
        if os.getpid() != self.owner:
            self._child.poll()  # It is not this process's child, and Popen takes that as its end.
            return
        # The second signal cancels any run that a forked child still has. They must differ, since
        # two of a kind could merge.
        self._child.terminate()
        self._child.send_signal(signal.SIGINT)
        try:
            self._child.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()


class PrivateServer:
    """Started on demand, and again if it has gone. A forked child shares its parent's."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        self._settings = {f"CLOCHE_{name.upper()}": str(value) for name, value in settings.items()}
        self._process: _Process | None = None
        self._closed = False
        self.forget_parent()
        _fork.tell_in_children(self)

    def forget_parent(self) -> None:
        self._lock = threading.RLock()  # A signal handler may close the client.

    @property
    def current(self) -> Endpoint | None:
        process = self._process
        return process.endpoint if process else None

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
