"""What is released. Each wheel is used from a new environment outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from harness import BUILD, ROOT, in_own_mounts
from service import KEY

PROGRAM = "import cloche; print(cloche.exec('print(6 * 7)').stdout, end='')"

# What the entry point finds in a privileged container. Its `cloche` reports what it was given.
CONTAINER = """
mount -t tmpfs -o mode=755 none /var/lib; cd /var/lib; umask 022; mkdir bin cloche
echo cloche:x:10001:10001::/var/lib/cloche: > passwd; mount --bind passwd /etc/passwd
echo cloche:x:10001: > group; mount --bind group /etc/group
echo '#!/bin/sh
echo "$@" $(id -u) $(grep -E "^(CapPrm|NoNewPrivs)" /proc/self/status)
find /var/lib /sys/fs/cgroup -user cloche | sort' > bin/cloche; chmod +x bin/cloche
mount -t tmpfs -o mode=755 none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir own other
echo $$ > own/cgroup.procs; echo 1$$ > other/cgroup.procs; echo 1G > own/memory.max
PATH=/var/lib/bin:$PATH exec "$@"
""".strip()


def call(*command, **options):
    run = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def build_settings():
    """CI builds with -Werror, and ccache has the objects only for the same flags."""
    [strict] = re.findall(r"^CLOCHE_WERROR:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)
    return os.environ | {"CMAKE_ARGS": f"-DCLOCHE_WERROR={strict}"}


@pytest.fixture(scope="module")
def clone(temp_root):
    """The files as they are now, committed or not."""
    names = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (temp_root / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, temp_root / "clone" / name)
    identity = (
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=false",
    )
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        call("git", *step, cwd=temp_root / "clone")
    return temp_root / "clone"


def wheel_of(clone, folder, **env):
    pip = sys.executable, "-m", "pip"
    call(*pip, "wheel", "--no-deps", "-w", folder, clone, env=build_settings() | env)
    [wheel] = folder.glob("cloche-*.whl")
    return wheel


def install(folder, *what):
    call(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    call(sys.executable, "-m", "pip", "--python", python, "install", *what, env=build_settings())
    return python


def test_a_wheel_holds_all_that_is_needed(cloche, clone):
    wheel = wheel_of(f"git+file://{clone}", cloche.cwd)
    assert "-py3-none-linux_" in wheel.name
    assert "cloche/py.typed" in zipfile.ZipFile(wheel).namelist()
    python = install(cloche.cwd, "--only-binary", ":all:", wheel)
    place = {"cwd": cloche.cwd, "env": cloche.environment(), "stdin": subprocess.DEVNULL}
    assert call(python, "-I", "-c", PROGRAM, **place) == "42\n"
    assert call(python.with_name("cloche"), "run", "print(1)", **place) == "1\n"
    needed = set(
        re.findall(r"NEEDED +lib([\w+]+)", call("objdump", "-p", python.with_name("cloche")))
    )
    assert needed <= {"c", "m", "stdc++", "gcc_s", "ssl", "crypto"}


def test_the_client_alone_needs_a_url(cloche, clone, server):
    wheel = wheel_of(clone, cloche.cwd, CLOCHE_CLIENT_ONLY="1", CXX="/absent")
    assert wheel.name.endswith("-py3-none-any.whl")
    python = install(cloche.cwd, wheel)
    env = cloche.environment() | {"PATH": "/absent"}
    alone = subprocess.run([python, "-I", "-c", PROGRAM], env=env, capture_output=True, check=False)
    assert (
        b"MissingDependencyError: only Cloche's client is installed here; set CLOCHE_URL"
        in alone.stderr
    )
    env |= {"CLOCHE_URL": server.url, "CLOCHE_API_KEY": KEY}
    assert call(python, "-I", "-c", PROGRAM, env=env) == "42\n"


def test_the_entry_point_hands_over_its_cgroup_and_gives_up_root_for_good():
    script = (ROOT / "packaging/entrypoint.sh").read_text()  # The mounts may hide the checkout.
    report = call(*in_own_mounts(CONTAINER), "bash", "-c", script, "-", "serve")
    assert report.splitlines() == [
        "serve 10001 CapPrm: 0000000000000000 NoNewPrivs: 1",
        "/sys/fs/cgroup/own",
        "/sys/fs/cgroup/own/cgroup.procs",
        "/var/lib/cloche",
    ]


@pytest.mark.slow
def test_the_servers_image_is_in_the_format_that_docker_loads(cloche):
    call(ROOT / "dev", "release", cloche.cwd)
    [file] = cloche.cwd.glob("cloche-server-*.tar")
    with tarfile.open(file) as archive:
        [image] = json.load(archive.extractfile("manifest.json"))  # An OCI archive has none.
    assert image["RepoTags"] == ["localhost/cloche:latest"]
