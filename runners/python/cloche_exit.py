"""Skips Python's shutdown when nothing could tell the difference.

Under emulation, taking the interpreter apart costs several times more than a short program. It
matters only if it would run someone's code: a finalizer, a weak reference's callback, or the exit
handler of a native library. So this looks at every object that the program made, and if any of
them might, the shutdown goes ahead as usual.
"""

import _io
import _thread
import _weakref
import gc
import sys
from _signal import SIGSTOP  # type: ignore[import-not-found]
from os import _exit, closerange, getpid, kill, truncate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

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
# The libraries that may have been imported ahead. Their callbacks only do bookkeeping.
LIBRARIES = frozenset("PIL matplotlib numpy pandas requests sympy".split())  # noqa: SIM905


class Sentinel:
    """While this is among the collector's young objects, so is every object made after it.

    It refers to none of the program's objects, as that would change the order of a real shutdown.
    """

    def __init__(self, has_libraries: bool) -> None:
        self.has_libraries = has_libraries
        main = vars(sys.modules["__main__"])
        self.main = id(main)
        self.names = main.keys() - SCRIPT_NAMES


def prepare(has_libraries: bool = False) -> Sentinel:
    """Call this before the program has made any object, and keep the sentinel."""
    gc.collect()
    if has_libraries:  # They soon age the sentinel, and have too many objects to list.
        gc.freeze()
    return Sentinel(has_libraries)


def allow_shutdown(sentinel: "Sentinel | None") -> None:
    """The shutdown must be able to collect everything, the program's globals included."""
    if sentinel and sentinel.has_libraries:
        gc.unfreeze()


def skip_shutdown(sentinel: Sentinel, stops: bool) -> None:
    """Exits at once, or returns if the shutdown is needed. For the last exit handler."""
    try:
        if not (has_run_to_its_end(sentinel) and is_undisturbed() and all_is_inert(sentinel)):
            return
        sys.stdout.flush()
        sys.stderr.flush()
        if ctypes := sys.modules.get("ctypes"):
            ctypes.pythonapi.fflush(None)
        truncate("/run/cloche/finished", 1)
    except Exception:  # The shutdown will meet the same trouble, and report it.
        return
    try:
        if stops:
            closerange(0, 2**31 - 1)
            kill(getpid(), SIGSTOP)
    finally:
        _exit(0)


def has_run_to_its_end(sentinel: Sentinel) -> bool:
    """Python removes just SCRIPT_NAMES from a script that ends normally, and not at sys.exit()."""
    main = vars(sys.modules["__main__"])
    return (
        id(main) == sentinel.main
        and main.keys() >= sentinel.names
        and main.keys().isdisjoint(SCRIPT_NAMES)
    )


def is_undisturbed() -> bool:
    hooks = sys.stdout, sys.stderr, sys.excepthook
    return (
        hooks == (sys.__stdout__, sys.__stderr__, sys.__excepthook__)
        and not (sys.gettrace() or sys.getprofile() or _thread._count())
        and gc.get_count()[0] < MOST_OBJECTS
    )


def all_is_inert(sentinel: Sentinel) -> bool:
    young = gc.get_objects() if sentinel.has_libraries else gc.get_objects(0) + gc.get_objects(1)
    kinds = set(map(type, young)) - PLAIN
    if Sentinel not in kinds:
        return False
    risky = set(filter(may_run_code, kinds - {Sentinel}))
    return not risky or all(is_inert(item) for item in young if type(item) in risky)


def may_run_code(kind: type) -> bool:
    return issubclass(kind, (MODULE, *WEAK)) or any(
        "__del__" in vars(base) or base.__name__ == "CDLL" for base in kind.__mro__
    )


def is_inert(item: object) -> bool:
    if type(item) is MODULE:
        spec = item.__spec__
        return spec is not None and (
            spec.name in INERT
            or (spec.origin or "frozen").endswith((".py", "frozen"))
            or (str(spec.origin).startswith("/usr/") and spec.name.partition(".")[0] in LIBRARIES)
        )
    if isinstance(item, _weakref.ReferenceType) and not hasattr(type(item), "__del__"):
        return is_bookkeeping(item.__callback__)
    if type(item) is _io.BufferedReader:  # Such as an open font file.
        return type(item.raw) is _io.FileIO
    if type(item) is _io.FileIO:
        return item.closed or not item.writable()
    return type(item) in (_io.BytesIO, _io.StringIO)


def is_bookkeeping(callback: "Any") -> bool:
    """True for a weak reference's callback that only updates a library's own caches."""
    is_built_in = type(callback) is BUILT_IN
    if is_built_in:
        return str(callback.__name__) == "_destroy"  # Abstract classes keep their caches with it.
    owner = str(getattr(callback, "__module__", ""))
    if owner == "weakref" and callback.__name__ == "cb":  # A WeakMethod's, around another.
        cell = callback.__closure__[callback.__code__.co_freevars.index("callback")]
        return is_bookkeeping(cell.cell_contents)
    return callback is None or owner.partition(".")[0] in {*LIBRARIES, "weakref", "_weakrefset"}
