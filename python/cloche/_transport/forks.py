"""Keeps the SDK's descriptors and locks out of forked children.

A server cancels a run when its connection closes, and the private server ends when its pipe closes.
A child's copy of either descriptor would keep it open.
"""

import os
import threading
import weakref
from contextlib import AbstractContextManager, suppress
from typing import Protocol


class Resettable(Protocol):
    def reset_after_fork(self) -> None: ...


_lock = threading.RLock()
_descriptors: dict[int, int] = {}  # Each with its inode, since a number may be reused.
_objects: "weakref.WeakSet[Resettable]" = weakref.WeakSet()


def no_forks() -> AbstractContextManager[object]:
    """Holds off forks between the making of a descriptor and `keep_from_children`."""
    return _lock


def keep_from_children(descriptor: int) -> None:
    if hasattr(os, "fork"):
        _descriptors[descriptor] = os.fstat(descriptor).st_ino


def reset_in_children(owner: Resettable) -> None:
    with _lock:
        _objects.add(owner)


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
    null = os.open(os.devnull, os.O_RDWR)
    while _descriptors:
        descriptor, inode = _descriptors.popitem()
        with suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                os.dup2(null, descriptor, inheritable=False)  # Its object will still close it.
    os.close(null)
    for owner in list(_objects):
        owner.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _lock.acquire(),
        after_in_parent=lambda: _lock.release(),
        after_in_child=_in_child,
    )
