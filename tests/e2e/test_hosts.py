"""Hosts that lack a layer get what is left, are told so, and can refuse it."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, assert_refused, cgroups_of, descendant_named, in_own_mounts
from service import Server

pytestmark = pytest.mark.on("qemu")


def lacking(cloche, features):
    without = cloche.binary.parent / "without"
    return cloche.but(
        prefix=(*cloche.prefix, without, features), env=cloche.env | {"CLOCHE_KVM": "0"}
    )


def layers_of(cloche):
    return json.loads(cloche("doctor", "--json").stdout)["isolation"]["layers"]


def needs(cloche, layer):
    if layer not in layers_of(cloche):
        pytest.skip(f"this host has no {layer} layer to fall back on")


def test_doctor_agrees_with_a_result(cloche):
    report = json.loads(cloche("doctor", "--json").stdout)
    assert report["ready"]
    assert report["isolation"] == cloche.result("")["isolation"]
    missing = {c["name"]: c["remedy"] for c in report["checks"] if c["status"] == "missing"}
    assert sorted(missing) == sorted(report["isolation"]["missing"])
    assert all(missing.values())


def test_an_ordinary_user_is_told_the_mode_once(ordinary):
    ordinary = ordinary.but(env=ordinary.env | {"CLOCHE_KVM": "0"})
    assert ordinary("run", "-q", "-l", "sh", "true").stderr == b""
    first, second = (ordinary("run", "-l", "sh", "whoami") for _ in range(2))
    assert first.stdout == second.stdout == b"user\n"
    assert b"emulated (TCG)" in first.stderr
    assert b"to get it" in first.stderr
    assert second.stderr == b""


def test_without_cgroups(ordinary):
    if "cgroup" in layers_of(ordinary):
        pytest.skip("this user has been granted cgroups, and the test cannot take them away")
    with ordinary.start("run", "-l", "sh", "echo up; cat", stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        assert not cgroups_of(descendant_named(process, "qemu"))
        assert b"no cgroup layer" in process.communicate()[1]
    run = ordinary("run", "--require", "vm,cgroup", "print(1)")
    assert_refused(run, "cgroup is required", "systemd-run", status=125)


def test_without_namespaces(cloche):
    needs(cloche, "lsm")
    cloche = lacking(cloche, "namespaces")
    for _ in range(2):
        run = cloche("run", "--json", "-l", "sh", "echo ran")
        result = json.loads(run.stdout)
        assert result["stdout"] == "ran\n"
        assert "namespaces" in result["isolation"]["missing"]
        assert b"no namespaces layer: user namespaces do not work" in run.stderr
    run = cloche("run", "-l", "sh", "--require", "namespaces", "echo ran")
    assert_refused(run, "namespaces is required", status=125)


def test_a_jail_that_has_worked_is_not_given_up_after_a_failure(cloche):
    wrapper, mark = cloche.cwd / "bwrap", cloche.cwd / "crowded"
    refusal = f"[ -e '{mark}' ] && echo 'bwrap: No space left on device' >&2 && exit 1"
    wrapper.write_text(f'#!/bin/sh\n{refusal}\nexec {shutil.which("bwrap")} "$@"')
    wrapper.chmod(0o755)
    with Server(cloche.but(env={"PATH": f"{cloche.cwd}:{os.environ['PATH']}"})) as server:
        server.wait_for_pool()
        mark.touch()
        assert "No space left" in server.post({"code": ""}).json["error"]["message"]
        mark.unlink()
        assert "namespaces" in server.run("")["isolation"]["layers"]


def test_where_apparmor_restricts_namespaces_the_remedy_names_the_program(ordinary, temp_root):
    restrict = "mount -t tmpfs tmpfs /proc/sys/kernel; "
    restrict += "echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    (clone := Path(tempfile.mkdtemp(dir=temp_root))).chmod(0o755)
    shutil.copytree(ROOT / "tools", clone / "tools")
    shutil.copy(ROOT / "dev", clone)
    user = ordinary.but(prefix=in_own_mounts(restrict) + ordinary.prefix)
    early = user.but(binary=clone / "dev")("run", "1")
    assert (early.returncode, (clone / "build").exists()) == (1, False)
    command = early.stderr.decode().splitlines()[-1].strip()
    assert f" {clone}/build/cloche flags=(unconfined) {{ userns, }}" in command

    (clone / "build").mkdir()
    built = user.but(binary=shutil.copy(user.binary, clone / "build"))
    refused = built.but(prefix=(*built.prefix, user.cwd / "without", "namespaces"))
    assert command in refused("doctor").stdout.decode()


def test_with_no_jail_at_all_the_operator_must_agree(cloche):
    cloche = lacking(cloche, "namespaces,landlock")
    assert_refused(cloche("run", "-q", "-l", "sh", "echo ran"), "allow_unjailed", status=125)
    assert cloche("doctor").returncode == 1
    willing = cloche.but(env=cloche.env | {"CLOCHE_ALLOW_UNJAILED": "true"})
    result = willing.result("echo ran", language="shell")
    assert result["stdout"] == "ran\n"
    assert {"kvm", "namespaces", "lsm"} <= set(result["isolation"]["missing"])


@pytest.mark.parametrize(("absent", "left"), [("namespaces", "lsm"), ("landlock", "namespaces")])
def test_the_jail_holds_with_either_layer_alone(ordinary, absent, left):
    """As an ordinary user, the VMM owns the snapshot, so this is the hardest case."""
    needs(ordinary, left)
    folder = ordinary.binary.parent
    probe = lacking(ordinary, absent).but(binary=folder / "unit-tests")
    run = probe("--gtest_filter=JailTest.*")
    assert run.returncode == 0, run.stdout.decode()
    assert run.stdout.count(b"[       OK ]") >= 5


@pytest.mark.parametrize("layer", ["kvm", "gvisor"])
def test_a_required_layer_is_refused_before_anything_runs(fresh, layer):
    run = fresh.but(env={"CLOCHE_KVM": "0"})("run", "--require", layer, "print(1)")
    assert_refused(run, f"{layer} is required", status=125)
    assert fresh.entries("snapshot") == []


def test_a_missing_qemu_names_its_package(cloche):
    cloche = cloche.but(env={"PATH": "/nowhere"})
    assert_refused(cloche("run", "print(1)"), "apt-get install qemu-system-", status=125)
    doctor = cloche("doctor")
    assert doctor.returncode == 1
    assert b"apt-get install qemu-system-" in doctor.stdout


def test_a_qemu_that_does_not_start_is_quoted(cloche):
    broken = cloche.but(env={"CLOCHE_QEMU": cloche.cwd / "qemu"})
    assert_refused(broken("run", "1"), "was not found", "the setting `qemu`", status=125)
    (cloche.cwd / "qemu").write_text("#!/bin/sh\necho 'libfdt.so is missing' >&2; exit 127")
    (cloche.cwd / "qemu").chmod(0o755)
    assert_refused(broken("run", "1"), "does not start (libfdt.so is missing)", status=125)


def test_the_vmm_is_never_root(cloche):
    if os.geteuid() != 0:
        pytest.skip("vmm_user applies only under root")
    run = cloche.but(env={"CLOCHE_VMM_USER": "root"})("run", "print(1)")
    assert_refused(run, "vmm_user", "privileged")
