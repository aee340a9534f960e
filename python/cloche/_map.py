"""Many jobs side by side, with their outcomes in order.

A job is encoded as it is taken, since a generator may go on to change or delete what it refers to.
If the iterable raises, the outcomes of the earlier jobs come first.
"""

import asyncio
import functools
import os
import time
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Mapping,
)
from concurrent import futures
from typing import Any

from ._bridge import in_daemon_thread
from ._errors import BusyError, InvalidRequestError, SandboxError
from ._lines import Lines
from ._options import Job
from ._protocol import Call, run_call
from ._request import fields_of
from ._result import ExecResult

Outcome = ExecResult | SandboxError
Jobs = Iterable[Job] | AsyncIterable[Job]

LONGEST_RETRIES = 600
RETHINK_SECONDS = 1  # A cluster may have grown meanwhile.
LOOKAHEAD = 8  # So many times `concurrency` outcomes may wait behind one slow job.


def check_arguments(jobs: object, concurrency: object) -> None:
    if isinstance(jobs, str | bytes | Mapping):
        raise InvalidRequestError("map takes many jobs; put this one in a list, or use exec")
    if concurrency is not None and not (isinstance(concurrency, int) and concurrency >= 1):
        raise InvalidRequestError(f"concurrency is {concurrency!r}; give a whole number from 1 up")


def concurrency_for(status: Mapping[str, Any]) -> int:
    """Enough that a job is waiting whenever a CPU comes free."""
    return min(2 * int(status["capacity"]["cpus"]), 256)


def _encode(job: Job, shared: Mapping[str, Any]) -> Call | SandboxError:
    try:
        return run_call(fields_of(job, shared))
    except SandboxError as error:
        return error


def _pause_after(error: SandboxError, call: Call, began: float) -> float | None:
    """How long to wait before sending a job again; None if it must not be."""
    is_busy = isinstance(error, BusyError) and not call.has_begun
    return (
        error.retry_after or 1 if is_busy and time.monotonic() - began < LONGEST_RETRIES else None
    )


def in_threads(
    run: Callable[[Call, Lines], ExecResult],
    lines: Lines,
    jobs: Iterable[Job],
    concurrency: Callable[[], int],
    shared: Mapping[str, Any],
) -> Generator[Outcome, None, None]:
    """The iterable is read on the caller's thread, which a database cursor may insist on."""

    def attempt(call: Call | SandboxError) -> Outcome:
        began = time.monotonic()
        while isinstance(call, Call):
            try:
                return run(call, lines)
            except SandboxError as error:
                pause = _pause_after(error, call, began)
                if pause is None or lines.closed.wait(pause):
                    return error
        return call

    source, has_more, failure, process = iter(jobs), True, None, os.getpid()
    window: deque[futures.Future[Outcome]] = deque()
    running: list[futures.Future[Outcome]] = []
    try:
        while has_more or window:
            lines.check_open()
            if os.getpid() != process:
                raise SandboxError("this map belongs to the parent process; start a new one")
            running = [future for future in running if not future.done()]
            most = concurrency()
            if window and window[0].done():
                yield window.popleft().result()
            elif has_more and len(running) < most and len(window) < LOOKAHEAD * most:
                try:
                    call = _encode(next(source), shared)
                except Exception as error:
                    has_more, failure = False, None if isinstance(error, StopIteration) else error
                else:
                    window.append(in_daemon_thread(attempt, call))
                    running.append(window[-1])
            else:
                futures.wait(running, RETHINK_SECONDS, return_when=futures.FIRST_COMPLETED)
    finally:
        lines.hang_up()
    if failure:
        raise failure


async def in_tasks(
    run: Callable[[Call], Awaitable[ExecResult]],
    lines: Lines,
    jobs: Jobs,
    concurrency: int,
    shared: Mapping[str, Any],
) -> AsyncGenerator[Outcome, None]:
    """Outcomes do not wait for the next job, which may itself be waiting for one of them."""

    async def attempt(call: Call | SandboxError) -> Outcome:
        began = time.monotonic()
        try:
            while isinstance(call, Call):
                try:
                    return await run(call)
                except SandboxError as error:
                    if (pause := _pause_after(error, call, began)) is None:
                        return error
                await asyncio.sleep(pause)
            return call
        finally:
            turns.release()

    async def feed() -> None:
        try:
            await turns.acquire()
            async for job in _each(jobs):
                reads_files = shared.get("files") or (isinstance(job, Mapping) and job.get("files"))
                encode = functools.partial(_encode, job, shared)
                call = await asyncio.to_thread(encode) if reads_files else encode()
                window.put_nowait(asyncio.create_task(attempt(call)))
                await room.acquire()
                await turns.acquire()
        finally:
            window.put_nowait(None)

    turns, room = asyncio.Semaphore(concurrency), asyncio.Semaphore(LOOKAHEAD * concurrency - 1)
    window: asyncio.Queue[asyncio.Task[Outcome] | None] = asyncio.Queue()
    feeder = asyncio.create_task(feed())
    try:
        while task := await window.get():
            outcome = await task
            lines.check_open()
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
