"""Gives the code `display`, and makes `show` work in the libraries that have one.

It loads nothing until the code does.
"""

import builtins
import sys
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

FOLDER = __file__.rpartition("/")[0]
OURS = frozenset(
    f"cloche_{name}"
    for name in (
        *("chance", "display", "hooks", "imports", "installs", "notes", "output", "session"),
        *("tools", "values", "variables"),
    )
)
# Each module, and the one of ours whose `adapt` gets it.
adapters = dict.fromkeys(("matplotlib.pyplot", "PIL.Image", "IPython.display"), "cloche_display")


def display(*objects: object, raw: bool = False, **options: object) -> None:
    """Adds objects to the result's `displays`. With `raw`, each is a dict by MIME type."""
    import cloche_display

    cloche_display.display(*objects, raw=raw, **options)


class ClocheFinder:
    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name in OURS:
            return PathFinder.find_spec(name, [FOLDER])
        spec = PathFinder.find_spec(name, path, target) if name in adapters else None
        if spec is None or (loader := spec.loader) is None:
            return None

        def exec_and_adapt(module: "ModuleType") -> None:
            del vars(loader)["exec_module"]
            loader.exec_module(module)
            __import__(adapters[name]).adapt(module)

        vars(loader)["exec_module"] = exec_and_adapt
        return spec


def install() -> None:
    """A session imports this module again, and its finder then takes the place of the first."""
    others = [
        finder for finder in sys.meta_path if getattr(finder, "__name__", "") != "ClocheFinder"
    ]
    sys.meta_path[:] = [ClocheFinder, *others]
    vars(builtins)["display"] = display


def watch_seeds() -> None:
    """For an interpreter that may be copied once it has drawn random numbers."""
    for name in ("random", "numpy.random"):
        adapters[name] = "cloche_chance"
        if name in sys.modules:
            __import__("cloche_chance").adapt(sys.modules[name])
