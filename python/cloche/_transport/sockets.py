"""Finding a server, and making sockets to it."""

import os
import socket
import struct
from typing import Any

from .._protocol.endpoint import Endpoint
from . import forks

Address = tuple[socket.AddressFamily, Any]


def addresses_of(endpoint: Endpoint, flags: int = 0) -> list[Address]:
    if endpoint.socket_path:
        if not hasattr(socket, "AF_UNIX"):
            raise OSError("this system has no Unix sockets")
        return [(socket.AF_UNIX, endpoint.socket_path)]
    found = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM, flags=flags)
    return [(family, address) for family, _, _, _, address in found]


def most_connections() -> int:
    """A quarter of this process's descriptors, but no more than a server will queue."""
    descriptors = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 1024
    return max(1, min(descriptors // 4, 512))


def new_socket(family: socket.AddressFamily) -> socket.socket:
    with forks.no_forks():
        made = socket.socket(family, socket.SOCK_STREAM)
        forks.keep_from_children(made.fileno())
    if family in (socket.AF_INET, socket.AF_INET6):
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return made


def check_peer(connected: socket.socket, endpoint: Endpoint) -> None:
    """An abstract socket has no permissions, so anyone could take the name of a dead server."""
    if endpoint.owner is not None:
        credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if struct.unpack("iII", credentials)[1] != endpoint.owner:
            raise ConnectionRefusedError("another user has taken the socket's name")
