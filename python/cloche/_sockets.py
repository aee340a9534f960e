"""A client's connections. Each request has its own, since hanging up is what cancels a run."""

import os
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import _fork
from ._endpoint import Endpoint, Line
from ._errors import ConnectionLostError

Address = tuple[socket.AddressFamily, Any]


def addresses_of(endpoint: Endpoint) -> list[Address]:
    if endpoint.socket_path:
        if not hasattr(socket, "AF_UNIX"):
            raise OSError("this system has no Unix sockets")
        return [(socket.AF_UNIX, endpoint.socket_path)]
    found = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
    return [(family, address) for family, _, _, _, address in found]


def most_connections() -> int:
    """A quarter of the descriptors that this process may have, and what a server will queue."""
    descriptors = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 1024
    return max(1, min(descriptors // 4, 512))


def new_socket(family: socket.AddressFamily) -> socket.socket:
    with _fork.no_forks():
        made = socket.socket(family, socket.SOCK_STREAM)
        _fork.keep_from_children(made.fileno())
    if family in (socket.AF_INET, socket.AF_INET6):
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return made


def check_peer(connected: socket.socket, endpoint: Endpoint) -> None:
    """An abstract socket has no permissions, so anyone could take the name of a dead server."""
    if endpoint.owner is not None:
        credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if struct.unpack("iII", credentials)[1] != endpoint.owner:
            raise ConnectionRefusedError("another user has taken the socket's name")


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
