"""The cache is shared safely, heals itself, and keeps to its cap."""

import json
import os
import shutil
import subprocess

import pytest


def starts(cloche, runs=2):
    results = [cloche.result("echo well", language="shell") for _ in range(runs)]
    assert [result["stdout"] for result in results] == ["well\n"] * runs
    return [result["start"] for result in results]


def test_several_processes_share_one_boot(fresh):
    processes = [fresh.start("run", "--json", "-l", "sh", "true") for _ in range(4)]
    results = [json.loads(process.communicate()[0]) for process in processes]
    assert sorted(result["start"] for result in results) == ["boot"] + ["snapshot"] * 3
    assert (len(fresh.entries("snapshot")), fresh.leftovers()) == (1, [])


@pytest.mark.on("qemu")
def test_limits_within_a_size_class_cost_no_boot(cloche):
    assert cloche.result("", "-m", "300", "--disk", "7", "--cpus", "0.5")["start"] == "snapshot"


def test_a_cold_run_makes_no_snapshot(fresh):
    fresh.sh("true", "--cold")
    assert fresh.entries("snapshot") == []


@pytest.mark.on("gvisor", "qemu")
@pytest.mark.parametrize("damage", ["cut short", "unreadable"])
def test_a_damaged_snapshot_is_made_again_once(fresh_with_snapshot, damage):
    (snapshot,) = fresh_with_snapshot.entries("snapshot")
    memory, state = (
        ("memory", "state")
        if fresh_with_snapshot.backend == "qemu"
        else ("pages.img", "checkpoint.img")
    )
    file = snapshot / (memory if damage == "cut short" else state)
    before = file.stat()
    file.chmod(0o644)
    os.truncate(file, before.st_size // 2)
    if damage != "cut short":  # Nothing but a restore can tell.
        os.truncate(file, before.st_size)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert starts(fresh_with_snapshot) == ["boot", "snapshot"]


@pytest.mark.on("qemu")
def test_a_new_vmm_gets_new_snapshots(fresh):
    usual = shutil.which(f"qemu-system-{os.uname().machine}")
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(usual)))
    (fresh.cwd / "bin").mkdir()
    for part in ("lib", "share"):
        (fresh.cwd / part).symlink_to(f"{prefix}/{part}")
    program = shutil.copy(usual, fresh.cwd / "bin")
    cloche = fresh.but(env={"CLOCHE_QEMU": program})
    assert starts(cloche) == ["boot", "snapshot"]
    os.utime(program, (1, 1))
    assert starts(cloche) == ["boot", "snapshot"]


def test_the_cap_spares_only_what_is_in_use(fresh_with_snapshot):
    cloche = fresh_with_snapshot.but(env={"CLOCHE_CACHE_MAX_MB": "1"})
    first = cloche.entries("snapshot")
    cloche.out("pass")
    assert len(first) == len(cloche.entries("snapshot")) == len(cloche.entries("image")) == 1
    assert cloche.entries("snapshot") != first


def test_prefetch_list_and_prune(fresh):
    assert fresh("prefetch", "-q", "-l", "sh", "--arch", os.uname().machine).stderr == b""
    assert starts(fresh.but(env={"CLOCHE_OFFLINE": "1"}), 1) == ["snapshot"]
    assert b"shell, 512 MB" in fresh("cache", "list").stdout
    assert fresh("cache", "prune").stdout.startswith(b"removed 1 ")
    assert (fresh.entries("snapshot"), bool(fresh.entries("image"))) == ([], True)
    fresh("cache", "prune", "--all")
    assert fresh.entries("image") == []


def test_the_cache_is_private(fresh):
    fresh("cache", "list")
    assert (fresh.cache / "v1").stat().st_mode & 0o777 == 0o700


def test_a_prune_spares_what_a_run_is_using(fresh_with_snapshot):
    with fresh_with_snapshot.start(
        "run", "-l", "sh", "echo up; cat", stdin=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"up\n"
        assert fresh_with_snapshot("cache", "prune", "--all").stdout.startswith(b"removed 0 ")
