"""Many jobs side by side, with their outcomes in order.

A job is encoded as it is taken, since a generator may go on to change or delete what it refers to.
If the iterable raises, the outcomes of the earlier jobs come first.
"""

import asyncio
import contextvars
import functools
import os
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from concurrent import futures
from typing import Any

from .._api.judgement import Judgement
from .._api.options import Job
from .._api.request import fields_of
from .._api.result import ExecResult
from .._errors import BusyError, InvalidRequestError, SandboxError
from .._protocol.call import Call, job_call
from .._server.link import ServerLink
from .._transport import aio, blocking
from .._transport.connections import Connections
from .._transport.operation import Operation, Sleep, encode
from . import operations

Outcome = ExecResult | Judgement | SandboxError
Jobs = Iterable[Job] | AsyncIterable[Job]
Perform = Callable[[Operation[Any]], Any]
Run = Callable[[Call, Connections], Operation[ExecResult | Judgement]]

RETRY_SECONDS = 600
RESIZE_SECONDS = 1  # How often the concurrency is read again, since a cluster may grow.
LOOKAHEAD = 8  # Up to LOOKAHEAD * concurrency outcomes may wait behind one slow job.


def check_arguments(jobs: object, concurrency: object) -> None:
    if isinstance(jobs, str | bytes | Mapping):
        raise InvalidRequestError("map takes many jobs; put this one in a list, or use exec")
    if concurrency is not None and not (isinstance(concurrency, int) and concurrency >= 1):
        raise InvalidRequestError(f"concurrency is {concurrency!r}; give a whole number from 1 up")


def concurrency_for(status: Mapping[str, Any]) -> int:
    """Enough that a job is waiting whenever a CPU comes free."""
    return min(2 * int(status["capacity"]["cpus"]), 256)


def _encode(job: Job, shared: Mapping[str, Any]) -> Operation[Call | SandboxError]:
    try:
        return (yield from encode(job_call, fields_of(job, shared)))
    except SandboxError as error:
        return error


def _attempt(run: Run, call: Call | SandboxError, via: Connections) -> Operation[Outcome]:
    """Sends the job again for as long as the server is busy."""
    deadline = time.monotonic() + RETRY_SECONDS
    while isinstance(call, Call):
        try:
            return (yield from run(call, via))
        except SandboxError as error:
            if not isinstance(error, BusyError) or call.has_begun or time.monotonic() > deadline:
                return error
            pause = error.retry_after or 1
        yield Sleep(pause)
    return call


def in_threads(
    run: Run,
    parent: Connections,
    jobs: Iterable[Job],
    concurrency: Callable[[], int],
    shared: Mapping[str, Any],
) -> Generator[Outcome, None, None]:
    """The iterable is read on the caller's thread, as a database cursor may require."""
    connections = Connections(parent)
    source, has_more, failure, process = iter(jobs), True, None, os.getpid()
    window: deque[futures.Future[Outcome]] = deque()
    running: list[futures.Future[Outcome]] = []
    try:
        while has_more or window:
            connections.check_open()
            if os.getpid() != process:
                raise SandboxError("this map belongs to the parent process; start a new one")
            running = [future for future in running if not future.done()]
            most = concurrency()
            if window and window[0].done():
                yield window.popleft().result()
            elif has_more and len(running) < most and len(window) < LOOKAHEAD * most:
                try:
                    call = blocking.perform(_encode(next(source), shared))
                except Exception as error:
                    has_more, failure = False, None if isinstance(error, StopIteration) else error
                else:
                    attempt = _attempt(run, call, connections)
                    in_context = contextvars.copy_context().run  # It has the caller's trace.
                    window.append(blocking.in_daemon_thread(in_context, blocking.perform, attempt))
                    running.append(window[-1])
            else:
                futures.wait(running, RESIZE_SECONDS, return_when=futures.FIRST_COMPLETED)
    finally:
        connections.hang_up()
    if failure:
        raise failure


async def in_tasks(
    link: ServerLink, do: Perform, jobs: Jobs, concurrency: int | None, shared: Mapping[str, Any]
) -> AsyncGenerator[Outcome, None]:
    """`do` performs a job. Outcomes do not wait for the next job, which may depend on them."""

    async def feed() -> None:
        try:
            await turns.acquire()
            async for job in _each(jobs):
                attempt = _attempt(run, await do(_encode(job, shared)), link.connections)
                window.put_nowait(started := asyncio.create_task(do(attempt)))
                started.add_done_callback(lambda _: turns.release())
                await room.acquire()
                await turns.acquire()
        finally:
            window.put_nowait(None)

    usual = concurrency_for(await aio.perform(operations.status(link)))
    run, concurrency = functools.partial(operations.run_job, link), concurrency or usual
    turns, room = asyncio.Semaphore(concurrency), asyncio.Semaphore(LOOKAHEAD * concurrency - 1)
    window: asyncio.Queue[asyncio.Task[Outcome] | None] = asyncio.Queue()
    feeder = asyncio.create_task(feed())
    try:
        while task := await window.get():
            outcome = await task
            link.connections.check_open()
            yield outcome
            room.release()
        await feeder
    finally:
        rest = [feeder, *filter(None, (window.get_nowait() for _ in range(window.qsize())))]
        for unwanted in rest:
            unwanted.cancel()
        await asyncio.gather(*rest, return_exceptions=True)


async def _each(jobs: Jobs) -> AsyncGenerator[Job, None]:
    if isinstance(jobs, AsyncIterable):
        async for job in jobs:
            yield job
    else:
        for job in jobs:
            yield job
