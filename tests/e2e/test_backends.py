"""Choosing a backend, and what is special to those that are not VMs."""

import json
import os
import signal
import subprocess

import pytest

from harness import (
    assert_refused,
    cgroups_of,
    descendant_named,
    descendants,
    eventually,
    is_alive,
    proc,
)
from registries import Registries
from service import Server

NOT_VMS = "gvisor", "container"


@pytest.fixture
def cloche(cloche):
    return cloche.but(env={"CLOCHE_ALLOW_UNLIMITED": "true"})


def backends_of(cloche):
    return {it["name"]: it for it in json.loads(cloche("doctor", "--json").stdout)["backends"]}


def test_doctor_and_a_run_name_what_a_backend_lacks(cloche):
    old = cloche.cwd / "old"
    old.write_text("#!/bin/sh\necho runsc version 0.0~20221219.0\n")
    old.chmod(0o755)
    lacking = cloche.but(env=cloche.env | {"CLOCHE_RUNSC": old, "CLOCHE_FIRECRACKER": "/absent"})
    found = backends_of(lacking)
    assert [it["status"] for it in found.values()] == ["ok", "missing", "missing", "ok"]
    assert "backports" in found["gvisor"]["remedy"]
    assert_refused(lacking("run", "--backend=gvisor", "1"), "2024", "backports", status=125)
    assert_refused(lacking("run", "--backend=firecracker", "1"), "'/absent'", status=125)


def test_auto_is_a_vm_or_nothing(cloche):
    without = cloche.but(env=cloche.env | {"CLOCHE_QEMU": "/absent", "CLOCHE_KVM": "0"})
    assert_refused(without("run", "1"), "'/absent'", status=125)
    chosen = without.but(env=without.env | {"CLOCHE_BACKEND": "container"})
    assert (chosen.out("print(1)"), chosen("doctor").returncode) == ("1\n", 0)
    assert_refused(chosen("run", "--backend=auto", "1"), "'/absent'", status=125)
    assert_refused(chosen("run", "--require=vm", "1"), "vm is required", "container", status=125)


def test_a_server_allows_only_vms_unless_it_is_told_otherwise(cloche):
    keys = '[keys.friend]\nsecret = "friend"\nbackends = ["container"]'
    with Server(cloche, config=keys) as server:
        for backend in NOT_VMS:
            for route, body in ("/execute", {"code": ""}), ("/v1/sessions", {}):
                reply = server.ask("POST", route, body | {"backend": backend.upper()})
                reply.assert_refused(400, "invalid_request", "forbidden", "backends")
        result = server.post({"code": "", "backend": "container"}, key="friend").json
        assert result["isolation"]["backend"] == "container"


def test_a_caller_who_names_no_backend_gets_one_that_it_may_have(cloche):
    keys = '[keys.stranger]\nsecret = "stranger"\nbackends = ["gvisor"]'
    with Server(cloche, config=keys, backend="container") as server:
        server.post({"code": "", "backend": "qemu"}).assert_refused(400, "invalid_request")
        for key, backend in (None, "container"), ("stranger", "gvisor"):
            assert server.post({"code": ""}, key=key).json["isolation"]["backend"] == backend
            opened = server.ask("POST", "/v1/sessions", {}, key=key).json["id"]
            cell = server.ask("POST", f"/v1/sessions/{opened}/execute", {"code": ""}, key=key)
            assert cell.json["isolation"]["backend"] == backend


def test_an_image_whose_mount_points_are_links_is_refused(cloche):
    script = """mkdir -p tree/proc; ln -s / tree/sys; mkfs.erofs --quiet root tree
    touch kernel modules inventory; zstd -q root kernel modules inventory
    sha256sum *.zst > SHA256SUMS
    echo "architecture = '$(uname -m)'" > cloche-image.toml
    tar -cf image.tar cloche-image.toml SHA256SUMS *.zst"""
    subprocess.check_call(["sh", "-ec", script], cwd=cloche.cwd)
    assert cloche("image", "import", "image.tar", "--name", "linked").returncode == 0
    run = cloche("run", "-q", "--backend=container", "--image=linked", "1")
    assert_refused(run, "/sys is not a folder", status=125)


@pytest.mark.parametrize("backend", NOT_VMS)
def test_an_ordinary_user_without_cgroups_must_agree(ordinary, backend):
    if backends_of(ordinary)["container"]["status"] == "ok":
        pytest.skip("this user has been granted cgroups, and the test cannot take them away")
    runsc = ordinary.cwd / "runsc"
    subprocess.check_call(["sh", "-c", 'cp "$(command -v runsc)" "$0"', runsc])
    ordinary = ordinary.but(env=ordinary.env | {"CLOCHE_BACKEND": backend, "CLOCHE_RUNSC": runsc})
    assert_refused(ordinary("run", "1"), "memory_mb and cpus", "allow_unlimited", status=125)
    willing = ordinary.but(env=ordinary.env | {"CLOCHE_ALLOW_UNLIMITED": "true"})
    # This user owns the unpacked image.
    result = willing.result("touch /usr/x || chmod 777 /usr || id -un", language="shell")
    assert (result["stdout"], result["isolation"]["missing"]) == ("user\n", ["cgroup"])
    assert (len(willing.entries("tree")), willing("cache", "prune").returncode) == (1, 0)
    assert willing.entries("tree") == willing.leftovers() == []


@pytest.mark.parametrize("backend", NOT_VMS)
def test_sigkill_leaves_nothing_and_nothing_was_root(cloche, backend):
    with cloche.start(
        "run", f"--backend={backend}", "-l", "sh", "setsid sleep 999 & echo up; wait"
    ) as run:
        assert run.stdout.readline() == b"up\n"
        guard, *family = descendants(run.pid)
        uids = {
            proc(pid, "status").partition("Uid:")[2].split()[1] for pid in family if is_alive(pid)
        }
        cgroups = cgroups_of(family[0])
        run.send_signal(signal.SIGKILL)
    assert len(uids) == 1
    assert uids != {"0"}
    eventually(lambda: not any(map(is_alive, [guard, *family])))
    assert not any(folder.exists() for folder in cgroups)


def test_a_container_is_in_every_layer_that_its_result_lists(cloche):
    with cloche.start(
        "run", "--backend=container", "-l", "sh", "exec cat", stdin=subprocess.PIPE
    ) as run:
        pid = descendant_named(run, "cat")
        for kind in "user", "pid", "mnt", "net", "ipc", "uts", "cgroup":
            assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
        assert "CapBnd:\t0000000000000000\n" in proc(pid, "status")
        run.communicate()
    code = """
import ctypes, errno, socket
libc = ctypes.CDLL(None, use_errno=True)
for call, first in (libc.unshare, 0x10000000), (libc.syscall, 425), (libc.socket, socket.AF_ALG):
    print(call(first, 5, 0), errno.errorcode[ctypes.get_errno()])"""
    assert cloche.out(code, "--backend=container") == "-1 ENOSYS\n" * 3  # 425 is io_uring_setup.


@pytest.mark.parametrize("backend", NOT_VMS)
def test_packages_come_as_a_folder(island, islander, backend):
    Registries(island.site).wheel("helper")
    user = islander.but(env=islander.env | {"CLOCHE_ALLOW_UNLIMITED": "true"})
    code = "import helper; print(helper.__file__)"
    path = user.out(code, f"--backend={backend}", "--no-validation", "-p", "helper==1.0")
    assert path.startswith("/opt/packages/pypi/")
