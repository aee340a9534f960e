"""Tests that need KVM or cgroup v2. `./dev test kvm` runs these."""

import json
from pathlib import Path
from shlex import quote
from unittest.mock import ANY

import pytest

from rig import NOBODY

pytestmark = pytest.mark.rig

# It answers one request with the key that it was sent, and prints that key.
ECHO_SITE = (
    "import re, socket, ssl; tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER);"
    "tls.load_cert_chain('/given/certificates/server.pem', '/given/certificates/server.key');"
    "peer = tls.wrap_socket(socket.create_server(('', 443)).accept()[0], server_side=True);"
    r"key = re.search(rb'(?i)x-api-key: (\S+)', peer.recv(9999))[1];"
    "print(key.decode(), flush=True); size = len(key) + 3;"
    r"peer.sendall(b'HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n<%s>\n' % (size, key))"
)


def test_cgroup_v2_holds_the_vmm(deployment, rig):
    """A probe joins the VMM's own cgroup, and tries for more than the VMM may have."""
    with deployment.session():
        cgroup = rig.run("find /sys/fs/cgroup -name 'cloche-vm-*'")
        names = rig.run(f"for pid in $(cat {cgroup}/cgroup.procs); do cat /proc/$pid/comm; done")
        assert deployment.backend[:4] in names
        memory, cpu, tasks = rig.run(f"cd {cgroup}; cat memory.max cpu.max pids.max").splitlines()
        assert cpu == "200000 100000"

        join = f"echo 0 > {cgroup}/cgroup.procs; echo 1000 > /proc/self/oom_score_adj"
        rig.run(f"({join}; for n in $(seq {tasks}); do sleep 20 & done); sleep 21")
        assert rig.run(f"cat {cgroup}/pids.events") != "max 0"
        assert rig.run(f"({join}; exec tail /dev/zero) 2> /dev/null; echo $?").endswith("137")
        assert int(memory) * 0.9 < int(rig.run(f"cat {cgroup}/memory.peak")) <= int(memory)
    rig.run(f"for n in $(seq 300); do [ -d {cgroup} ] || exit 0; sleep 1; done; false")


def test_a_vmm_starts_inside_its_cgroup_and_has_its_weight(deployment, rig):
    """To move a process takes a lock that the whole host shares. The kernel traces each move."""
    trace = "/sys/kernel/tracing"
    rig.run(f"[ -e {trace}/trace ] || mount -t tracefs none {trace}; echo > {trace}/trace")
    rig.run(f"echo 1 > {trace}/events/cgroup/cgroup_attach_task/enable")
    with deployment.session(language="shell") as session:
        cgroup = rig.run("find /sys/fs/cgroup -name 'cloche-vm-*'")
        # KVM's own threads follow their VMM.
        moves = f"grep cloche-vm- {trace}/trace | grep -v comm=kvm-; true"
        assert rig.run(moves) == ""
        assert "comm=sh" in rig.run(f"(echo 0 > {cgroup}/cgroup.procs); {moves}")

        session.exec("sleep 999 &")
        weights = []
        deployment.sh(
            "sleep 2; echo; sleep 2",
            on_stdout=lambda _: weights.append(rig.run(f"cat {cgroup}/cpu.weight")),
        )
        assert weights == ["1"]


def test_a_checkpoint_writes_only_the_memory_that_is_used(deployment, rig):
    def written_mb():
        return int(rig.run("sync; cat /sys/block/vda/stat").split()[6]) // 2048

    with deployment.session(language="shell") as session:
        session.exec("true")
        before = written_mb()
        session.checkpoint()
        assert 0 < written_mb() - before < 256  # Of 512.


def test_an_allowed_name_is_reached(deployment, rig):
    serve = 'python3 -c \'import socket; socket.create_server(("", 81)).accept()[0].send(b"hi")\''
    rig.run(f"{serve} > /dev/null 2>&1 &")
    rig.run("until grep -q ':0051 0*:0000 0A' /proc/net/tcp; do sleep 1; done")
    assert (
        deployment.sh("cat < /dev/tcp/site.test/81", allowed_domains=["site.test:81"]).stdout
        == "hi"
    )


def test_a_secret_reaches_its_host_and_not_the_code(open_deployment, rig):
    rig.run(f"python3 -c {quote(ECHO_SITE)} > /work/heard 2>&1 &")
    rig.run("until grep -q ':01BB 0*:0000 0A' /proc/net/tcp; do sleep 1; done")
    with open_deployment(extra_ca="/given/certificates/ca.pem") as deployment:
        result = deployment.sh(
            'curl -sS -H "X-Api-Key: $TOKEN" https://allowed.test; env | grep -c hunter2',
            secrets={"TOKEN": {"value": "hunter2", "hosts": ["allowed.test"]}},
        )
    assert (result.stdout, rig.run("cat /work/heard")) == ("<*******>\n0\n", "hunter2"), result


def test_a_saved_session_opens_on_the_next_server(open_deployment, rig):
    data_dir = rig.run("mktemp -u -p /work/user")
    with open_deployment(data_dir=data_dir) as first:
        session = first.session(language="shell", detached=True)
        assert session.exec("kept=variable; echo file > file").ok
        session.pause()
    with open_deployment(data_dir=data_dir) as second:
        again = second.client.attach(session.id)
        assert again.exec("echo $kept; cat file").stdout == "variable\nfile\n"
        again.close()


def test_auto_prefers_firecracker(rig, firecracker):
    report = json.loads(rig.run(rig.cloche("root", "doctor", "--json")))
    assert report["isolation"]["backend"] == ("firecracker" if firecracker else "qemu")
    assert report["isolation"]["missing"] == []


def test_an_ordinary_user_gets_gvisor_in_a_scope_of_their_own_systemd(rig):
    """The command shares its cgroup with a shell, as in a terminal, so it has to ask for one."""
    if not Path("/usr/lib/systemd/user/dbus.socket").exists():
        pytest.skip("this host lacks systemd or dbus-user-session, and the rig runs its programs")
    home, manager = f"/run/user/{NOBODY}", f"/sys/fs/cgroup/user@{NOBODY}.service"
    user = f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups"
    user += f" env HOME=/work/user XDG_RUNTIME_DIR={home}"
    rig.run(f"mkdir -p /run/systemd/system {home} {manager}; chown -R {NOBODY} {home} {manager}")
    rig.run(
        f"(echo 0 > {manager}/cgroup.procs; exec {user} /lib/systemd/systemd --user) >&- 2>&- &"
    )
    rig.run(f"for n in $(seq 300); do [ -S {home}/bus ] && exit; sleep 1; done; false")

    command = "CLOCHE_CACHE_DIR=/work/user CLOCHE_KVM=0 /given/cloche run -q --json -t 600"
    command += " -m 64 --cpus 0.5 -l sh 'nproc; tail /dev/zero'; true"
    output = rig.run(
        f"{user} systemd-run --user -q --pipe --unit app-terminal sh -c {quote(command)}"
    )
    result = json.loads(output.splitlines()[0])
    assert result["isolation"] == {"backend": "gvisor", "layers": ANY, "missing": []}
    assert (result["status"], result["stdout"]) == ("out_of_memory", "1\n")
    assert not result["warnings"]
    assert rig.run("find /sys/fs/cgroup -name 'cloche-vm-*'") == ""
