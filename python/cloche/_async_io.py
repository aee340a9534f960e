"""One exchange under asyncio."""

import asyncio
import inspect
import socket
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar

from ._endpoint import Endpoint
from ._lines import Lines
from ._protocol import CONNECT_SECONDS, PIECE, SILENCE_SECONDS, Call, Exchange
from ._sockets import addresses_of, check_peer, new_socket

T = TypeVar("T")
Connection = tuple[socket.socket, asyncio.StreamReader, asyncio.StreamWriter]
STALE_SECONDS = 1  # The least time that a server gives a client to begin.


async def exchange_with(endpoint: Endpoint, call: Call, lines: Lines) -> dict[str, Any]:
    exchange = Exchange(endpoint, call)
    request = memoryview(b"".join(exchange.request()))
    try:
        line, reader, writer = await _open_fresh(endpoint)
    except OSError as error:
        raise exchange.unreachable(error) from error
    sending = asyncio.create_task(_send(writer, request[PIECE:]))
    try:
        with lines.hold(line):
            writer.write(request[:PIECE])
            while exchange.reply is None:
                try:
                    data = await _receive(reader, sending)
                except OSError as error:
                    raise exchange.lost(error) from error
                for callback, text in exchange.feed(data):
                    if inspect.isawaitable(outcome := callback(text)):
                        await outcome
        return exchange.reply
    finally:
        sending.cancel()
        writer.transport.abort()


async def _open_fresh(endpoint: Endpoint) -> Connection:
    """If other work held up the loop meanwhile, the server may have given up on the connection."""
    began = time.monotonic()
    try:
        connection = await _open(endpoint)
    except OSError:
        if time.monotonic() - began < STALE_SECONDS:
            raise
    else:
        if time.monotonic() - began < STALE_SECONDS:
            return connection
        connection[2].transport.abort()
    return await _open(endpoint)


async def _open(endpoint: Endpoint) -> Connection:
    line = await _connect(endpoint)
    name = endpoint.host if endpoint.tls else None
    opening = asyncio.open_connection(sock=line, ssl=endpoint.tls, server_hostname=name)
    return line, *await _within(SILENCE_SECONDS, opening)


async def _within(seconds: float, work: Awaitable[T]) -> T:
    """Before Python 3.12, wait_for can swallow a cancellation, and the code would run on."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task], timeout=seconds)
        if not task.done():
            raise TimeoutError
        return task.result()
    finally:
        task.cancel()


async def _send(writer: asyncio.StreamWriter, request: memoryview) -> None:
    """It runs beside the reading, since a server that refuses need not read all of a request."""
    with suppress(OSError):
        for start in range(0, len(request), PIECE):
            writer.write(request[start : start + PIECE])
            try:
                await _within(SILENCE_SECONDS, writer.drain())
            except TimeoutError:
                writer.transport.abort()
                return
            await asyncio.sleep(0)


async def _receive(reader: asyncio.StreamReader, sending: asyncio.Task[None]) -> bytes:
    while True:
        was_sent = sending.done()
        try:
            return await _within(SILENCE_SECONDS, reader.read(PIECE))
        except TimeoutError:
            if was_sent:
                raise
            await asyncio.sleep(0)  # The read that was cancelled must end before the next.


async def _connect(endpoint: Endpoint) -> socket.socket:
    is_unix = bool(endpoint.socket_path)
    addresses = (
        addresses_of(endpoint) if is_unix else await asyncio.to_thread(addresses_of, endpoint)
    )
    while True:
        family, address = addresses.pop(0)
        line = new_socket(family)
        try:
            line.setblocking(False)
            if is_unix:
                await _within(SILENCE_SECONDS, _connect_unix(line, address))
            else:
                await _within(
                    CONNECT_SECONDS, asyncio.get_running_loop().sock_connect(line, address)
                )
            check_peer(line, endpoint)
            return line
        except BaseException as error:
            line.close()
            if not (addresses and isinstance(error, OSError)):
                raise


async def _connect_unix(line: socket.socket, path: str) -> None:
    """asyncio would take a full backlog for a connection under way, and then report success."""
    while True:
        try:
            return line.connect(path)
        except BlockingIOError:
            await asyncio.sleep(0.02)
