"""Building images from recipes, and failing to."""

import os
import re
import signal

import pytest

from harness import (
    Cloche,
    assert_refused,
    descendant_named,
    descendants,
    eventually,
    in_own_mounts,
    is_alive,
)

TINY = ("--image", "tiny.toml")


@pytest.fixture
def empty(folder):
    (folder / "tiny.toml").write_text('version = 1\nsetup = ["echo first > /etc/mark"]\n')
    return Cloche(folder / "cache", folder)


def test_an_ordinary_user_builds_a_recipe_and_a_changed_one_is_another(empty, ordinary):
    if os.geteuid() == 0:
        (empty.cwd / "ids").write_text("nobody:200000:65536\n")
        lend_ids = in_own_mounts("mount --bind ids /etc/subuid; mount --bind ids /etc/subgid")
        ordinary = ordinary.but(prefix=lend_ids + ordinary.prefix)
    assert ordinary.sh("cat /etc/mark; stat -c %U /etc/mark ~", *TINY) == "first\nroot\nuser\n"
    assert ordinary.leftovers() == []

    result = ordinary.result("print(1)", *TINY)
    assert (result["exit_code"], result["stderr"]) == (
        127,
        "cloche: cannot run python3: the image does not have it\n",
    )

    (empty.cwd / "tiny.toml").write_text('setup = ["echo second > /etc/mark"]')
    offline = ordinary.but(env=ordinary.env | {"CLOCHE_OFFLINE": "1"})
    assert_refused(offline("run", "1", *TINY), "is not in the cache", status=125)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_nothing(empty, number):
    with empty.start("prefetch", *TINY) as process:
        descendant_named(process, "dpkg")
        eventually(lambda: list(empty.cache.glob("v1/tmp/*/tree/usr/bin/*")))
        process_tree = descendants(process.pid)
        process.send_signal(number)
        assert process.wait() == (130 if number == signal.SIGINT else -number)
    eventually(lambda: not any(map(is_alive, process_tree)))
    assert (empty.leftovers(), empty.entries("image")) == ([], [])
    with open("/proc/mounts") as mounts:
        assert empty.cwd.name.split()[-1] not in mounts.read()


def test_a_daemon_does_not_outlast_a_build_without_namespaces(empty):
    # It stands for the first tool of a build, which saves minutes.
    tool = empty.cwd / "mmdebstrap"
    tool.write_text(f"#!/bin/sh\nsetsid sleep 999 &\necho $! > '{empty.cwd}/pid'\nexit 1")
    tool.chmod(0o755)
    replaced = in_own_mounts("mount --bind mmdebstrap /usr/bin/mmdebstrap")
    plain = empty.but(prefix=(*replaced, empty.binary.with_name("without"), "namespaces"))
    assert plain("prefetch", "-q", *TINY).returncode == 125
    assert not is_alive(int((empty.cwd / "pid").read_text()))


def test_a_full_disk_leaves_nothing(empty):
    script = (
        "mkdir cache; mount -t tmpfs -o size=70m tmpfs cache;trap 'ls -A cache/v1/{tmp,image}' EXIT"
    )
    run = empty.but(prefix=in_own_mounts(script))("prefetch", "-q", *TINY)
    assert (run.returncode, run.stdout) == (125, b"cache/v1/image:\n\ncache/v1/tmp:\n")
    assert b"filled up" in run.stderr


@pytest.mark.on("qemu", "gvisor")
def test_a_full_disk_leaves_no_half_of_a_snapshot(fresh):
    script = (
        "mv cache full; mkdir cache; mount -t tmpfs -o size=2m tmpfs cache;"
        "mkdir -p cache/v1/image; mount --bind full/v1/image cache/v1/image;"
        "trap 'ls -A cache/v1/{tmp,snapshot}' EXIT"
    )
    run = fresh.but(prefix=in_own_mounts(script))("run", "-q", "-l", "sh", "true")
    assert (run.returncode, run.stdout) == (125, b"cache/v1/snapshot:\n\ncache/v1/tmp:\n")
    assert re.search(rb"(?i)no space left on device.*; .*room", run.stderr)


def test_a_failed_build_names_the_cause(empty):
    (empty.cwd / "tiny.toml").write_text('packages = ["no-such-package-anywhere"]')
    assert_refused(
        empty("prefetch", "-q", *TINY), "no-such-package-anywhere", "build.log", status=125
    )
    assert empty.leftovers() == []


def test_offline_builds_nothing(empty):
    run = empty.but(env={"CLOCHE_OFFLINE": "1"})("run", "print(1)")
    assert_refused(run, "offline", "cloche prefetch", status=125)


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ("version = 2", ["version is 2", "upgrade"]),
        ("pakages = []", ["'pakages'", "packages"]),
        ('packages = "jq"', ["packages must be a list"]),
        ('packages = ["--hook=x"]', ["'--hook=x'", "package name"]),
        ('pip = ["-r/etc/passwd"]', ["not a package of PyPI"]),
        ("packages = [", ["line 1", "TOML"]),
        ("[`\n", ["line 1", "TOML"]),
        ("é = 1", ["line 1", "TOML"]),
        ("a.b.c.d.e.f = 1", ["nested"]),
        pytest.param("a." * 200_000 + "a = 1", ["2000 dots"], id="endless dots"),
    ],
)
def test_a_bad_recipe(empty, recipe, words):
    (empty.cwd / "tiny.toml").write_text(recipe)
    assert_refused(empty("run", "print(1)", *TINY), "tiny.toml", *words)


@pytest.mark.on("qemu", "gvisor")
def test_a_disk_that_fills_during_a_run_is_not_blamed_on_the_code(fresh_with_snapshot):
    fresh_with_snapshot.sh(
        "true"
    )  # It learns about the host, which it could not note from another disk.
    script = "mount -t tmpfs -o size=20m tmpfs cache/v1/tmp"
    code = "dd if=/dev/zero of=f bs=1M count=40 conv=fsync"
    result = fresh_with_snapshot.but(prefix=in_own_mounts(script)).json("-lsh", code)
    if fresh_with_snapshot.backend == "qemu":
        assert result["error"]["message"].count("check that the cache's disk has room") == 1
    else:
        assert (result["exit_code"], "cache disk is full" in result["warnings"][0]) == (1, True)
