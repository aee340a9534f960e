"""Builds source/ in a VM, by PEP 517, with the packages in tools/.

It leaves a wheel in out/, or else a file named needs, with what tools/ has to hold besides.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import site
import sys
from pathlib import Path

home = Path.cwd()
system = json.loads((home / "system.json").read_text())
tools, out = home / "tools", home / "out"
out.mkdir()
os.chdir("source")
os.environ["PATH"] = f"{tools}/bin:{os.environ['PATH']}"
os.environ["PYTHONPATH"] = str(tools)
sys.path[:1] = [*map(os.path.abspath, system.get("backend-path", [])), str(tools)]
site.addsitedir(str(tools))

module, _, names = system.get("build-backend", "setuptools.build_meta:__legacy__").partition(":")
backend = functools.reduce(getattr, filter(None, names.split(".")), importlib.import_module(module))
needs: list[str] = getattr(backend, "get_requires_for_build_wheel", list)()
if needs and "--again" not in sys.argv:
    (out / "needs").write_text("\n".join(needs))
else:
    backend.build_wheel(str(out))
