"""A client's connections. Each request has its own, since hanging up is what cancels a run."""

import socket
import threading
from contextlib import suppress

from .._errors import ConnectionLostError
from .._protocol.endpoint import Connection
from . import forks


class Connections:
    """Open connections that another thread can hang up. A `parent` can hang them up too."""

    def __init__(self, parent: "Connections | None" = None) -> None:
        self._parent = parent
        self.closed = threading.Event()
        self.reset_after_fork()
        forks.reset_in_children(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.RLock()  # A signal handler may close the client.
        self._open: set[Connection] = set()

    def check_open(self) -> None:
        if self._parent:
            self._parent.check_open()
        if self.closed.is_set():
            raise ConnectionLostError("the client was closed, which ends its runs; make a new one")

    def add(self, connection: Connection) -> None:
        with self._lock:
            self.check_open()
            self._open.add(connection)
        if self._parent:
            self._parent.add(connection)

    def discard(self, connection: Connection) -> None:
        with self._lock:
            self._open.discard(connection)
        if self._parent:
            self._parent.discard(connection)

    def hang_up(self) -> None:
        with self._lock:
            self.closed.set()
            for connection in list(self._open):
                if not isinstance(connection, socket.socket):
                    connection.close()
                    continue
                with suppress(OSError):
                    # SSLSocket.shutdown would drop the TLS state that the reader is using.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
