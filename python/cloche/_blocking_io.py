"""One exchange on a blocking socket."""

import inspect
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from ._endpoint import Endpoint, Line
from ._errors import InvalidRequestError
from ._lines import Lines
from ._protocol import CONNECT_SECONDS, PIECE, SILENCE_SECONDS, Call, Exchange
from ._sockets import addresses_of, check_peer, new_socket


def connect(endpoint: Endpoint, patience: float) -> socket.socket:
    addresses = addresses_of(endpoint)
    while True:
        family, address = addresses.pop(0)
        line = new_socket(family)
        try:
            # With a timeout, a Unix socket whose backlog is full fails instead of waiting.
            line.settimeout(None if endpoint.socket_path else min(CONNECT_SECONDS, patience))
            line.connect(address)
            check_peer(line, endpoint)
            if endpoint.tls:
                line = endpoint.tls.wrap_socket(line, server_hostname=endpoint.host)
            line.settimeout(patience)
            return line
        except BaseException as error:
            line.close()
            if not (addresses and isinstance(error, OSError)):
                raise


def _send(line: Line, request: Iterator[bytes]) -> OSError | None:
    """A server that refuses a request need not read it all, so its reply comes before any error."""
    for data in request:
        piece = memoryview(data)
        try:
            for start in range(0, len(piece), PIECE):
                line.sendall(piece[start : start + PIECE])
        except OSError as error:
            return error
    return None


@contextmanager
def kept_open(
    endpoint: Endpoint, call: Call, lines: Lines, patience: float = SILENCE_SECONDS
) -> Iterator[tuple[dict[str, Any], Line]]:
    """The reply, and the connection that brought it."""
    exchange = Exchange(endpoint, call)
    try:
        line = endpoint.dial(call.target) if endpoint.dial else connect(endpoint, patience)
    except OSError as error:
        raise exchange.unreachable(error) from error
    with closing(line), lines.hold(line):
        unsent = _send(line, exchange.request())
        while exchange.reply is None:
            try:
                data = line.recv(PIECE)
            except OSError as error:
                raise exchange.lost(error) from error
            if unsent and not data:
                raise exchange.lost(unsent) from unsent
            for callback, item in exchange.feed(data):
                if inspect.iscoroutine(outcome := callback(item)):
                    outcome.close()
                    raise InvalidRequestError("a callback is async; use exec_async or AsyncClient")
        yield exchange.reply, line


def exchange_with(
    endpoint: Endpoint, call: Call, lines: Lines, patience: float = SILENCE_SECONDS
) -> dict[str, Any]:
    with kept_open(endpoint, call, lines, patience) as (reply, _):
        return reply
