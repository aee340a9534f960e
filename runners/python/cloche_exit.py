"""Skips Python's shutdown when nothing could tell the difference.

Under emulation, taking the interpreter apart costs several times more than a short program. It
matters only if it would run someone's code: a finalizer, a weak reference's callback, or the exit
handler of a native library. So this looks at every object that the program made, and if any of
them might, the shutdown goes ahead as usual.
"""

import _thread
import _weakref
import gc
import sys
from _signal import SIGSTOP  # type: ignore[import-not-found]
from os import _exit, closerange, getpid, kill, truncate

SCRIPT_NAMES = {"__file__", "__cached__"}
MOST_OBJECTS = 10_000  # Listing more would take memory that the program may not have left.
MODULE = type(sys)
BUILT_IN: type = type(len)
WEAK = (_weakref.ReferenceType, _weakref.ProxyType, _weakref.CallableProxyType)
PLAIN = {dict, list, tuple, set, frozenset, type, BUILT_IN, type(lambda: 0), type([].append)}
# Native modules that do nothing at exit, and whose objects hold nothing but memory.
INERT = frozenset(
    """_ast _bisect _blake2 _collections _contextvars _datetime _decimal _functools _hashlib _heapq
    _json _md5 _opcode _operator _random _sha1 _sha2 _sre _statistics _string _struct _tokenize
    _typing array binascii cmath errno itertools math unicodedata""".split()  # noqa: SIM905
)


class Mark:
    """Stays among the collector's young objects for as long as all newer ones do.

    It refers to nothing of the program's, which would change the order of a real shutdown.
    """

    def __init__(self) -> None:
        main = vars(sys.modules["__main__"])
        self.main = id(main)
        self.names = main.keys() - SCRIPT_NAMES


def prepare() -> Mark:
    """Everything that exists now is the interpreter's own. The caller must keep the mark."""
    gc.collect()
    return Mark()


def attempt(mark: Mark) -> None:
    """For the last exit handler. It returns if the shutdown is needed."""
    try:
        if not (has_run_to_its_end(mark) and is_undisturbed() and all_is_inert()):
            return
        sys.stdout.flush()
        sys.stderr.flush()
        truncate("/run/cloche/finished", 1)
    except Exception:  # The shutdown will meet the same trouble, and report it.
        return
    try:
        closerange(0, 2**31 - 1)
        kill(getpid(), SIGSTOP)
    finally:
        _exit(0)


def has_run_to_its_end(mark: Mark) -> bool:
    """Python then removes two of the script's globals, and no others. At sys.exit() it does not."""
    main = vars(sys.modules["__main__"])
    return (
        id(main) == mark.main and main.keys() >= mark.names and main.keys().isdisjoint(SCRIPT_NAMES)
    )


def is_undisturbed() -> bool:
    hooks = sys.stdout, sys.stderr, sys.excepthook
    return (
        hooks == (sys.__stdout__, sys.__stderr__, sys.__excepthook__)
        and not (sys.gettrace() or sys.getprofile() or _thread._count())
        and gc.get_count()[0] < MOST_OBJECTS
    )


def all_is_inert() -> bool:
    young = gc.get_objects(0) + gc.get_objects(1)
    kinds = set(map(type, young)) - PLAIN
    if Mark not in kinds:
        return False
    kinds.remove(Mark)
    for kind in kinds:
        if any("__del__" in vars(base) for base in kind.__mro__):
            return False
    suspects = {kind for kind in kinds if issubclass(kind, (MODULE, *WEAK))}
    return not suspects or all(is_inert(item) for item in young if type(item) in suspects)


def is_inert(item: object) -> bool:
    if type(item) is MODULE:
        spec = item.__spec__
        return spec is not None and (
            spec.name in INERT or (spec.origin or "frozen").endswith((".py", "frozen"))
        )
    if type(item) is _weakref.ReferenceType:
        # Abstract classes keep their caches with a callback of that name.
        callback = item.__callback__
        return callback is None or (type(callback) is BUILT_IN and callback.__name__ == "_destroy")
    return False
