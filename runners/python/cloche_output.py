"""Keeps a session's output with the cell that it belongs to.

Processes are kept apart by their pipes. Threads and tasks share the interpreter's, so while earlier
cells have any, `write` asks who is calling.
"""

import contextvars
import os
import sys
from _thread import _count as count_threads
from collections.abc import Callable
from contextlib import suppress
from fcntl import F_DUPFD_CLOEXEC, fcntl
from functools import partial
from io import TextIOWrapper
from os import close, dup2, set_inheritable
from os import open as open_file
from os import write as write_file
from typing import Any

HIGH_DESCRIPTORS = 200  # Out of the way of code that counts on having the low ones.

cell_of_task: contextvars.ContextVar[int] = contextvars.ContextVar("cloche_cell")


def move_up(descriptor: int) -> int:
    try:
        return fcntl(descriptor, F_DUPFD_CLOEXEC, HIGH_DESCRIPTORS)
    except OSError:
        return os.dup(descriptor)


def reopen(path: str, flags: int, descriptor: int) -> None:
    opened = open_file(path, flags)
    if opened == descriptor:
        set_inheritable(descriptor, True)
    else:
        dup2(opened, descriptor)
        close(opened)


def _line_buffer_c() -> Callable[[], object]:
    """Line-buffers C's stdout, to keep its lines in order with Python's. Returns its `fflush`."""
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, 1, ctypes.c_size_t(0))
    except (ImportError, OSError):
        return lambda: None
    return partial(libc.fflush, None)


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
        if not (has_loop or self._is_routing or count_threads()):
            return
        threading = sys.modules.get("threading") if count_threads() else None
        self._old_threads = set(
            filter(_is_background_thread, threading.enumerate() if threading else ())
        )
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
        """Restores any stream that this cell closed or replaced, for the next cell."""
        if self.flush():
            return
        was_routing = self._is_routing
        self._route(False)
        for index, name in enumerate(("stdout", "stderr")):
            # Keep a replacement alive: if it wraps our buffer, its finalizer would close that.
            if isinstance(left := getattr(sys, name), TextIOWrapper):
                self._wrappers.append(left)
            try:
                self._streams[index].flush()
            except (ValueError, OSError):
                errors = self._streams[index].errors
                with suppress(OSError):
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
            if not self._is_from_earlier_cell():
                return int(type(stream).write(stream, text))
            write_file(background, str.encode(text, errors="backslashreplace"))
            return len(text)

        return write

    def _is_from_earlier_cell(self) -> bool:
        if self._old_threads and sys.modules["threading"].current_thread() in self._old_threads:
            return True
        return cell_of_task.get(self._cell) != self._cell


def _is_background_thread(thread: Any) -> bool:
    """A pool's threads and that of `%%bash` do not count: they do the current cell's work."""
    target = getattr(thread, "_target", None)
    if (ipython := sys.modules.get("cloche_ipython")) and ipython.shell.runs_scripts(target):
        return False
    module = getattr(target, "__module__", None)
    is_main = thread is sys.modules["threading"].main_thread()
    return not is_main and module not in ("concurrent.futures.thread", "multiprocessing.pool")
