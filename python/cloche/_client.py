"""The blocking client."""

import time
from collections.abc import Generator, Iterable, Mapping
from typing import Any

from . import _base, _map
from ._blocking_io import exchange_with
from ._errors import SandboxError
from ._protocol import Call
from ._request import Job, Options
from ._result import ExecResult, result_from
from ._sockets import Lines
from ._typing import Self, Unpack


class Client(_base.BaseClient):
    """Runs code, each time in a fresh VM. Threads and forked children may share one."""

    def exec(self, code: str, **options: Unpack[Options]) -> ExecResult:
        """Runs the code, and returns what it did. Ctrl-C stops it.

        A timeout or a crash is a result. Only what Cloche could not do raises a SandboxError.
        """
        return self._run(Call({**options, "code": code}), self._lines)

    def map(
        self, jobs: Iterable[Job], *, concurrency: int | None = None, **options: Unpack[Options]
    ) -> Generator[ExecResult | SandboxError, None, None]:
        """Runs many jobs side by side, and yields each one's result or error, in order.

        It takes jobs only as it needs them. `options` apply where a job does not set its own.
        Closing the iterator cancels the runs that are under way.
        """
        _map.check_arguments(jobs, concurrency)
        return self._outcomes(iter(jobs), concurrency, options)

    def status(self) -> dict[str, Any]:
        """The server's capacity, load and pools, and this caller's ceilings."""
        return self._ask(Call(), self._lines)

    def wait_ready(self, timeout: float | None = None) -> None:
        """Waits until code can run and the pool is full. It raises TimeoutError."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not _base.is_warm(self.status(), deadline):
            time.sleep(_base.POLL_SECONDS)

    def close(self) -> None:
        """Cancels this client's runs, and ends its private server."""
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
            self._run, Lines(self._lines), jobs, concurrency or usual, shared
        )

    def _run(self, call: Call, lines: Lines) -> ExecResult:
        return result_from(self._ask(call, lines))

    def _ask(self, call: Call, lines: Lines) -> dict[str, Any]:
        endpoint = self._known_endpoint() or self._private.start()
        try:
            return exchange_with(endpoint, call, lines)
        except SandboxError as error:
            if not self._has_lost_its_server(error, call):
                raise
        return exchange_with(self._private.start(instead_of=endpoint), call, lines)
