"""What the clients have in common."""

import os
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

from ._blocking_io import exchange_with
from ._endpoint import Certificate, Endpoint, File, endpoint_for
from ._errors import (
    InvalidConfigError,
    SandboxError,
    UnreachableError,
    error_from,
)
from ._leases import Leases
from ._lines import Lines
from ._private_server import PrivateServer
from ._protocol import Call, post
from ._session import Session, path_of
from ._tools import Toolbox, Tools

POLL_SECONDS = 0.02
T = TypeVar("T")


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        cert: Certificate | None = None,
        ca: File | None = None,
        pool: int | None = None,
        capacity: int | None = None,
        cache_dir: File | None = None,
        offline: bool | None = None,
        s3_bucket: str | None = None,
        s3_region: str | None = None,
    ) -> None:
        """Uses the server at `url` or CLOCHE_URL, or else starts its own when it is first used.

        `api_key`, `cert` and `ca` are for a server with a URL; `cert` is one PEM file, or a pair
        of certificate and key. The rest are for a private server, and override the settings of
        the same names: `pool` is its sandboxes for each configuration, and `capacity` its CPUs.
        """
        url = str(url) if url else os.environ.get("CLOCHE_URL")
        given = {"pool": pool, "capacity": capacity, "cache_dir": cache_dir, "offline": offline}
        given |= {"s3_bucket": s3_bucket, "s3_region": s3_region}
        given = {name: value for name, value in given.items() if value is not None}
        if url and given:
            raise InvalidConfigError(
                f"{', '.join(given)} can only be set for a private server, and the URL is {url!r}; "
                "set it on that server instead"
            )
        if not url and (api_key or cert or ca):
            raise InvalidConfigError("api_key, cert and ca need a server; give its URL")
        self._lines = Lines()
        self._leases = Leases()
        self._remote = endpoint_for(url, api_key, cert, ca) if url else None
        self._private = PrivateServer(given)
        # At exit the server is let go instead, so that forked children can finish.
        weakref.finalize(self, self._private.close).atexit = False

    def _known_endpoint(self) -> Endpoint | None:
        return self._remote or self._private.current

    def __reduce__(self) -> NoReturn:
        raise TypeError("a client cannot be pickled; use its map, or cloche.exec in each process")

    def _has_lost_its_server(self, error: SandboxError, call: Call) -> bool:
        """True if the private server has gone or is going, and did not take the call."""
        self._lines.check_open()
        has_gone = error.code == "shutting_down" or isinstance(error.__cause__, ConnectionError)
        return (
            isinstance(error, UnreachableError)
            and has_gone
            and not (self._remote or call.has_begun)
        )

    def _at_server(self, call: Call, work: Callable[[Endpoint], T]) -> T:
        """It blocks."""
        endpoint = self._known_endpoint() or self._private.start()
        try:
            return work(endpoint)
        except SandboxError as error:
            if not self._has_lost_its_server(error, call):
                raise
        return work(self._private.start(instead_of=endpoint))

    def _open_session(
        self,
        tools: Tools,
        detached: bool,
        options: Mapping[str, Any],
        lines: Lines,
        at: Endpoint | None = None,
    ) -> Session:
        toolbox = Toolbox(tools)
        call = post("/v1/sessions", {**options, "tools": toolbox.describe()})

        def open_at(endpoint: Endpoint) -> Session:
            ask = exchange_with if detached else self._leases.take
            return Session(self, endpoint, ask(endpoint, call, lines), toolbox)

        if not detached:
            call.target, call.last_event = f"{call.target}?hold=true", "session"
        return open_at(at) if at else self._at_server(call, open_at)

    def _attach(self, session_id: str, tools: Tools, lines: Lines) -> Session:
        toolbox, call = Toolbox(tools), Call(path_of(session_id))

        def attach_at(endpoint: Endpoint) -> Session:
            description = exchange_with(endpoint, call, lines)
            toolbox.check_among(description["tools"])
            return Session(self, endpoint, description, toolbox)

        return self._at_server(call, attach_at)

    def _close(self) -> None:
        self._lines.hang_up()
        self._leases.release_all()
        self._private.close()


def is_warm(status: Mapping[str, Any], deadline: float | None) -> bool:
    if status["problem"]:
        raise error_from(status["problem"])
    if status["status"] == "ready" and all(p["ready"] >= p["size"] for p in status["pools"]):
        return True
    if deadline is not None and time.monotonic() > deadline:
        raise TimeoutError("the pool is not full yet; allow more time, or use a smaller pool")
    return False
