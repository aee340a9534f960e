"""Performs operations on blocking sockets, and runs blocking work in threads."""

import inspect
import socket
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

from .._errors import InvalidRequestError, SandboxError
from .._protocol.call import Call, Reply
from .._protocol.endpoint import Connection, Endpoint
from .._protocol.exchange import CONNECT_SECONDS, PIECE, SILENCE_SECONDS, Exchange
from .connections import Connections
from .operation import Operation, Send, Sleep, Step, T
from .sockets import addresses_of, check_peer, new_socket
from .tracing import traced


def perform(operation: Operation[T]) -> T:
    resume: Callable[[Any], Step] = operation.send
    outcome: Any = None
    try:
        while True:
            try:
                step = resume(outcome)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            try:
                resume, outcome = operation.send, _do(step)
            except SandboxError as error:
                resume, outcome = operation.throw, error
    finally:
        outcome = None  # An error's traceback refers to this frame, which would make a cycle.
        operation.close()


def _do(step: Step) -> object:
    if isinstance(step, Sleep):
        time.sleep(step.seconds)
        return None
    if not isinstance(step, Send):
        return step.work()
    with traced(step) as reply:
        reply |= send(*step)
    return reply


def send(
    endpoint: Endpoint, call: Call, connections: Connections, timeout: float = SILENCE_SECONDS
) -> Reply:
    exchange = Exchange(endpoint, call)
    try:
        connection = endpoint.dial(bool(call.keep)) if endpoint.dial else connect(endpoint, timeout)
    except OSError as error:
        raise exchange.unreachable(error) from error
    try:
        connections.add(connection)
        _write(connection, exchange)
        while exchange.reply is None:
            _read(connection, exchange)
        if call.keep:
            call.keep(exchange.reply, connection)
        return exchange.reply
    finally:
        connections.discard(connection)
        if not (call.keep and exchange.reply):
            connection.close()


def _write(connection: Connection, exchange: Exchange) -> None:
    for piece in exchange.request():
        left = piece
        while left:
            try:
                left = left[connection.send(left) :]
            except TimeoutError:
                _read(connection, exchange)  # A server that is only busy has sent heartbeats.
            except OSError as error:
                exchange.write_error = error
            if exchange.write_error or exchange.reply is not None:
                return


def _read(connection: Connection, exchange: Exchange) -> None:
    try:
        data = connection.recv(PIECE)
    except OSError as error:
        raise exchange.lost(error) from error
    for callback, item in exchange.feed(data):
        if inspect.iscoroutine(outcome := callback(item)):
            outcome.close()
            raise InvalidRequestError("a callback is async; use exec_async or AsyncClient")


def connect(endpoint: Endpoint, timeout: float) -> socket.socket:
    addresses = addresses_of(endpoint)
    while True:
        family, address = addresses.pop(0)
        connection = new_socket(family)
        try:
            # With a timeout, a Unix socket whose backlog is full fails instead of waiting.
            connection.settimeout(None if endpoint.socket_path else min(CONNECT_SECONDS, timeout))
            connection.connect(address)
            check_peer(connection, endpoint)
            if endpoint.tls:
                connection = endpoint.tls.wrap_socket(connection, server_hostname=endpoint.host)
            connection.settimeout(timeout)
            return connection
        except BaseException as error:
            connection.close()
            if not (addresses and isinstance(error, OSError)):
                raise


def in_daemon_thread(work: Callable[..., T], *arguments: object) -> futures.Future[T]:
    """In an executor, long work would starve the program's other tasks and hold up its exit."""
    future: futures.Future[T] = futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="cloche", daemon=True).start()
    return future
