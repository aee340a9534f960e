"""Makes the CPU clocks of a pre-started interpreter count from the start of its program.

The kernel cannot reset them, so the functions that read them subtract the time used before.
"""

import os
import time
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PROCESS, THREAD = time.CLOCK_PROCESS_CPUTIME_ID, time.CLOCK_THREAD_CPUTIME_ID
MAIN_THREAD = get_ident()
read_clock, read_times = time.clock_gettime_ns, os.times

spent_ns: "dict[int, int]" = {}
spent_times = [0.0, 0.0]  # User and system.


class Rebased:
    """Replaces a built-in function. Like one, it does not become a method when put in a class."""

    def __init__(self, module: object, name: str, rebase: "Callable[..., Any]") -> None:
        self.__wrapped__ = original = getattr(module, name)
        self._rebase = rebase
        self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__ = vars(module)["__name__"], original.__doc__
        setattr(module, name, self)

    def __call__(self, *args: int) -> "Any":
        return self._rebase(self.__wrapped__(*args), *args)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> str:
        return self.__name__


def spent(clock: int) -> int:
    return 0 if clock == THREAD and get_ident() != MAIN_THREAD else spent_ns.get(clock, 0)


def without_spent(record: "Any") -> "Any":
    """For a record whose first two fields are user and system time."""
    times = [max(now - before, 0.0) for now, before in zip(record, spent_times, strict=False)]
    return type(record)((*times, *record[2:]))


def install() -> None:
    Rebased(time, "clock_gettime", lambda now, clock: now - spent(clock) / 1e9)
    Rebased(time, "clock_gettime_ns", lambda now, clock: now - spent(clock))
    Rebased(time, "process_time", lambda now: now - spent(PROCESS) / 1e9)
    Rebased(time, "process_time_ns", lambda now: now - spent(PROCESS))
    Rebased(time, "thread_time", lambda now: now - spent(THREAD) / 1e9)
    Rebased(time, "thread_time_ns", lambda now: now - spent(THREAD))
    Rebased(os, "times", without_spent)
    os.register_at_fork(after_in_child=forget)


def adapt(resource: "Any") -> None:
    def rebase(usage: object, who: int) -> object:
        is_main = who == resource.RUSAGE_THREAD and get_ident() == MAIN_THREAD
        return without_spent(usage) if who == resource.RUSAGE_SELF or is_main else usage

    Rebased(resource, "getrusage", rebase)


def restart() -> None:
    spent_ns.update({clock: read_clock(clock) for clock in (PROCESS, THREAD)})
    spent_times[:] = read_times()[:2]


def forget() -> None:
    """A child's clocks start from zero."""
    spent_ns.clear()
    spent_times[:] = 0.0, 0.0
