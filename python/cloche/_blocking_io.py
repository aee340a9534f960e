"""One exchange on a blocking socket."""

import inspect
import socket
from contextlib import suppress
from typing import Any

from ._endpoint import Endpoint
from ._errors import InvalidRequestError
from ._protocol import CONNECT_SECONDS, PIECE, SILENCE_SECONDS, Call, Exchange
from ._sockets import Lines, addresses_of, check_peer, new_socket


def _connect(endpoint: Endpoint, seconds: float) -> socket.socket:
    addresses = addresses_of(endpoint)
    while True:
        family, address = addresses.pop(0)
        line = new_socket(family)
        try:
            # With a timeout, a Unix socket whose backlog is full fails instead of waiting.
            line.settimeout(None if endpoint.socket_path else seconds)
            line.connect(address)
            check_peer(line, endpoint)
            return (
                endpoint.tls.wrap_socket(line, server_hostname=endpoint.host)
                if endpoint.tls
                else line
            )
        except BaseException as error:
            line.close()
            if not (addresses and isinstance(error, OSError)):
                raise


def exchange_with(
    endpoint: Endpoint, call: Call, lines: Lines, patience: float = SILENCE_SECONDS
) -> dict[str, Any]:
    exchange = Exchange(endpoint, call)
    request = memoryview(exchange.request())
    try:
        line = _connect(endpoint, min(CONNECT_SECONDS, patience))
    except OSError as error:
        raise exchange.unreachable(error) from error
    with line, lines.hold(line):
        line.settimeout(patience)
        # A server that refuses a request need not read all of it. Its reply tells why.
        with suppress(OSError):
            for start in range(0, len(request), PIECE):
                line.sendall(request[start : start + PIECE])
        while exchange.reply is None:
            try:
                data = line.recv(PIECE)
            except OSError as error:
                raise exchange.lost(error) from error
            for callback, text in exchange.feed(data):
                if inspect.iscoroutine(outcome := callback(text)):
                    outcome.close()
                    raise InvalidRequestError("a callback is async; use exec_async or AsyncClient")
    return exchange.reply
