"""What a forked child must not keep.

A server cancels a run when its connection closes, and the private server ends when its pipe closes.
A child's copy of either descriptor would keep it open.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Forgetful(Protocol):
    def forget_parent(self) -> None: ...


_lock = threading.RLock()
_descriptors: dict[int, int] = {}  # With their inodes: a number may have been used again.
_objects: "weakref.WeakSet[Forgetful]" = weakref.WeakSet()


@contextmanager
def no_forks() -> Iterator[None]:
    """Holds off forks between the making of a descriptor and `keep_from_children`."""
    with _lock:
        yield


def keep_from_children(descriptor: int) -> None:
    if hasattr(os, "fork"):
        _descriptors[descriptor] = os.fstat(descriptor).st_ino


def tell_in_children(listener: Forgetful) -> None:
    with _lock:
        _objects.add(listener)


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
    null = os.open(os.devnull, os.O_RDWR)
    while _descriptors:
        descriptor, inode = _descriptors.popitem()
        try:
            if os.fstat(descriptor).st_ino == inode:
                os.dup2(null, descriptor, inheritable=False)  # Its object will still close it.
        except OSError:
            continue
    os.close(null)
    for listener in list(_objects):
        listener.forget_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _lock.acquire(),
        after_in_parent=lambda: _lock.release(),
        after_in_child=_in_child,
    )
