"""Finds the runner's modules, adapts libraries as they are imported, and gives the code `display`.

It loads nothing until the code does.
"""

import builtins
import sys
from _frozen_importlib_external import PathFinder

import cloche_originals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import ClassVar

globals()["__builtins__"] = cloche_originals.BUILTINS
FOLDER = __file__.rpartition("/")[0]
RUNNER_MODULES = frozenset(
    f"cloche_{name}"
    for name in (
        *("clocks", "compiler", "display", "errors", "hooks", "imports", "installs", "ipython"),
        *("libraries", "notes", "originals", "output", "random", "session", "stack", "tools"),
        *("values", "variables", "charts", "data", "cases"),
    )
)
# When one of these modules is imported, it is passed to `adapt` in the runner's module named here.
adapters = dict.fromkeys(
    (
        *("matplotlib.pyplot", "PIL.Image", "plotly.io._renderers", "tqdm.notebook"),
        *("IPython.core.display", "IPython.core.display_functions"),
    ),
    "cloche_libraries",
)


def display(*objects: object, raw: bool = False, **options: object) -> object:
    """Adds objects to the result's `displays`. With `raw`, each is a dict by MIME type."""
    import cloche_display

    return cloche_display.display(*objects, raw=raw, **options)


class ClocheFinder:
    hidden_adapters: "ClassVar[dict[str, ModuleType]]" = {}  # noqa: RUF012

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        is_ours = name in RUNNER_MODULES
        hidden = ClocheFinder.hidden_adapters.get(name)
        if not (is_ours or hidden or name in adapters):
            return None
        spec = PathFinder.find_spec(name, [FOLDER] if is_ours else path, target)
        if spec is None or (loader := spec.loader) is None:
            return None
        is_one_file = "." not in name and spec.submodule_search_locations is None
        if is_one_file and not (is_ours or cloche_originals.is_in_library(spec.origin or "")):
            return None  # The code's own file has the library's name.

        def exec_and_adapt(module: "ModuleType") -> None:
            del vars(loader)["exec_module"]
            if is_ours:
                vars(module)["__builtins__"] = cloche_originals.BUILTINS
            loader.exec_module(module)
            if not is_ours:
                (hidden or __import__(adapters[name])).adapt(module)

        vars(loader)["exec_module"] = exec_and_adapt
        return spec


def adapt_on_import(name: str, adapter: "ModuleType") -> None:
    """Adapts the module `name` once it is imported, and hides `adapter` from sys.modules."""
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


def adapt_for_session() -> None:
    """cloche_random tracks unseeded generators, so that each clone can reseed them."""
    wanted = {
        "random": "cloche_random",
        "numpy.random": "cloche_random",
        "pandas": "cloche_libraries",
    }
    adapters.update(wanted)
    for name in wanted.keys() & sys.modules.keys():
        __import__(wanted[name]).adapt(sys.modules[name])
