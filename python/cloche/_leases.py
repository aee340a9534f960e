"""A session lasts only as long as the connection that opened it, so it cannot outlive a crash."""

import ssl
from contextlib import ExitStack
from typing import Any

from ._blocking_io import kept_open
from ._endpoint import Endpoint, Line
from ._lines import Lines
from ._protocol import PIECE, Call


class Leases:
    def __init__(self) -> None:
        self._held: dict[str, tuple[Line, ExitStack]] = {}  # Forks share a connection.

    def take(self, endpoint: Endpoint, call: Call, lines: Lines) -> dict[str, Any]:
        for session_id, (line, _) in list(self._held.items()):
            if _has_closed(line):
                self.release(session_id)
        with ExitStack() as stack:
            reply, line = stack.enter_context(kept_open(endpoint, call, lines))
            line.setblocking(False)
            ids = [session["id"] for session in reply.get("sessions", [reply])]
            self._held |= dict.fromkeys(ids, (line, stack.pop_all()))
        return reply

    def release(self, session_id: str) -> None:
        lease = self._held.pop(session_id, None)
        if lease and lease not in list(self._held.values()):
            lease[1].close()

    def release_all(self) -> None:
        for session_id in list(self._held):
            self.release(session_id)


def _has_closed(line: Line) -> bool:
    """Nothing else reads the connection, which carries only heartbeats until the session ends."""
    try:
        while line.recv(PIECE):
            pass
    except (BlockingIOError, ssl.SSLWantReadError):
        return False
    except OSError:
        return True
    return True
