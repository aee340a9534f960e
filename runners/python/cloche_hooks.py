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
    for name in ("display", "notes", "output", "session", "tools", "values", "variables")
)
ADAPTED = frozenset(("matplotlib.pyplot", "PIL.Image", "IPython.display"))


def display(*objects: object, raw: bool = False) -> None:
    """Adds objects to the result's `displays`. With `raw`, each is a dict by MIME type."""
    import cloche_display

    cloche_display.display(*objects, raw=raw)


class ClocheFinder:
    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name in OURS:
            return PathFinder.find_spec(name, [FOLDER])
        spec = PathFinder.find_spec(name, path, target) if name in ADAPTED else None
        if spec is None or (loader := spec.loader) is None:
            return None

        def exec_and_adapt(module: "ModuleType") -> None:
            del vars(loader)["exec_module"]
            loader.exec_module(module)
            import cloche_display

            cloche_display.adapt(module)

        vars(loader)["exec_module"] = exec_and_adapt
        return spec


def install() -> None:
    if not any(getattr(finder, "__name__", "") == "ClocheFinder" for finder in sys.meta_path):
        sys.meta_path.insert(0, ClocheFinder)
    vars(builtins)["display"] = display
