"""Choosing a backend, and what is special to those that are not VMs."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from deployments import missing_layers
from each_backend import NO_CGROUPS
from harness import (
    assert_refused,
    cgroups_of,
    delegated_cgroups,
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


@pytest.mark.parametrize(("version", "is_new_enough"), [("1.16.0", False), ("1.16.1", True)])
def test_a_firecracker_whose_vsock_can_hang_is_refused(cloche, version, is_new_enough):
    program = cloche.cwd / "firecracker"
    program.write_text(f"#!/bin/sh\necho Firecracker v{version}\n")
    program.chmod(0o755)
    report = backends_of(cloche.but(env={"CLOCHE_FIRECRACKER": program}))["firecracker"]
    assert ("1.16.1 or later" not in str(report)) == is_new_enough


def default_of(cloche):
    checks = json.loads(cloche("doctor", "--json").stdout)["checks"]
    return next(check for check in checks if check["name"] == "default")


def backend_of(cloche, *flags):
    return cloche.result("", *flags, language="shell")["isolation"]["backend"]


@pytest.fixture
def no_kvm(cloche):
    if "cgroup" in missing_layers(cloche):
        pytest.skip(NO_CGROUPS)
    return cloche.but(env={"CLOCHE_KVM": "0"})


def test_without_kvm_auto_is_gvisor_unless_a_request_needs_a_vm(no_kvm):
    assert backend_of(no_kvm) == backend_of(no_kvm, "--require=gvisor") == "gvisor"
    for flag in "--require=vm", "--require=lsm", "--limit=disk_write_mb_s=5":
        assert backend_of(no_kvm, flag) == "qemu"
    assert backend_of(no_kvm.but(env=no_kvm.env | {"CLOCHE_REQUIRE": "vm"})) == "qemu"
    check = default_of(no_kvm)
    assert (check["status"], check["detail"][:31]) == ("ok", "gvisor, because there is no KVM")


def test_a_pool_serves_a_request_that_needs_a_vm_with_one(no_kvm):
    with Server(no_kvm, pool=1, pool_languages="sh") as server:
        for fields in {"require": ["vm"]}, {"limits": {"disk_write_mb_s": 5}}, {}:
            server.run("", language="sh", **fields)
            server.wait_for_pool()
            result = server.run("", language="sh", **fields)
            expected = "qemu" if fields else "gvisor"
            assert (result["start"], result["isolation"]["backend"]) == ("pool", expected)


@pytest.mark.parametrize("state", ["absent", "broken"])
def test_without_a_runsc_that_works_auto_emulates_and_says_so_once(no_kvm, state):
    runsc = no_kvm.cwd / "runsc"
    if state == "broken":  # No shell is in its jail, so it can do no more than this.
        runsc.write_text("#!/bin/sh\necho runsc version release-20260101.0\n")
        runsc.chmod(0o755)
    lacking = no_kvm.but(env=no_kvm.env | {"CLOCHE_RUNSC": runsc})
    first, second = (lacking("run", "--json", "-l", "sh", "true") for _ in range(2))
    assert (json.loads(first.stdout)["isolation"]["backend"], second.stderr) == ("qemu", b"")
    remedy = "install runsc" if state == "absent" else "repair runsc"
    assert re.search(f"code runs emulated.*{remedy}", first.stderr.decode())
    check = default_of(lacking)
    assert (check["status"], remedy in check["remedy"]) == ("missing", True)


def test_auto_is_never_a_container(cloche):
    absent = {"CLOCHE_QEMU": "/absent", "CLOCHE_RUNSC": "/absent", "CLOCHE_KVM": "0"}
    without = cloche.but(env=cloche.env | absent)
    assert_refused(without("run", "1"), "'/absent'", status=125)
    chosen = without.but(env=without.env | {"CLOCHE_BACKEND": "container"})
    assert (chosen.out("print(1)"), chosen("doctor").returncode) == ("1\n", 0)
    assert_refused(chosen("run", "--backend=auto", "1"), "'/absent'", status=125)
    assert_refused(chosen("run", "--require=vm", "1"), "vm is required", "container", status=125)


def test_a_server_allows_no_container_unless_it_is_told_to(cloche):
    keys = '[keys.friend]\nsecret = "friend"\nbackends = ["container"]'
    with Server(cloche, config=keys) as server:
        for route, body in ("/execute", {"code": ""}), ("/v1/sessions", {}):
            reply = server.ask("POST", route, body | {"backend": "CONTAINER"})
            reply.assert_refused(400, "invalid_request", "forbidden", "backends")
        for key, backend in (None, "gvisor"), ("friend", "container"):
            result = server.post({"code": "", "backend": backend}, key=key).json
            assert result["isolation"]["backend"] == backend


def test_a_caller_who_names_no_backend_gets_one_that_it_may_have(cloche):
    keys = '[keys.stranger]\nsecret = "stranger"\nbackends = ["gvisor"]'
    with Server(cloche, config=keys, backend="container") as server:
        server.post({"code": "", "backend": "qemu"}).assert_refused(400, "invalid_request")
        for key, backend in (None, "container"), ("stranger", "gvisor"):
            assert server.post({"code": ""}, key=key).json["isolation"]["backend"] == backend
            opened = server.ask("POST", "/v1/sessions", {}, key=key).json["id"]
            cell = server.ask("POST", f"/v1/sessions/{opened}/execute", {"code": ""}, key=key)
            assert cell.json["isolation"]["backend"] == backend


def import_image(cloche, script, name):
    """`script` makes the file `root`."""
    script += """
    touch kernel modules inventory; zstd -q root kernel modules inventory
    sha256sum *.zst > SHA256SUMS
    echo "architecture = '$(uname -m)'" > cloche-image.toml
    tar -cf image.tar cloche-image.toml SHA256SUMS *.zst"""
    subprocess.check_call(["bash", "-ec", script], cwd=cloche.cwd)
    assert cloche("image", "import", "image.tar", "--name", name).returncode == 0


def test_an_image_whose_mount_points_are_links_is_refused(cloche):
    script = "mkdir -p tree/proc; ln -s / tree/sys; mkfs.erofs --quiet root tree"
    import_image(cloche, script, "linked")
    run = cloche("run", "-q", "--backend=container", "--image=linked", "1")
    assert_refused(run, "/sys is not a folder", status=125)


@pytest.mark.parametrize("backend", NOT_VMS)
def test_an_ordinary_user_without_cgroups_must_agree(ordinary, backend):
    if backends_of(ordinary)["container"]["status"] == "ok":
        pytest.skip("this user has been granted cgroups, and the test cannot take them away")
    ordinary = ordinary.but(backend=backend)
    assert_refused(ordinary("run", "1"), "memory_mb and cpus", "allow_unlimited", status=125)
    willing = ordinary.but(env=ordinary.env | {"CLOCHE_ALLOW_UNLIMITED": "true"})
    # This user owns the image, and what is unpacked from it.
    result = willing.result("touch /usr/x || chmod 777 /usr || id -un", language="shell")
    assert (result["stdout"], result["isolation"]["missing"]) == ("user\n", ["cgroup"])
    assert len(willing.entries("tree")) == (backend == "container")
    assert willing("cache", "prune").returncode == 0
    assert willing.entries("tree") == willing.leftovers() == []


def test_an_ordinary_user_gets_gvisor_in_a_delegated_cgroup_and_else_is_told_how(ordinary):
    ordinary = ordinary.but(env=ordinary.env | {"CLOCHE_KVM": "0"})
    with delegated_cgroups("nobody") as enter:
        check = default_of(ordinary)
        assert re.match("qemu, because .* could not hold the limits", check["detail"])
        assert "Delegate=yes" in check["remedy"]

        granted = ordinary.but(prefix=(*enter, *ordinary.prefix))
        hog = granted.result("tail /dev/zero", "-m", "64", language="shell")
        assert (hog["isolation"]["backend"], hog["status"]) == ("gvisor", "out_of_memory")
        with (
            Server(granted) as server,
            server.client() as client,
            client.session(language="shell") as session,
        ):
            session.exec("x=1")
            session.checkpoint()
            session.exec("x=2")
            session.rollback()
            assert session.exec("echo $x").stdout == "1\n"


def test_the_programs_beside_runsc_are_in_its_jail(cloche):
    """A release has had `gvisor-bin` since 2026. Debian's has none, so this one is made up."""
    (cloche.cwd / "release/gvisor-bin").mkdir(parents=True)
    (cloche.cwd / "release/gvisor-bin/stand-in").write_text("here")
    (cloche.cwd / "link").symlink_to(shutil.copy(shutil.which("runsc"), cloche.cwd / "release"))
    user = cloche.but(env=cloche.env | {"CLOCHE_RUNSC": cloche.cwd / "link"}, backend="gvisor")
    with user.start("run", "--cold", "-l", "sh", "echo up; cat", stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"up\n"
        jail = Path(f"/proc/{descendants(run.pid)[2]}/root")
        assert (jail / "runsc").is_file()
        assert (jail / "gvisor-bin/stand-in").read_text() == "here"


def test_an_image_of_the_first_release_runs_from_a_folder(cloche):
    """Its file system has inline data, which gVisor cannot map."""
    script = """mkdir -p tree/{proc,sys,dev,run,tmp,var/tmp,home/user,opt/packages,usr/bin}
    cp --parents $(ldd /bin/bash | grep -o '/[^ ]*') tree; cp /bin/bash tree/usr/bin
    mkfs.erofs --quiet root tree"""
    import_image(cloche, script, "old")
    for start in "boot", "snapshot":
        result = cloche.result("echo $((6 * 7))", "--backend=gvisor", "--image=old", language="sh")
        assert (result["stdout"], result["start"]) == ("42\n", start)


@pytest.mark.parametrize("backend", NOT_VMS)
def test_sigkill_leaves_nothing_and_nothing_was_root(cloche, backend):
    with cloche.start(
        "run", f"--backend={backend}", "-l", "sh", "setsid sleep 999 & echo up; wait"
    ) as run:
        assert run.stdout.readline() == b"up\n"
        guard, *process_tree = descendants(run.pid)
        uids = {
            proc(pid, "status").partition("Uid:")[2].split()[1]
            for pid in process_tree
            if is_alive(pid)
        }
        cgroups = cgroups_of(process_tree[0])
        run.send_signal(signal.SIGKILL)
    assert len(uids) == 1
    assert uids != {"0"}
    eventually(lambda: not any(map(is_alive, [guard, *process_tree])))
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
def test_packages_come_as_a_folder(internet, networked, backend):
    Registries(internet.site).wheel("helper")
    user = networked.but(env=networked.env | {"CLOCHE_ALLOW_UNLIMITED": "true"})
    code = "import helper; print(helper.__file__)"
    path = user.out(code, f"--backend={backend}", "--no-validation", "-p", "helper==1.0")
    assert path.startswith("/opt/packages/pypi/")
