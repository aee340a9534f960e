"""Lets Python 3.12 and 3.13 recurse through C, as in `lru_cache`, as deep as the stack allows.

They stop at a fixed depth that suits 8 MB, whatever `sys.setrecursionlimit` says, and have no way
to change it. So this raises the counter in each thread's state.
"""

import _ctypes
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

USUAL_MB = 8
c: "Any" = _ctypes
Int: "Any" = type("Int", (c._SimpleCData,), {"_type_": "i"})
Pointer = type("Pointer", (c._SimpleCData,), {"_type_": "P"})
Function = type("Function", (c.CFuncPtr,), {"_flags_": c.FUNCFLAG_PYTHONAPI, "_restype_": Pointer})
thread_state = Function(c.dlsym(c.dlopen(None, 0), "PyThreadState_Get"))

with open("/run/cloche/stack_mb") as file:
    STACK_MB = int(file.read())


def deepen() -> None:
    """In both versions, `c_recursion_remaining` follows `py_recursion_limit`."""
    limit = Int.from_address(thread_state() + (48 if sys.version_info >= (3, 13) else 32))
    if limit.value == sys.getrecursionlimit():
        remaining = Int.from_address(c.addressof(limit) + c.sizeof(limit))
        remaining.value = min(remaining.value * STACK_MB // USUAL_MB, 2**30)


def adapt(threading: "Any") -> None:
    bootstrap = threading.Thread._bootstrap_inner

    def deepen_and_bootstrap(thread: object) -> None:
        deepen()
        bootstrap(thread)

    threading.Thread._bootstrap_inner = deepen_and_bootstrap
