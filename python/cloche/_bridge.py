"""Lets a task await blocking work, which has a thread of its own and can call back to the task."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar

from ._lines import Lines

T = TypeVar("T")
Errand = tuple[Callable[[Any], object], object, futures.Future[None]]
UNWIND_SECONDS = 1


class Bridge:
    def __init__(self, parent: Lines) -> None:
        self.lines = Lines(parent)
        self._loop = asyncio.get_running_loop()
        self._errands: asyncio.Queue[Errand | None] = asyncio.Queue()
        self._abandoned: futures.Future[None] = futures.Future()

    def in_task(self, callback: Callable[[Any], object]) -> Callable[[Any], None]:
        """For the thread: has the task make the call, and waits until it has."""

        def call(argument: object) -> None:
            done: futures.Future[None] = futures.Future()
            self._post((callback, argument, done))
            futures.wait([done, self._abandoned], return_when=futures.FIRST_COMPLETED)
            self.lines.check_open()

        return call

    def with_callbacks(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: self.in_task(value) if name.startswith("on_") and callable(value) else value
            for name, value in options.items()
        }

    def _abandon(self) -> None:
        self.lines.hang_up()
        self._abandoned.set_result(None)

    def _post(self, errand: Errand | None) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._errands.put_nowait, errand)

    async def _run_errands(self) -> None:
        while errand := await self._errands.get():
            callback, argument, done = errand
            if inspect.isawaitable(outcome := callback(argument)):
                await outcome
            done.set_result(None)


def in_daemon_thread(work: Callable[[Any], T], argument: object) -> futures.Future[T]:
    """An executor would let long runs starve the program's other threads, and hold up its exit."""
    future: futures.Future[T] = futures.Future()
    future.set_running_or_notify_cancel()

    def fulfil() -> None:
        try:
            future.set_result(work(argument))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=fulfil, name="cloche", daemon=True).start()
    return future


async def in_thread(parent: Lines, work: Callable[[Bridge], T]) -> T:
    """Cancelling it hangs up the bridge's lines, which ends the work."""
    bridge = Bridge(parent)
    context = contextvars.copy_context()
    outcome = in_daemon_thread(lambda given: context.run(work, given), bridge)
    outcome.add_done_callback(lambda _: bridge._post(None))
    try:
        await bridge._run_errands()
    except (Exception, asyncio.CancelledError):
        bridge._abandon()
        deadline = time.monotonic() + UNWIND_SECONDS
        while not outcome.done() and time.monotonic() < deadline:  # It may have a draft to delete.
            await asyncio.sleep(0.002)
        raise
    except BaseException:
        bridge._abandon()
        raise
    return outcome.result()
