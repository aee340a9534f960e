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
    from typing import ClassVar

FOLDER = __file__.rpartition("/")[0]
OURS = frozenset(
    f"cloche_{name}"
    for name in (
        *(
            "chance",
            "clocks",
            "display",
            "hooks",
            "imports",
            "installs",
            "notes",
            "output",
            "session",
        ),
        *("stack", "tools", "values", "variables"),
    )
)
# Each module, and the one of ours whose `adapt` gets it.
adapters = dict.fromkeys(("matplotlib.pyplot", "PIL.Image", "IPython.display"), "cloche_display")


def display(*objects: object, raw: bool = False, **options: object) -> None:
    """Adds objects to the result's `displays`. With `raw`, each is a dict by MIME type."""
    import cloche_display

    cloche_display.display(*objects, raw=raw, **options)


class ClocheFinder:
    hidden_adapters: "ClassVar[dict[str, ModuleType]]" = {}  # noqa: RUF012

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name in OURS:
            return PathFinder.find_spec(name, [FOLDER])
        hidden = ClocheFinder.hidden_adapters.get(name)
        if not hidden and name not in adapters:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or (loader := spec.loader) is None:
            return None

        def exec_and_adapt(module: "ModuleType") -> None:
            del vars(loader)["exec_module"]
            loader.exec_module(module)
            (hidden or __import__(adapters[name])).adapt(module)

        vars(loader)["exec_module"] = exec_and_adapt
        return spec


def adapt_on_import(name: str, adapter: "ModuleType") -> None:
    """The program does not find that adapter among its modules."""
    del sys.modules[adapter.__name__]
    ClocheFinder.hidden_adapters[name] = adapter
    if name in sys.modules:
        adapter.adapt(sys.modules[name])


def install() -> None:
    """A session imports this module again, and its finder then takes the place of the first."""
    for first in [it for it in sys.meta_path if getattr(it, "__name__", "") == "ClocheFinder"]:
        ClocheFinder.hidden_adapters.update(vars(first)["hidden_adapters"])
        sys.meta_path.remove(first)
    sys.meta_path.insert(0, ClocheFinder)
    vars(builtins)["display"] = display


def watch_seeds() -> None:
    """For an interpreter that may be copied once it has drawn random numbers."""
    for name in ("random", "numpy.random"):
        adapters[name] = "cloche_chance"
        if name in sys.modules:
            __import__("cloche_chance").adapt(sys.modules[name])
