"""A connection under asyncio.

asyncio's own streams belong to one loop, and a session's lease may outlive the loop that opened it.
So this drives a plain socket, and does TLS in memory.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from .._protocol.endpoint import Endpoint
from .._protocol.exchange import CONNECT_SECONDS, PIECE, SILENCE_SECONDS
from .operation import T
from .sockets import addresses_of, check_peer, new_socket

STALE_SECONDS = 1  # The least time that a server gives a client to begin its request.


class Stream:
    def __init__(self, family: socket.AddressFamily) -> None:
        self._loop = asyncio.get_running_loop()
        self.socket = new_socket(family)
        self.socket.setblocking(False)
        self._tls: ssl.SSLObject | None = None
        self._read_early = b""  # What came while a write was waiting.

    async def open(self, endpoint: Endpoint, address: Any) -> None:
        if endpoint.socket_path:
            await _within(SILENCE_SECONDS, self._connect_unix(address))
        else:
            await _within(CONNECT_SECONDS, self._loop.sock_connect(self.socket, address))
        check_peer(self.socket, endpoint)
        if endpoint.tls:
            self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
            self._tls = endpoint.tls.wrap_bio(self._incoming, self._outgoing, False, endpoint.host)
            await self._complete(self._tls.do_handshake)

    async def send(self, data: memoryview) -> None:
        if not self._tls:
            return await self._write(data)
        while data:
            data = data[self._tls.write(data) :]
        await self._write(self._outgoing.read())

    async def receive(self) -> bytes:
        if not (tls := self._tls):
            return await self._read()
        with suppress(ssl.SSLEOFError, ssl.SSLZeroReturnError):
            return await self._complete(lambda: tls.read(PIECE))
        return b""

    def close(self) -> None:
        # A cancelled wait leaves the loop later, when the descriptor may be another socket's.
        with suppress(NotImplementedError):  # Windows' loop watches no descriptors.
            self._loop.remove_reader(self.socket.fileno())
            self._loop.remove_writer(self.socket.fileno())
        self.socket.close()

    async def _connect_unix(self, path: str) -> None:
        """asyncio would take a full backlog for a connection under way, and then report success."""
        while True:
            with suppress(BlockingIOError):
                return self.socket.connect(path)
            await asyncio.sleep(0.02)

    async def _complete(self, tls_step: Callable[[], T]) -> T:
        while True:
            with suppress(ssl.SSLWantReadError):
                return tls_step()
            await self._write(self._outgoing.read())
            data = await self._read()
            self._incoming.write(data) if data else self._incoming.write_eof()

    async def _write(self, data: bytes | memoryview) -> None:
        """It starts without yielding to the loop, in which a new connection could go stale."""
        with suppress(BlockingIOError):
            data = data and data[self.socket.send(data) :]
        if not data:
            return
        sending = asyncio.ensure_future(self._loop.sock_sendall(self.socket, data))
        try:
            while not (await asyncio.wait([sending], timeout=SILENCE_SECONDS))[0]:
                # A server that is only busy has sent heartbeats.
                if not (heard := await self._read_socket()):
                    raise ConnectionResetError
                self._read_early += heard
            sending.result()
        finally:
            sending.cancel()

    async def _read(self) -> bytes:
        early, self._read_early = self._read_early, b""
        return early or await self._read_socket()

    async def _read_socket(self) -> bytes:
        return await _within(SILENCE_SECONDS, self._loop.sock_recv(self.socket, PIECE))


async def connect(endpoint: Endpoint) -> Stream:
    """Tries again if the loop was held up meanwhile, since the server may then have hung up."""
    deadline = time.monotonic() + STALE_SECONDS
    try:
        stream = await _connect(endpoint)
        if time.monotonic() < deadline:
            return stream
        stream.close()
    except OSError:
        if time.monotonic() < deadline:
            raise
    return await _connect(endpoint)


async def _connect(endpoint: Endpoint) -> Stream:
    try:
        addresses = addresses_of(endpoint, socket.AI_NUMERICHOST)
    except socket.gaierror:  # The host is a name, and looking it up blocks.
        addresses = await asyncio.to_thread(addresses_of, endpoint)
    while True:
        family, address = addresses.pop(0)
        stream = Stream(family)
        try:
            await stream.open(endpoint, address)
            return stream
        except BaseException as error:
            stream.close()
            if not (addresses and isinstance(error, OSError)):
                raise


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
