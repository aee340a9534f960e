"""Keeps a session's output with the cell that it belongs to.

Processes are kept apart by their pipes. Threads and tasks share the interpreter's, so while earlier
cells have any, `write` asks who is calling.
"""

import _thread
import contextlib
import contextvars
import fcntl
import io
import os
import sys
from collections.abc import Callable
from typing import Any

HIGH_DESCRIPTORS = 200  # Out of the way of code that counts on having the low ones.

cell_of_task: contextvars.ContextVar[int] = contextvars.ContextVar("cloche_cell")


def move_up(descriptor: int) -> int:
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, HIGH_DESCRIPTORS)
    except OSError:
        return os.dup(descriptor)


def reopen(path: str, flags: int, descriptor: int) -> None:
    opened = os.open(path, flags)
    if opened == descriptor:
        os.set_inheritable(descriptor, True)
    else:
        os.dup2(opened, descriptor)
        os.close(opened)


def _line_buffer_c() -> Callable[[], object]:
    """So that a C library's lines keep their place among Python's. It returns C's `fflush`."""
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, 1, ctypes.c_size_t(0))
    except (ImportError, OSError):
        return lambda: None
    return lambda: libc.fflush(None)


class Output:
    def __init__(self) -> None:
        self._backgrounds = move_up(1), move_up(2)
        self._streams: list[Any] = [sys.stdout, sys.stderr]
        self._wrappers: list[object] = []
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        self._flush_c = _line_buffer_c()
        self._cell = 0
        self._old_threads: set[object] = set()
        self._is_routing = False
        os.register_at_fork(after_in_child=lambda: self._route(False))

    def begin(self, cell: int, has_loop: bool) -> None:
        self._cell = cell
        if not (has_loop or self._is_routing or _thread._count()):
            return
        threading = sys.modules.get("threading") if _thread._count() else None
        self._old_threads = set(filter(_is_on_its_own, threading.enumerate() if threading else ()))
        self._route(has_loop or bool(self._old_threads))

    def flush(self) -> bool:
        """False if the code has closed or replaced a stream."""
        streams = self._streams
        is_whole = sys.stdout is streams[0] and sys.stderr is streams[1]
        for stream in streams if is_whole else (sys.stdout, sys.stderr, *streams):
            try:
                stream.flush()
            except Exception:
                is_whole = False
        self._flush_c()
        return is_whole

    def end(self) -> None:
        """Whatever this cell did to the streams, the next one's output is seen."""
        if self.flush():
            return
        was_routing = self._is_routing
        self._route(False)
        for index, name in enumerate(("stdout", "stderr")):
            # One that wraps our buffer would close it as it goes.
            if isinstance(left := getattr(sys, name), io.TextIOWrapper):
                self._wrappers.append(left)
            try:
                self._streams[index].flush()
            except (ValueError, OSError):
                errors = self._streams[index].errors
                with contextlib.suppress(OSError):
                    self._streams[index] = open(index + 1, "w", 1, errors=errors, closefd=False)  # noqa: SIM115
            vars(sys)[name] = vars(sys)[f"__{name}__"] = self._streams[index]
        self._route(was_routing)

    def _route(self, is_needed: bool) -> None:
        if is_needed == self._is_routing:
            return
        self._is_routing = is_needed
        for background, stream in zip(self._backgrounds, self._streams, strict=True):
            if is_needed:
                vars(stream)["write"] = self._router(stream, background)
            else:
                vars(stream).pop("write", None)

    def _router(self, stream: Any, background: int) -> Callable[[str], int]:
        def write(text: str) -> int:
            if not self._is_from_the_past():
                return int(type(stream).write(stream, text))
            os.write(background, str.encode(text, errors="backslashreplace"))
            return len(text)

        return write

    def _is_from_the_past(self) -> bool:
        if self._old_threads and sys.modules["threading"].current_thread() in self._old_threads:
            return True
        return cell_of_task.get(self._cell) != self._cell


def _is_on_its_own(thread: Any) -> bool:
    """A pool's threads do whatever the present cell gives them."""
    module = getattr(getattr(thread, "_target", None), "__module__", None)
    is_main = thread is sys.modules["threading"].main_thread()
    return not is_main and module not in ("concurrent.futures.thread", "multiprocessing.pool")
