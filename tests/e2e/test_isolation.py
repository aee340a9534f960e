"""What code can see from inside, and what the VMM is given outside."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import (
    cgroups_of,
    descendant_named,
    descendants,
    eventually,
    first_vmm_of,
    open_files,
    proc,
)

pytestmark = pytest.mark.on("gvisor", "qemu")


def test_code_sees_none_of_the_hosts_files(cloche):
    secret = cloche.cwd / "secret"
    secret.write_text("x")
    code = 'test -e "$1" || echo absent; ls -A /tmp /var/tmp /dev/shm | grep -v "[:]"; cat /dev/vd?'
    result = cloche.result(code, "--", str(secret), language="shell")
    assert result["stdout"].split() == ["absent"]
    assert result["stderr"].count("Permission denied") == (2 if cloche.backend == "qemu" else 0)


def test_code_sees_none_of_the_hosts_environment(cloche):
    names = cloche.but(env={"SECRET": "x"}).out("import os; print(*sorted(os.environ))")
    assert names == "HOME LANG LOGNAME PATH SHELL TERM USER\n"


def test_code_sees_none_of_the_hosts_processes(cloche):
    assert cloche.sh("ps --ppid 2 -p 2 --deselect -o comm=").split() == ["init", "bash", "ps"]


def test_the_only_interface_is_loopback(cloche):
    code = "tail -n +3 /proc/net/dev | cut -d: -f1; tail -n +2 /proc/net/route | grep -v ^lo || :"
    assert cloche.sh(code).split() == ["lo"]


def test_code_can_write_nowhere_but_its_scratch_space(cloche):
    code = r"""
find / \( -path /proc -o -path /usr/share -o -path /usr/lib -o -path /sys/devices \) -prune \
  -o -type d -writable -print -prune 2>/dev/null | sort
touch /usr/lib/x 2>&1
"""
    assert cloche.result(code, language="shell")["stdout"].splitlines() == [
        *["/dev/mqueue"] * (cloche.backend == "qemu"),
        *("/dev/shm", "/home/user", "/mnt/data", "/tmp", "/var/tmp", "/workspace"),
        "touch: cannot touch '/usr/lib/x': Read-only file system",
    ]


def test_code_cannot_become_root_or_leave_its_limits(cloche):
    code = """
id; grep -E '^Cap(Prm|Eff)' /proc/self/status; setpriv --dump 2>&1 | grep no_new_privs
try() { bash -c "$1" >/dev/null 2>&1 && echo "succeeded: $1"; }
try 'su -c true'; try 'unshare -r true'; try 'kill -0 1'; try ': < /proc/1/mem'
try 'echo max > /sys/fs/cgroup/code/memory.max'; try 'echo 0 > /sys/fs/cgroup/cgroup.procs'
try 'echo x > /dev/vport*'; try 'ulimit -n 5000'; try true
"""
    assert cloche.sh(code).splitlines() == [
        "uid=1000(user) gid=1000(user) groups=1000(user)",
        "CapPrm:\t0000000000000000",
        "CapEff:\t0000000000000000",
        "no_new_privs: 1",
        "succeeded: true",
    ]


def test_nothing_remains_from_the_run_before(cloche):
    places = "~/trace /tmp/trace /var/tmp/trace /dev/shm/trace"
    code = f"ls {places} 2>/dev/null; pgrep sleep; touch {places}; sync; sleep 600 >&- 2>&- &"
    assert [cloche.sh(code), cloche.sh(code)] == ["", ""]


@pytest.mark.on("qemu")
def test_the_vmm_is_in_every_layer_that_its_result_lists(cloche):
    layers = cloche.result("")["isolation"]["layers"]
    code = "echo up; cat"
    secretive = cloche.but(env={"SECRET": "x"})
    with secretive.start("run", "-l", "sh", code, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        vmm = descendant_named(process, "qemu")
        status = dict(re.findall(r"(\w+):\s+(.*)", proc(vmm, "status")))
        assert {"vm", "seccomp", "unprivileged"} <= set(layers)
        assert "0" not in status["Uid"].split() + status["Gid"].split() + status["Groups"].split()
        assert (int(status["CapEff"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
        assert "SECRET" not in proc(vmm, "environ")
        assert bool(cgroups_of(vmm)) == ("cgroup" in layers)
        for kind in ("user", "pid", "mnt", "ipc", "uts", "net"):
            is_new = os.readlink(f"/proc/{vmm}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
            assert is_new == ("namespaces" in layers)

        cached = re.compile(r"/v1/(image|snapshot)/")
        held = [fd for fd, path in open_files(vmm).items() if cached.search(path)]
        assert len(held) >= 2
        for fd in held:
            flags = int(re.search(r"flags:\s+(\d+)", proc(vmm, f"fdinfo/{fd.name}"))[1], 8)
            assert (flags & os.O_ACCMODE, fd.stat().st_mode & 0o777) == (os.O_RDONLY, 0o444)
        maps = [line for line in proc(vmm, "maps").splitlines() if cached.search(line)]
        assert maps
        assert all(line.split()[1].endswith("p") for line in maps)


@pytest.mark.on("gvisor")
def test_a_restored_gvisor_is_jailed_and_nothing_holds_its_snapshot(cloche):
    secretive = cloche.but(env={"SECRET": "x"})
    with secretive.start("run", "-l", "sh", "echo up; cat", stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        eventually(lambda: all(proc(pid, "comm") != "runsc\n" for pid in descendants(process.pid)))
        sentry = first_vmm_of(process)
        status = dict(re.findall(r"(\w+):\s+(.*)", proc(sentry, "status")))
        assert "0" not in status["Uid"].split() + status["Gid"].split()
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        if "--directfs=false" in proc(sentry, "cmdline"):
            assert int(status["CapEff"], 16) == 0
        assert ("SECRET" in proc(sentry, "environ"), bool(cgroups_of(sentry))) == (False, True)
        for kind in ("user", "pid", "mnt", "ipc", "uts", "net"):
            assert os.readlink(f"/proc/{sentry}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
        assert [
            line.split(":")[0].strip() for line in proc(sentry, "net/dev").splitlines()[2:]
        ] == ["lo"]
        assert [path for path in Path(f"/proc/{sentry}/root").rglob("*") if path.is_file()] == []

        held = {
            fd: path for pid in descendants(process.pid) for fd, path in open_files(pid).items()
        }
        assert [path for path in held.values() if "/snapshot/" in path] == []
        images = [fd for fd, path in held.items() if path.endswith("image.erofs")]
        assert {os.statvfs(image).f_flag & os.ST_RDONLY for image in images} == {os.ST_RDONLY}
        # It was pinned only so that runsc would count the CPUs.
        eventually(lambda: os.sched_getaffinity(sentry) == os.sched_getaffinity(0))
