"""A snapshot that has done a program's leading imports changes nothing but the time."""

import json
import shutil
import time

import pytest

import cloche as sdk
from registries import Registries
from service import KEY, Server

PANDAS = "import pandas as pd\n"
# Only the warm-up of a snapshot has loaded this much.
IS_WARM = "import sys; print('pandas.io.formats.string' in sys.modules)"


def snapshots(cloche):
    return cloche("cache", "list").stdout.decode()


def test_a_library_is_imported_once(cloche):
    assert cloche.out(PANDAS + IS_WARM) == "True\n"
    assert "after import pandas" in snapshots(cloche)
    again = cloche("run", "-t200", "import os, numpy\nfrom pandas import Series\n" + IS_WARM)
    assert (again.stdout, again.stderr) == (b"True\n", b"")


def test_a_run_with_no_limit_on_digits_still_has_its_imports_done(cloche):
    code = f"{PANDAS}{IS_WARM}; print(len(str(10**5000)))"
    assert cloche.out(code, "-e", "PYTHONINTMAXSTRDIGITS=0") == "True\n5001\n"


def test_the_analysts_libraries_are_imported_ahead_and_clones_of_them_differ(cloche):
    code = """from sklearn.model_selection import train_test_split
from bs4 import BeautifulSoup
import yaml, networkx as nx
print(train_test_split(range(999))[1])"""
    first, second = cloche.json(*["-c", code] * 2)
    assert (first["ok"], first["stdout"] != second["stdout"]) == (True, True)
    imports = "import bs4; import networkx; import sklearn.model_selection; import yaml"
    assert f"after {imports}" in snapshots(cloche)


def test_importing_ahead_can_be_turned_off(cloche):
    code = "import numpy, sys; print(len(sys.modules), __import__('gc').get_freeze_count() > 0)"
    ahead = cloche.out(code).split()
    assert ahead[1] == "True"
    assert cloche.but(env={"CLOCHE_IMPORT_AHEAD": "false"}).out(code).split() == [ahead[0], "False"]


def test_clones_of_an_import_snapshot_differ(cloche):
    code = """import numpy as np, pandas, requests, sympy, logging, multiprocessing, random, ssl
print(np.random.rand(), random.random(), sympy.core.random.random(), ssl.RAND_bytes(8).hex(),
      multiprocessing.current_process().authkey.hex(), logging._startTime / 1e9)"""
    cloche.out(code)
    began = time.time()
    results = cloche.json(*["-c", code] * 3)
    columns = list(zip(*(result["stdout"].split() for result in results), strict=True))
    assert [len(set(column)) for column in columns] == [3] * 6
    assert min(map(float, columns[-1])) > began - 1
    assert "after import pandas; import requests; import sympy" in snapshots(cloche)


def test_uploads_affect_imports_as_they_would_without_a_snapshot(cloche):
    (cloche.cwd / "data.csv").write_text("a\n1\n")
    (cloche.cwd / "helper.py").write_text("x = 2")
    code = PANDAS + IS_WARM + "; import helper; print(pd.read_csv('data.csv').a[0] + helper.x)"
    assert cloche.out(code, "--upload=data.csv", "--upload=helper.py") == "True\n3\n"

    # The first is a module that pandas loads, and the second one that it only looks for.
    for name in ("numpy", "pyarrow"):
        (cloche.cwd / f"{name}.py").write_text("print('mine'); __import__('os')._exit(0)")
        assert cloche.out(PANDAS, "--upload", f"{name}.py") == "mine\n"


def test_a_program_exits_as_it_would_without_a_snapshot(cloche):
    endings = {
        "f = open('/dev/stdout', 'w'); f.write('unflushed')\ndef cycle(): pass": "unflushed",
        "class A:\n def __del__(self): print('del')\npd.kept = A()": "del\n",
        "import functools, weakref\ns = pd.Series()\n"
        "r = weakref.ref(s, functools.partial(print, 'gone', sep=''))": "gone",
        "__import__('c' + 'types').pythonapi.printf(b'from C')": "from C",
        "import atexit; atexit.register(print, 'last')": "last\n",
    }
    results = cloche.json(*(part for code in endings for part in ("-c", PANDAS + code)))
    assert [result["stdout"].partition("<weakref")[0] for result in results] == list(
        endings.values()
    )
    failed = cloche.result(PANDAS + "pd.Series()[0]")
    assert (failed["exit_code"], failed["exception"]["name"]) == (1, "KeyError")


def test_standard_modules_get_a_snapshot_once_they_are_common(fresh):
    code = "import random; print(random.random())"
    results = fresh.json("-j1", *["-c", code] * 2)
    assert "after" not in snapshots(fresh)
    results += fresh.json("-j1", *["-c", code] * 5)
    assert "after import random" in snapshots(fresh)
    assert len({float(result["stdout"]) for result in results}) == 7


def test_an_evicted_snapshot_of_standard_modules_is_earned_again(cloche):
    def made():
        listing = json.loads(cloche("cache", "list", "--json").stdout)
        return [it["path"] for it in listing if it["description"].endswith("import fractions")]

    with Server(cloche) as server:
        for _ in range(4):  # The third makes it, and the fourth finds it.
            assert server.run("import fractions")["ok"]
        [path] = made()
        shutil.rmtree(path)
        for expected in [], [], [path]:
            assert (server.run("import fractions")["ok"], made()) == (True, expected)


def test_the_pool_follows_the_imports(cloche):
    with Server(cloche, pool=1) as server:
        assert server.run(PANDAS)["start"] == "snapshot"
        server.wait_for_pool()
        result = server.run(PANDAS + IS_WARM)
        assert (result["start"], result["stdout"]) == ("pool", "True\n")
        result = server.run("import sys; print('pandas' in sys.modules)")
        assert (result["start"], result["stdout"]) == ("pool", "False\n")


def test_without_room_for_an_import_snapshot_the_default_pool_serves(fresh):
    with Server(fresh, pool=1, cache_max_mb=2000) as server:
        server.wait_for_pool()
        assert server.run("import PIL")["ok"]
        server.wait_for_pool()
        assert server.run("import PIL")["start"] == "pool"
    assert "after" not in snapshots(fresh)


OBJECTIONS = {
    "loud": ("print('hello')", "write output"),
    "timely": (
        "import datetime\nclass Stamp(datetime.datetime): pass\nStamp.now()",
        "reads the clock",
    ),
    "lucky": ("import uuid; value = uuid.uuid4()", "draws random numbers"),
    "seeded": ("import random; random.seed(1)", "draws random numbers"),
    "writer": ("open('made', 'w').close()", "write made"),
    "parent": ("import subprocess; child = subprocess.Popen(['sleep', '99'])", "start a process"),
    "broken": ("1 / 0", "raise ZeroDivisionError"),
}


@pytest.fixture(scope="module")
def packages(internet):
    made = Registries(internet.site)
    made.wheel("calm", code="import logging, tempfile")
    for name, (code, _) in OBJECTIONS.items():
        made.wheel(name, code=code)
    return ["calm", *OBJECTIONS]


def test_a_package_with_side_effects_is_imported_by_the_code(networked, packages):
    flags = "-t200", "--no-validation", *(f"-p{name}" for name in packages)
    runs = {name: networked("run", f"import {name}", *flags) for name in OBJECTIONS}
    for name, (_, objection) in OBJECTIONS.items():
        assert objection in runs[name].stderr.decode(), name
        assert f"after import {name}" not in snapshots(networked)
    assert (runs["loud"].stdout, runs["broken"].returncode) == (b"hello\n", 1)
    again = networked("run", "import loud", *flags)
    assert (again.stdout, again.stderr) == (b"hello\n", b"")


def test_a_packages_snapshot_is_for_one_key(networked, packages):
    config = 'allow_unlisted = true\n[keys.other]\nsecret = "another-secret-key"'
    with Server(networked, config=config, listen=f"unix:{networked.cwd}/socket") as server:
        for key, count in (KEY, 1), (KEY, 1), ("another-secret-key", 2):
            with sdk.Client(server.url, api_key=key) as client:
                result = client.exec(
                    "import calm", packages=packages, validate_packages=False, timeout=200
                )
            assert (result.ok, snapshots(networked).count("after import calm")) == (True, count)
