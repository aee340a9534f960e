"""A client's connections. Each request has its own, since hanging up is what cancels a run."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from . import _fork
from ._endpoint import Line
from ._errors import ConnectionLostError


class Lines:
    """Open connections that another thread can hang up."""

    def __init__(self, parent: "Lines | None" = None) -> None:
        self._parent = parent
        self.closed = threading.Event()
        self.forget_parent()
        _fork.tell_in_children(self)

    def forget_parent(self) -> None:
        self._lock = threading.RLock()  # A signal handler may close the client.
        self._open: set[Line] = set()

    def check_open(self) -> None:
        if self._parent:
            self._parent.check_open()
        if self.closed.is_set():
            raise ConnectionLostError("the client was closed, which ends its runs; make a new one")

    @contextmanager
    def hold(self, connected: Line) -> Iterator[None]:
        with self._lock:
            self.check_open()
            self._open.add(connected)
        try:
            if self._parent:
                with self._parent.hold(connected):
                    yield
            else:
                yield
        finally:
            with self._lock:
                self._open.discard(connected)

    def hang_up(self) -> None:
        with self._lock:
            self.closed.set()
            for connected in list(self._open):
                if not isinstance(connected, socket.socket):
                    connected.close()
                    continue
                with suppress(OSError):
                    # An SSLSocket's own method would take its TLS state from under the reader.
                    socket.socket.shutdown(connected, socket.SHUT_RDWR)
