"""A lease is the connection that opened a session, which ends when that connection closes.

So a session cannot outlive a client that crashes.
"""

import ssl

from .._protocol.call import Call, Reply
from .._protocol.endpoint import Connection
from .._protocol.exchange import PIECE


class Leases:
    def __init__(self) -> None:
        self._held: dict[str, Connection] = {}  # By session. Those of one `fork` share a lease.

    def request(self, call: Call, last_event: str) -> None:
        """Makes `call` ask for a lease, which is kept here once `last_event` has come."""
        for session_id, connection in list(self._held.items()):
            if _has_closed(connection):
                self.release(session_id)
        call.target, call.last_event, call.keep = f"{call.target}?hold=true", last_event, self._keep

    def release(self, session_id: str) -> None:
        connection = self._held.pop(session_id, None)
        if connection and connection not in list(self._held.values()):
            connection.close()

    def release_all(self) -> None:
        for session_id in list(self._held):
            self.release(session_id)

    __del__ = release_all

    def _keep(self, reply: Reply, connection: Connection) -> None:
        connection.setblocking(False)
        self._held |= {session["id"]: connection for session in reply.get("sessions", [reply])}


def _has_closed(connection: Connection) -> bool:
    """Nothing else reads a lease, which carries only heartbeats until its sessions end."""
    try:
        while connection.recv(PIECE):
            pass
    except OSError as error:
        return not isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return True
