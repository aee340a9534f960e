"""The blocking client."""

import functools
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

from .._api.judgement import Judgement
from .._api.options import Case, Job, JudgeOptions, MapOptions, Options, Secrets, SessionOptions
from .._api.records import ImageInfo, SessionInfo
from .._api.result import ExecResult
from .._session.blocking import Session
from .._session.tools import Tools
from .._transport.blocking import perform
from .._typing import Self, Unpack
from . import batch, operations
from .base import BaseClient


class Client(BaseClient):
    """Runs code, each time in a fresh sandbox. Threads and forked children may share one."""

    def exec(self, code: str, **options: Unpack[Options]) -> ExecResult:
        """Runs the code, and returns what it did. Ctrl-C stops it.

        A timeout or a crash is a result. Only what Cloche could not do raises a SandboxError.
        """
        return perform(operations.execute(self._link, {**options, "code": code}))

    def judge(self, code: str, tests: Sequence[Case], **options: Unpack[JudgeOptions]) -> Judgement:
        """Runs the code once for each test, and gives each a verdict.

        Whatever the code does is a verdict. Only what Cloche could not do raises a SandboxError.
        """
        return perform(operations.judge(self._link, {**options, "code": code, "tests": tests}))

    def map(
        self, jobs: Iterable[Job], *, concurrency: int | None = None, **options: Unpack[MapOptions]
    ) -> Generator[batch.Outcome, None, None]:
        """Runs many jobs side by side, and yields each one's result or error, in order.

        A job that has `tests` is judged.
        It takes jobs only as it needs them. `options` apply where a job does not set its own.
        Closing the iterator cancels the runs that are under way.
        """
        batch.check_arguments(jobs, concurrency)
        return self._outcomes(iter(jobs), concurrency, options)

    def session(
        self, *, tools: Tools = (), detached: bool = False, **options: Unpack[SessionOptions]
    ) -> Session:
        """Opens a sandbox that keeps its variables and files from one cell to the next.

        Its code can call `tools`, which run here. It ends with this client or this process, unless
        it is `detached`. Then it is saved when its server stops, and `attach` finds it again.
        """
        return Session(perform(operations.open_session(self._link, tools, detached, options)))

    def attach(
        self, session_id: str, *, tools: Tools = (), secrets: Secrets | None = None
    ) -> Session:
        """A session that this key has opened. To answer calls of its tools, give them again.

        A session that its server has taken from the disk also needs its `secrets` again.
        """
        return Session(perform(operations.attach(self._link, session_id, tools, secrets)))

    def sessions(self) -> list[SessionInfo]:
        """This key's open and saved sessions, oldest first."""
        return perform(operations.sessions(self._link))

    def images(self) -> list[ImageInfo]:
        """The images that this key has committed or pulled."""
        return perform(operations.images(self._link))

    def remove_image(self, name: str) -> None:
        perform(operations.remove_image(self._link, name))

    def status(self) -> dict[str, Any]:
        """The server's capacity, load and pools, and this caller's ceilings."""
        return perform(operations.status(self._link))

    def wait_ready(self, timeout: float | None = None) -> None:
        """Waits until code can run and the pool is full. It raises TimeoutError."""
        perform(operations.wait_ready(self._link, timeout))

    def close(self) -> None:
        """Cancels this client's runs, and ends its private server, and its sessions.

        A private server first saves the sessions that are detached.
        """
        self._link.close()

    def __enter__(self) -> Self:
        perform(self._link.endpoint())
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _outcomes(
        self, jobs: Iterable[Job], concurrency: int | None, shared: Mapping[str, Any]
    ) -> Generator[batch.Outcome, None, None]:
        usual = batch.concurrency_for(self.status())  # A wrong key fails here, and only once.
        run, width = functools.partial(operations.run_job, self._link), concurrency or usual
        yield from batch.in_threads(run, self._link.connections, jobs, lambda: width, shared)
