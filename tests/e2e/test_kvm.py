"""What takes KVM and cgroup v2 together. `./dev test kvm` runs these."""

import json

import pytest

pytestmark = pytest.mark.rig


def test_cgroup_v2_holds_the_vmm(box, rig):
    """A probe joins the VMM's own cgroup, and tries for more than the VMM may have."""
    with box.session():
        cgroup = rig.run("find /sys/fs/cgroup -name 'cloche-vm-*'")
        names = rig.run(f"for pid in $(cat {cgroup}/cgroup.procs); do cat /proc/$pid/comm; done")
        assert box.backend[:4] in names
        memory, cpu, tasks = rig.run(f"cd {cgroup}; cat memory.max cpu.max pids.max").splitlines()
        assert cpu == "200000 100000"

        join = f"echo 0 > {cgroup}/cgroup.procs; echo 1000 > /proc/self/oom_score_adj"
        rig.run(f"({join}; for n in $(seq {tasks}); do sleep 20 & done); sleep 21")
        assert rig.run(f"cat {cgroup}/pids.events") != "max 0"
        assert rig.run(f"({join}; exec tail /dev/zero) 2> /dev/null; echo $?").endswith("137")
        assert int(memory) * 0.9 < int(rig.run(f"cat {cgroup}/memory.peak")) <= int(memory)
    rig.run(f"for n in $(seq 300); do [ -d {cgroup} ] || exit 0; sleep 1; done; false")


def test_an_allowed_name_is_reached(box, rig):
    serve = 'python3 -c \'import socket; socket.create_server(("", 81)).accept()[0].send(b"hi")\''
    rig.run(f"{serve} > /dev/null 2>&1 &")
    rig.run("until grep -q ':0051 0*:0000 0A' /proc/net/tcp; do sleep 1; done")
    assert box.sh("cat < /dev/tcp/site.test/81", allowed_domains=["site.test:81"]).stdout == "hi"


def test_auto_prefers_firecracker(rig, firecracker):
    report = json.loads(rig.run(rig.cloche("root", "doctor", "--json")))
    assert report["isolation"]["backend"] == ("firecracker" if firecracker else "qemu")
    assert report["isolation"]["missing"] == []
