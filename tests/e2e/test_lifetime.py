"""Whatever ends `cloche`, nothing outlives it."""

import os
import signal

import pytest

from harness import (
    cgroups_of,
    descendant_named,
    descendants,
    eventually,
    first_vmm_of,
    is_alive,
    proc,
)

pytestmark = pytest.mark.on("gvisor", "qemu")
SLEEPER = ("run", "-l", "sh", "-t", "3000", "echo up; sleep 3000")


def assert_vanishes(cloche, process, *victims):
    process_tree = descendants(process.pid)
    cgroups = set().union(*map(cgroups_of, process_tree))
    assert process_tree
    for victim in victims:
        os.kill(victim, signal.SIGKILL)
    process.wait()
    eventually(lambda: not any(map(is_alive, process_tree)))
    assert cloche.leftovers() == []
    return [folder for folder in cgroups if folder.exists()]


@pytest.mark.parametrize("stage", ["guard", "boot", "cold boot", "restore", "code"])
def test_sigkill_at_each_stage(cloche, fresh, stage):
    cloche = fresh if stage == "boot" else cloche
    with cloche.start(*SLEEPER, *(["--cold"] if stage == "cold boot" else [])) as process:
        descendant_named(process, "") if stage == "guard" else first_vmm_of(process)
        if stage == "code":
            assert process.stdout.readline() == b"up\n"
        assert assert_vanishes(cloche, process, process.pid) == []


def test_sigkill_while_a_snapshot_is_written(fresh):
    with fresh.start(*SLEEPER) as process:
        if fresh.backend == "qemu":
            eventually(lambda: int(proc(process.pid, "io").split("wchar:")[1].split()[0]) > 2**24)
        else:
            eventually(lambda: any(fresh.cache.glob("v1/tmp/*/pages.img")), pause=0.001)
        process.kill()
    assert fresh.sh("echo well") == "well\n"
    assert (fresh.leftovers(), len(fresh.entries("snapshot"))) == ([], 1)


def test_the_vmm_dies_even_if_its_guard_is_killed_too(cloche):
    with cloche.start(*SLEEPER) as process:
        assert process.stdout.readline() == b"up\n"
        guard = descendant_named(process, "cloche-jail")
        process.send_signal(signal.SIGSTOP)
        for folder in assert_vanishes(cloche, process, guard, process.pid):
            # Cloche itself sweeps these only when they are a minute old.
            for members in *folder.glob("*/cgroup.procs"), folder / "cgroup.procs":
                eventually(lambda file=members: not file.read_text())
                members.parent.rmdir()


def test_a_vmm_that_dies_is_an_error_and_the_code_is_not_run_again(cloche):
    with cloche.start(*SLEEPER) as process:
        assert process.stdout.readline() == b"up\n"
        os.kill(first_vmm_of(process), signal.SIGKILL)
        out, err = process.communicate()
    assert (process.returncode, out) == (125, b"")
    name = "QEMU" if cloche.backend == "qemu" else "gVisor"
    assert f"the sandbox stopped unexpectedly ({name} got signal 9)" in err.decode()


def test_a_frozen_vmm_times_out(cloche):
    with cloche.start(*SLEEPER, "-t", "3") as process:
        assert process.stdout.readline() == b"up\n"
        vmm = first_vmm_of(process)
        os.kill(vmm, signal.SIGSTOP)
        assert process.wait() == 124
    assert not is_alive(vmm)
