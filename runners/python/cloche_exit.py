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
# The libraries that may have been imported ahead. Their callbacks only keep their own books.
LIBRARIES = frozenset("PIL matplotlib numpy pandas requests sympy".split())  # noqa: SIM905


class Mark:
    """Stays among the collector's young objects for as long as all newer ones do.

    It refers to nothing of the program's, which would change the order of a real shutdown.
    """

    def __init__(self, has_libraries: bool) -> None:
        self.has_libraries = has_libraries
        main = vars(sys.modules["__main__"])
        self.main = id(main)
        self.names = main.keys() - SCRIPT_NAMES


def prepare(has_libraries: bool = False) -> Mark:
    """Everything that exists now is the interpreter's own. The caller must keep the mark."""
    gc.collect()
    if has_libraries:  # Their work soon ages the mark, and their objects are too many to list.
        gc.freeze()
    return Mark(has_libraries)


def give_up(mark: "Mark | None") -> None:
    """The shutdown must be able to collect everything, the program's globals included."""
    if mark and mark.has_libraries:
        gc.unfreeze()


def attempt(mark: Mark) -> None:
    """For the last exit handler. It returns if the shutdown is needed."""
    try:
        if not (has_run_to_its_end(mark) and is_undisturbed() and all_is_inert(mark)):
            return
        sys.stdout.flush()
        sys.stderr.flush()
        if ctypes := sys.modules.get("ctypes"):
            ctypes.pythonapi.fflush(None)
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


def all_is_inert(mark: Mark) -> bool:
    young = gc.get_objects() if mark.has_libraries else gc.get_objects(0) + gc.get_objects(1)
    kinds = set(map(type, young)) - PLAIN
    if Mark not in kinds:
        return False
    suspects = set(filter(is_suspect, kinds - {Mark}))
    return not suspects or all(is_inert(item) for item in young if type(item) in suspects)


def is_suspect(kind: type) -> bool:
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
        return keeps_books(item.__callback__)
    if type(item) is _io.BufferedReader:  # Of a font, say.
        return type(item.raw) is _io.FileIO
    if type(item) is _io.FileIO:
        return item.closed or not item.writable()
    return type(item) in (_io.BytesIO, _io.StringIO)


def keeps_books(callback: "Any") -> bool:
    """True for a weak reference's callback that nobody would miss."""
    is_built_in = type(callback) is BUILT_IN
    if is_built_in:
        return str(callback.__name__) == "_destroy"  # Abstract classes keep their caches with it.
    owner = str(getattr(callback, "__module__", ""))
    if owner == "weakref" and callback.__name__ == "cb":  # A WeakMethod's, around another.
        cell = callback.__closure__[callback.__code__.co_freevars.index("callback")]
        return keeps_books(cell.cell_contents)
    return callback is None or owner.partition(".")[0] in {*LIBRARIES, "weakref", "_weakrefset"}
