"""The blocking client."""

import time
from collections.abc import Generator, Iterable, Mapping
from typing import Any

from . import _base, _map
from ._blocking_io import exchange_with
from ._errors import SandboxError
from ._lines import Lines
from ._options import Job, Options, SessionOptions
from ._protocol import Call, run_call
from ._records import SessionInfo, info_from
from ._result import ExecResult, result_from
from ._session import Session
from ._tools import Tools
from ._typing import Self, Unpack


class Client(_base.BaseClient):
    """Runs code, each time in a fresh sandbox. Threads and forked children may share one."""

    def exec(self, code: str, **options: Unpack[Options]) -> ExecResult:
        """Runs the code, and returns what it did. Ctrl-C stops it.

        A timeout or a crash is a result. Only what Cloche could not do raises a SandboxError.
        """
        return self._run(run_call({**options, "code": code}), self._lines)

    def map(
        self, jobs: Iterable[Job], *, concurrency: int | None = None, **options: Unpack[Options]
    ) -> Generator[ExecResult | SandboxError, None, None]:
        """Runs many jobs side by side, and yields each one's result or error, in order.

        It takes jobs only as it needs them. `options` apply where a job does not set its own.
        Closing the iterator cancels the runs that are under way.
        """
        _map.check_arguments(jobs, concurrency)
        return self._outcomes(iter(jobs), concurrency, options)

    def session(
        self, *, tools: Tools = (), detached: bool = False, **options: Unpack[SessionOptions]
    ) -> Session:
        """Opens a sandbox that keeps its variables and files from one cell to the next.

        Its code can call `tools`, which run here. It ends with this client or this process, unless
        it is `detached`.
        """
        return self._open_session(tools, detached, options, self._lines)

    def attach(self, session_id: str, *, tools: Tools = ()) -> Session:
        """A session that this key has opened. To answer calls of its tools, give them again."""
        return self._attach(session_id, tools, self._lines)

    def sessions(self) -> list[SessionInfo]:
        """This key's open sessions, oldest first."""
        return list(map(info_from, self._ask(Call("/v1/sessions"), self._lines)["sessions"]))

    def status(self) -> dict[str, Any]:
        """The server's capacity, load and pools, and this caller's ceilings."""
        return self._ask(Call(), self._lines)

    def wait_ready(self, timeout: float | None = None) -> None:
        """Waits until code can run and the pool is full. It raises TimeoutError."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not _base.is_warm(self.status(), deadline):
            time.sleep(_base.POLL_SECONDS)

    def close(self) -> None:
        """Cancels this client's runs, and ends its sessions and its private server."""
        self._close()

    def __enter__(self) -> Self:
        if not self._remote:
            self._private.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _outcomes(
        self, jobs: Iterable[Job], concurrency: int | None, shared: Mapping[str, Any]
    ) -> Generator[ExecResult | SandboxError, None, None]:
        usual = _map.concurrency_for(self.status())  # A wrong key is one error, not one a job.
        yield from _map.in_threads(
            self._run, Lines(self._lines), jobs, lambda: concurrency or usual, shared
        )

    def _run(self, call: Call, lines: Lines) -> ExecResult:
        return result_from(self._ask(call, lines))

    def _ask(self, call: Call, lines: Lines) -> dict[str, Any]:
        return self._at_server(call, lambda endpoint: exchange_with(endpoint, call, lines))
