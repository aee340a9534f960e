"""What the two clients have in common."""

import os
import time
import weakref
from collections.abc import Mapping
from typing import Any, NoReturn

from ._endpoint import Certificate, Endpoint, File, endpoint_for
from ._errors import (
    InvalidConfigError,
    SandboxError,
    UnreachableError,
    error_from,
)
from ._private_server import PrivateServer
from ._protocol import Call
from ._sockets import Lines

POLL_SECONDS = 0.02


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
    ) -> None:
        """Uses the server at `url` or CLOCHE_URL, or else starts its own when it is first used.

        `api_key`, `cert` and `ca` are for a server with a URL; `cert` is one PEM file, or a pair
        of certificate and key. The rest are for a private server, and override the settings of
        the same names: `pool` is its warm VMs for each configuration, and `capacity` its CPUs.
        """
        url = str(url) if url else os.environ.get("CLOCHE_URL")
        given = {"pool": pool, "capacity": capacity, "cache_dir": cache_dir, "offline": offline}
        given = {name: value for name, value in given.items() if value is not None}
        if url and given:
            raise InvalidConfigError(
                f"{', '.join(given)} can only be set for a private server, and the URL is {url!r}; "
                "set it on that server instead"
            )
        if not url and (api_key or cert or ca):
            raise InvalidConfigError("api_key, cert and ca need a server; give its URL")
        self._lines = Lines()
        self._remote = endpoint_for(url, api_key, cert, ca) if url else None
        self._private = PrivateServer({f"CLOCHE_{k.upper()}": str(v) for k, v in given.items()})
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

    def _close(self) -> None:
        self._lines.hang_up()
        self._private.close()


def is_warm(status: Mapping[str, Any], deadline: float | None) -> bool:
    if status["problem"]:
        raise error_from(status["problem"])
    if status["status"] == "ready" and all(p["ready"] >= p["size"] for p in status["pools"]):
        return True
    if deadline is not None and time.monotonic() > deadline:
        raise TimeoutError("the pool is not full yet; allow more time, or use a smaller pool")
    return False
