"""Keeps the runner working, whatever the code shadows with a file or replaces in a module.

Graders' guards set functions such as `os.getcwd` to None, and models name their files `token.py`.
So the runner's modules have their own `BUILTINS`, and take what they need from others as they load.
The standard library cannot do that, so the runner imports and calls it within `restored`.
"""

import builtins
import os
import sys
from _frozen_importlib_external import PathFinder
from _thread import _count as count_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BUILTINS = globals()["__builtins__"] = dict(vars(builtins))
MODULE = type(sys)
FIRST_PATH = list(sys.path)
LIBRARY_PREFIXES = f"{sys.base_prefix}/", "/opt/packages/"
FUNCTIONS = [
    (vars(module), {name: item for name, item in vars(module).items() if callable(item)})
    for module in (builtins, os, os.path)
]
modules = sys.modules


class Restoration:
    """Within this, libraries come before the code's own files, and have their own functions."""

    def __init__(self) -> None:
        self._depth = 0
        self._set_aside: dict[str, Any] = {}  # Library modules whose names the code's files have.

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        # Another thread would see the originals too, where the code wants its own mocks.
        self._replaced = [
            (names, name, names.get(name))
            for names, originals in (() if count_threads() else FUNCTIONS)
            for name, original in originals.items()
            if names.get(name) is not original
        ]
        for names, originals in FUNCTIONS if self._replaced else ():
            names.update(originals)
        self._path = sys.path
        entries = [entry for entry in (*(sys.path or ()), *FIRST_PATH) if isinstance(entry, str)]
        libraries = list(filter(is_in_library, dict.fromkeys(entries)))
        self._own_path = [entry for entry in entries if entry not in libraries]
        sys.path = libraries + self._own_path
        self._shadows = take_out({name for name in list(modules) if is_shadow(name, libraries)})
        self._known = set(modules)
        modules.update(self._set_aside)

    def __exit__(self, *_exception: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        added = [name for name in modules.keys() - self._known if "." not in name]
        self._set_aside = take_out({name for name in added if self._is_wanted_by_code(name)})
        modules.update(self._shadows)
        sys.path = self._path
        for names, name, replacement in self._replaced:
            names[name] = replacement

    def _is_wanted_by_code(self, name: str) -> bool:
        spec = getattr(modules[name], "__spec__", None)
        if name in self._shadows or not (spec and spec.has_location and is_in_library(spec.origin)):
            return name in self._shadows
        return is_found(name, self._own_path)


def is_in_library(path: str) -> bool:
    return path.startswith(LIBRARY_PREFIXES) or "-packages/" in f"{path}/"


def is_found(name: str, path: list[str]) -> bool:
    spec = PathFinder.find_spec(name, path)
    return spec is not None and spec.has_location


def is_shadow(name: str, libraries: list[str]) -> bool:
    """True if what is imported under this name hides a library's module."""
    if "." in name or name == "__main__":
        return False
    module = modules.get(name)
    if type(module) is not MODULE:
        return name in sys.stdlib_module_names and not isinstance(module, MODULE)
    file = vars(module).get("__file__")
    return isinstance(file, str) and not is_in_library(file) and is_found(name, libraries)


def take_out(packages: set[str]) -> "dict[str, Any]":
    names = [name for name in list(modules) if packages and name.partition(".")[0] in packages]
    return {name: modules.pop(name) for name in names}


restored = Restoration()
real_import = builtins.__import__


def import_original(name: str, *args: "Any") -> "Any":
    if name.startswith("cloche_") and name in modules:
        return modules[name]
    with restored:
        return real_import(name, *args)


BUILTINS["__import__"] = import_original


class ExceptHook:
    """Replaces sys.excepthook, which from Python 3.13 on imports modules to print a traceback."""

    def __init__(self) -> None:
        self.__wrapped__ = sys.__excepthook__
        self.__name__ = self.__qualname__ = "excepthook"
        self.__module__ = "sys"
        sys.excepthook = vars(sys)["__excepthook__"] = self

    def __call__(self, *exception: "Any") -> None:
        with restored:
            self.__wrapped__(*exception)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)
