"""What a client and its sessions share: a server, and their connections to it."""

import weakref

from .._errors import UnreachableError
from .._protocol.call import Call, Reply
from .._protocol.endpoint import Endpoint
from .._transport.connections import Connections
from .._transport.operation import Operation, Send, offload
from .leases import Leases
from .private import PrivateServer


class ServerLink:
    def __init__(self, remote: Endpoint | None, private: PrivateServer) -> None:
        """`private` is used if there is no `remote`."""
        self._remote, self.private = remote, private
        self.connections, self.leases = Connections(), Leases()
        # Not at exit, when the server is left running so that forked children can finish.
        weakref.finalize(self, private.close).atexit = False

    def endpoint(self) -> Operation[Endpoint]:
        return self._remote or self.private.current or (yield from offload(self.private.start))

    def send(self, call: Call, via: Connections | None = None) -> Operation[tuple[Reply, Endpoint]]:
        """Returns the reply and who gave it. A private server that has gone is started again."""
        endpoint = yield from self.endpoint()
        try:
            return (yield Send(endpoint, call, via or self.connections)), endpoint
        except UnreachableError as error:
            if not self.has_lost_private_server(error, call):
                raise
        successor = yield from offload(lambda: self.private.start(instead_of=endpoint))
        return (yield Send(successor, call, via or self.connections)), successor

    def has_lost_private_server(self, error: UnreachableError, call: Call) -> bool:
        """True if that server has gone or is shutting down, and did not take the call."""
        self.connections.check_open()
        has_gone = error.code == "shutting_down" or isinstance(error.__cause__, ConnectionError)
        return has_gone and not (self._remote or call.has_begun)

    def close(self) -> None:
        self.connections.hang_up()
        self.leases.release_all()
        self.private.close()
