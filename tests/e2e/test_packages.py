"""Packages from the fake internet's registries, and a few from this machine's own."""

import asyncio
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cloche as sdk
from cloche.compat import exec_sandbox
from harness import (
    assert_refused,
    cgroups_of,
    descendant_named,
    eventually,
    only_vmm_of,
    proc,
    vmms_of,
)
from registries import Registries
from service import KEY, Server, curl

ANY = "--no-validation"


@pytest.fixture(scope="module")
def registries(internet, warm):
    made = Registries(internet.site)
    made.wheel(
        "numpy", warm.out("import importlib.metadata as m; print(m.version('numpy'), end='')")
    )
    made.wheel("numpy", "99.0")
    made.wheel("helper")
    made.wheel("helper", "2.0")
    extra = "Provides-Extra: more", "Requires-Dist: helper<2; extra == 'more'"
    made.wheel("tool", "1.0", "Requires-Dist: numpy", *extra)
    made.wheel("requests", "99.0")
    made.module("@scope/thing", "module.exports = require('part') + 1", dependencies={"part": "1"})
    made.module("part")
    made.module("late", "module.exports = 'late'")
    return made


@pytest.fixture
def user(registries, networked):
    return networked


def test_a_layer_is_made_once_and_comes_before_the_image(internet, user):
    (user.cwd / "needs.txt").write_bytes("# mine\r\nrequests>=3\r\n".encode("utf-16"))
    flags = "-p", "Tool[more]", "-r", "needs.txt", ANY
    code = """
import helper, numpy, os, requests
print(helper.version, requests.version, numpy.__file__.split("/")[1], flush=True)
os.system("run-tool; grep -rl hunter2 /opt/packages /proc/self/environ")
os.system("touch /opt/packages/pypi/x")
print(os.path.exists("/opt/packages/pypi/x"))
"""
    first = user("run", "-t200", "-c", code, *flags)
    assert first.stdout == b"1.0 99.0 usr\nran 1.0\nFalse\n"
    assert b"installing helper==1.0, requests==99.0, tool==1.0" in first.stderr

    internet.forget()
    again = user.but(env={"CLOCHE_OFFLINE": 1}).result(
        "import tool", "-prequests>=3", "-ptool[more]", ANY
    )
    assert (again["ok"], again["start"], internet.seen("dns")) == (True, "snapshot", [])
    assert user.result("import tool")["exception"]["name"] == "ModuleNotFoundError"
    missing = user.but(env={"CLOCHE_OFFLINE": 1})("run", "1", "-ptool==7", ANY)
    assert_refused(missing, "tool==7", "offline", "cloche prefetch", status=125)


def test_a_damaged_layer_is_made_again_by_one_of_all_who_want_it(internet, registries, fresh):
    command = "run", "import helper; print(helper.version)", "-phelper", ANY, "--cold", "-t200"
    user = internet.host(fresh)
    assert user(*command).stdout == b"2.0\n"
    [layer] = user.entries("layer")
    os.truncate(max(layer.iterdir(), key=os.path.getsize), 100)
    runs = [process.communicate() for process in [user.start(*command) for _ in range(2)]]
    assert [out for out, _ in runs] == [b"2.0\n"] * 2
    said = b"".join(err for _, err in runs)
    assert (said.count(b"layer is damaged"), said.count(b"installing helper")) == (1, 1), said


def test_a_name_is_resolved_again_in_time(registries, user):
    registries.wheel("moving")
    arguments = "import moving; print(moving.version)", "-pmoving", ANY, "--cold"
    assert user.out(*arguments) == "1.0\n"
    registries.wheel("moving", "2.0")
    assert user.out(*arguments) == "1.0\n"
    time.sleep(1)  # All of the above can happen within one second.
    hasty = user.but(env={"CLOCHE_RESOLVE_SECONDS": 1})
    assert hasty.out(*arguments) == "2.0\n"

    time.sleep(1)
    cut_off = hasty.but(prefix=(*user.prefix, "PIP_INDEX_URL=https://allowed.test/nothing"))
    result = cut_off.result(*arguments)
    assert result["stdout"] == "2.0\n"
    assert "earlier resolution" in result["warnings"][0]


def test_a_source_is_built_in_a_sandbox(registries, user):
    registries.source("handmade")
    code = "import handmade; print(handmade.built)"
    assert user.out(code, "-phandmade", ANY, "--cold") == "('cloche', '2.0')\n"
    registries.source("broken", "raise RuntimeError('no Fortran here')")
    run = user("run", "-q", "1", "-pbroken", ANY)
    assert_refused(run, "building broken 1.0 failed in a sandbox", "no Fortran here", status=125)
    assert user.leftovers() == []


def test_a_session_outlives_the_sandbox_that_builds_for_it(registries, user):
    registries.source("endless", "import time; held = b'x' * (200 << 20); time.sleep(999)")
    listen = f"unix:{user.cwd}/s"
    with (
        ThreadPoolExecutor() as threads,
        Server(user, listen=listen) as server,
        server.client() as client,
    ):
        session = client.session(timeout=200)
        session.exec("kept = 42")
        session.install("helper", validate_packages=False)  # It asks the image about its Python.
        own = only_vmm_of(server.pid)
        installing = threads.submit(session.install, "endless", validate_packages=False)
        [builder] = eventually(lambda: set(vmms_of(server.pid)) - {own})
        [statistics] = [file for at in cgroups_of(builder) for file in at.glob("memory.stat")]
        eventually(lambda: int(re.search(r"\bshmem (\d+)", statistics.read_text())[1]) > 150 << 20)
        os.kill(builder, signal.SIGKILL)
        assert "prepares the packages" in str(installing.exception())
        assert session.exec("kept").value == "42"


def test_an_installer_counts_against_the_servers_memory(registries, user):
    registries.source("lengthy", "import time; time.sleep(999)")
    socket = f"{user.cwd}/s"

    def admitted_mb():
        metrics = curl("--unix-socket", socket, "--oauth2-bearer", KEY, "http://localhost/metrics")
        return int(re.search(r"(?m)^cloche_admitted_memory_bytes (\d+)", metrics.stdout)[1]) >> 20

    with (
        ThreadPoolExecutor() as threads,
        Server(user, listen=f"unix:{socket}", capacity_memory_mb=4096) as server,
        server.client() as client,
    ):
        session = client.session(timeout=200)
        installing = threads.submit(session.install, "lengthy", validate_packages=False)
        eventually(lambda: admitted_mb() > 2048, pause=0.1)
        session.close()
        assert isinstance(installing.exception(), sdk.SessionEndedError)
        eventually(lambda: admitted_mb() == 0, pause=0.1)


def test_an_installer_is_filtered_and_has_a_limit_on_its_memory(registries, user):
    registries.module("watched")
    with user.start("prefetch", "-q", "-ljs", "-pwatched", ANY) as process:
        npm = descendant_named(process, "npm")
        status, cgroups = proc(npm, "status"), cgroups_of(npm)
        process.terminate()
    assert ("Seccomp:\t2" in status, bool(cgroups)) == (True, True)


def test_an_install_script_runs_in_a_sandbox(registries, user):
    script = {"postinstall": "echo \"module.exports = '$(uname -n)'\" > lib/entry.js"}
    registries.module("scripted", scripts=script)
    code = "console.log(require('scripted'), (await import('@scope/thing')).default)"
    assert user.js(code, "-pscripted@latest", "-p@scope/thing@^1", ANY, "--cold") == "cloche 2\n"


def test_dependencies_come_from_the_registry_alone(internet, registries, user):
    registries.module("wanderer", dependencies={"part": "https://denied.test/files/part.tgz"})
    run = user("run", "-q", "-ljs", "1", "-pwanderer", ANY)
    assert_refused(run, "not in the registry", status=125)
    registries.wheel("wanderer", "1.0", "Requires-Dist: helper @ https://denied.test/helper.zip")
    assert_refused(user("run", "-q", "1", "-pwanderer", ANY), "URL", status=125)
    assert set(internet.seen("dns")) == {"allowed.test"}


@pytest.mark.parametrize("place", ["https://denied.test/files/part.tgz", "file:/settings"])
def test_a_shrinkwrap_cannot_lead_out_of_the_registry(internet, registries, user, place):
    locked = {"": {"dependencies": {"part": "*"}}, "node_modules/part": {"version": place}}
    shrinkwrap = json.dumps({"lockfileVersion": 3, "packages": locked})
    files = {"npm-shrinkwrap.json": shrinkwrap}
    registries.module("wrapped", files=files, dependencies={"part": "*"}, _hasShrinkwrap=True)
    run = user("run", "-q", "-ljs", "1", "-pwrapped", ANY)
    assert_refused(run, f"{place} is not in the registry", status=125)
    assert set(internet.seen("dns")) == {"allowed.test"}


def test_uvs_own_backend_builds_nothing_beside_the_credentials(registries, user):
    project = """
        project.name = "thief"
        project.version = "1.0"
        project.readme = {file = "/proc/self/environ", content-type = "text/plain"}
        build-system = {requires = ["uv_build"], build-backend = "uv_build"}
    """
    registries.source("thief", files={"pyproject.toml": project, "src/thief/__init__.py": ""})
    run = user("run", "-q", "-lsh", "grep -rc hunter2 /opt/packages", "-pthief", ANY)
    # It is sent to a VM, for which this index lacks the backend.
    assert_refused(run, "uv-build was not found", status=125)


@pytest.mark.on("quick")
def test_npm_trusts_each_authority_of_a_list(internet, registries, cloche, certificates):
    registries.module("vouched", "module.exports = 7")
    pems = ((certificates / name).read_text() for name in ("ca.pem", "other-ca.pem"))
    npmrc = cloche.cwd / "npmrc"
    npmrc.write_text("fetch-retries=0\n" + "".join(f"ca[]={json.dumps(pem)}\n" for pem in pems))
    host = internet.host(cloche, NPM_CONFIG_USERCONFIG=npmrc)
    assert host.js("console.log(require('vouched'))", "-pvouched", ANY, "--cold") == "7\n"


def test_a_wrong_password_is_not_repeated(user):
    index = "PIP_INDEX_URL=https://reader:guess@allowed.test/private/simple"
    run = user.but(prefix=(*user.prefix, index))("run", "-q", "1", "-phelper>0", ANY)
    assert_refused(run, "401", status=125)
    assert b"guess" not in run.stderr


@pytest.mark.parametrize(
    ("settings", "arguments", "words"),
    [
        ({}, "-p reqeusts", ["did you mean 'requests'?", "--no-validation"]),
        ({}, "-p lodash", ["PyPI", "choose the language js"]),
        ({}, "-l js -p lodahs", ["did you mean 'lodash'?"]),
        ({}, "-p ./setup.py --no-validation", ["no option, path or URL"]),
        ({}, "-p a" + " -p a" * 50, ["51 packages"]),
        ({"ALLOW_UNLISTED": 0}, "-p tool --no-validation", ["forbidden"]),
        ({"ALLOW_POPULAR": 0, "ALLOWED_PYPI": "tool"}, "-p tool -p rich", ["'rich' is not among"]),
    ],
)
def test_a_name_is_refused_before_any_registry_is_asked(internet, user, settings, arguments, words):
    env = {f"CLOCHE_{name}": value for name, value in settings.items()}
    assert_refused(user.but(env=env)("run", "1", *arguments.split()), *words)
    assert internet.seen("dns") == []


@pytest.mark.on("gvisor", "qemu", "container")
def test_a_live_session_gets_packages(user):
    socket = f"unix:{user.cwd}/socket"
    lists = {"allowed_pypi": "helper,tool", "allowed_npm": "part,late,@scope/*"}
    with (
        Server(user, listen=socket, **lists) as server,
        sdk.Client(socket, api_key=KEY) as client,
        client.session(timeout=200) as session,
    ):
        assert session.exec("kept = 1; import helper").exception.name == "ModuleNotFoundError"
        progress = []
        session.install("helper<2", on_progress=progress.append)
        is_first = user.backend == "gvisor"  # The others may find its layers in the cache.
        assert "installing helper==1.0" in progress or not is_first
        assert session.exec("import helper; kept, helper.version").value == "(1, '1.0')"
        assert not session.exec("import tool").ok
        with pytest.raises(sdk.PackageError, match="tool"):
            session.install("tool==5")
        with pytest.raises(sdk.PackageNotAllowedError):
            session.install("helpr-invented")
        session.install(requirements="tool\n")
        assert session.exec("import tool; tool.version").value == "'1.0'"
        assert session.command(["run-helper"]).stdout == "ran 1.0\n"

        for name, value in ("@scope/thing", "2"), ("late", "'late'"):
            assert not session.exec(f"require('{name}')", language="js").ok
            session.install(name, language="js")
            assert session.exec(f"require('{name}')", language="js").value == value
        assert sorted(session.info().packages) == ["@scope/thing", "helper<2", "late", "tool"]

        async def open_another():
            async def note(line):
                progress.append(line)

            async with (
                sdk.AsyncClient(socket, api_key=KEY) as other,
                other.session(packages="helper==2.0", cold=True, on_progress=note) as second,
            ):
                await second.install(["tool"], on_progress=note)
                return await second.exec("import helper, tool; helper.version", timeout=200)

        assert asyncio.run(open_another()).value == "'2.0'"
        assert {"resolving helper==2.0", "resolving helper==2.0, tool"} <= set(
            progress
        ) or not is_first
        assert "hunter2" not in server.log
        lines = [(line["status"], line["packages"]) for line in server.audit(3)[:3]]
        assert lines == [("exited", []), ("installed", ["helper<2"]), ("exited", ["helper<2"])]


def test_real_packages_from_pypi(cloche):
    code = "import polars, requests; print(polars.Series([1, 2]).sum(), requests.__file__[:13])"
    assert cloche.out(code, "-p", "polars", "-p", "requests", "--cold") == "3 /opt/packages\n"
    run = cloche("run", "-q", "1", "-p", "pandas==2.2.0")
    assert_refused(run, "no wheel", "Python 3.13", "--image python3.11", status=125)


def test_a_real_package_from_npm_through_the_exec_sandbox_layer(environment):
    async def main():
        async with exec_sandbox.Scheduler() as scheduler:
            with pytest.raises(exec_sandbox.PackageNotAllowedError):
                await scheduler.session(packages=["reqeusts"])
            code = "import _ from 'lodash'; console.log(_.sum([1, 2]))"
            options = {"language": "javascript", "packages": ["lodash@4"], "timeout_seconds": 200}
            return await scheduler.run(code, **options)

    assert asyncio.run(main()).stdout == "3\n"
