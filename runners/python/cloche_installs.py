"""Lets a session's Python find the packages that are installed while it runs."""

import site
import sys
from _frozen_importlib_external import PathFinder
from os import path
from typing import Any

LAYER = "/opt/packages/pypi"


class EditableInstallFinder:
    """The last finder. It follows the .pth files that editable installs have added meanwhile."""

    @staticmethod
    def find_spec(name: str, package_path: object = None, _target: object = None) -> Any:
        if package_path or not site.ENABLE_USER_SITE or not path.isdir(site.getusersitepackages()):
            return None
        changed = path.getmtime(site.getusersitepackages())
        if changed == vars(EditableInstallFinder).get("seen"):
            return None
        EditableInstallFinder.seen = changed  # type: ignore[attr-defined]
        site.addsitedir(site.getusersitepackages())
        return PathFinder.find_spec(name)


def reload_layer() -> None:
    """Does what a new Python would do with the layer. What is imported already stays."""
    for entry in [entry for entry in sys.path_importer_cache if entry.startswith(LAYER)]:
        del sys.path_importer_cache[entry]
    sys.path[:] = [entry for entry in sys.path if not str(entry).startswith(LAYER)]
    site.addpackage(LAYER, "packages.pth", set())
    PathFinder.invalidate_caches()


def prepare() -> None:
    """Adds the user's site folder to the path, which Python omits if it is missing at start."""
    folder = site.getusersitepackages()
    if site.ENABLE_USER_SITE and folder not in sys.path:
        system = [i for i, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(system[0] if system else len(sys.path), folder)
        # A finder for a folder that is missing looks again once the folder is there.
        finder: Any = sys.path_hooks[-1]("/")
        finder.path = folder
        sys.path_importer_cache[folder] = finder
    sys.meta_path.append(EditableInstallFinder)
