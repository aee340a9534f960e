"""Performs operations under asyncio. Only an Offload and local files use the loop's executor."""

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from .._errors import SandboxError
from .._protocol.call import Call, Reply
from .._protocol.endpoint import Endpoint
from .._protocol.exchange import PIECE, Exchange
from .aio_stream import Stream, connect
from .connections import Connections
from .operation import Offload, Operation, Send, Step, T
from .tracing import traced


async def perform(operation: Operation[T], slots: asyncio.Semaphore | None = None) -> T:
    """Each Send holds one of the `slots`, if any are given."""
    resume: Callable[[Any], Step] = operation.send
    outcome: Any = None
    try:
        while True:
            try:
                step = resume(outcome)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            try:
                resume, outcome = operation.send, await _do(step, slots)
            except SandboxError as error:
                resume, outcome = operation.throw, error
    finally:
        outcome = None  # An error's traceback refers to this frame, which would make a cycle.
        operation.close()


async def _do(step: Step, slots: asyncio.Semaphore | None) -> object:
    if isinstance(step, Send):
        async with slots or nullcontext():
            with traced(step) as reply:
                reply |= await _send(*step)
        return reply
    if isinstance(step, Offload):
        return await (_write_files if step.writes_files else asyncio.to_thread)(step.work)
    await asyncio.sleep(step.seconds)
    return None


async def _send(endpoint: Endpoint, call: Call, connections: Connections) -> Reply:
    exchange = Exchange(endpoint, call)
    try:
        stream = await connect(endpoint)
    except OSError as error:
        raise exchange.unreachable(error) from error
    try:
        connections.add(stream.socket)
        await _write(stream, exchange, not isinstance(call.body, bytes))
        while exchange.reply is None:
            try:
                data = await stream.receive()
            except OSError as error:
                raise exchange.lost(error) from error
            for callback, item in exchange.feed(data):
                if call.writes_files:
                    await _write_files(functools.partial(callback, item))
                elif inspect.isawaitable(outcome := callback(item)):
                    await outcome
        if call.keep:
            call.keep(exchange.reply, stream.socket)
        return exchange.reply
    finally:
        connections.discard(stream.socket)
        if not (call.keep and exchange.reply):
            stream.close()


async def _write(stream: Stream, exchange: Exchange, reads_files: bool) -> None:
    request = exchange.request()
    piece: memoryview | None = next(request)
    while piece is not None:
        try:
            await stream.send(piece)
        except OSError as error:
            exchange.write_error = error
            return
        if len(piece) == PIECE:  # A large request must not hold up the loop.
            await asyncio.sleep(0)
        piece = await asyncio.to_thread(next, request, None) if reads_files else next(request, None)


async def _write_files(work: Callable[[], object]) -> object:
    """Once this has ended, even by cancellation, `work` is not running and will not start."""
    lock, is_wanted = threading.Lock(), True

    def if_wanted() -> object:
        with lock:
            return work() if is_wanted else None

    try:
        return await asyncio.to_thread(if_wanted)
    finally:
        with lock:  # It waits only after a cancellation, and for one short write.
            is_wanted = False
