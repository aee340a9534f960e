"""A mix of work and abuse on one server, after which all is as it was. See `./dev soak`."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness import PATIENCE, cgroups_of, descendants, fits, is_vmm, proc, status_mb
from service import Server

CLIENTS = 3
LONGEST_SECONDS = 4 * 3600
SHELL = {"language": "shell", "timeout": 200}
# No leading import, or it would earn a snapshot, which the cache is right to keep.
FORK_LOOP = """
n = 0
import os, signal
try:
    for n in range(1000):
        if os.fork() == 0: signal.pause()
except BlockingIOError: print(n, input())
"""


class Customer:
    """Each operation gets a mark that no other has, and checks that its answer has that."""

    def __init__(self, server, client, seed):
        self.server, self.client, self.random = server, client, random.Random(seed)
        self.session = None
        self.new_session(f"first-{seed}")

    def run(self, mark):
        language, code = self.random.choice(
            [("shell", "cat; exit 3"), ("python", "print(input(), end=''); raise SystemExit(3)")]
        )
        result = self.client.exec(code, language=language, stdin=mark, id=mark, timeout=200)
        assert (result.id, result.stdout, result.exit_code) == (mark, mark, 3), result

    def new_session(self, mark):
        if self.session:
            self.session.close()
        self.session = self.client.session(timeout=200)
        assert self.session.exec(f"kept = {mark!r}").ok
        self.kept = mark

    def cell(self, mark):
        result = self.session.exec(f"print(kept); kept = {mark!r}")
        assert result.stdout == f"{self.kept}\n", result
        self.kept = mark

    def command(self, mark):
        assert self.session.command(["cat"], stdin=mark).stdout == mark

    def transfer(self, mark):
        data = mark.encode() + self.random.randbytes(self.random.randrange(1_000_000))
        self.session.write_file("data", data)
        assert self.session.read_file("data") == data

    def fork(self, mark):
        [copy] = self.session.fork(1)
        with copy:
            assert copy.exec(f"kept += {mark!r}; kept").value == repr(self.kept + mark)
        self.cell(mark)

    def rollback(self, mark):
        checkpoint = self.session.checkpoint()
        self.session.exec("del kept")
        self.session.rollback(checkpoint)
        self.session.discard(checkpoint)
        self.cell(mark)

    def timeout(self, mark):
        result = self.client.exec("sleep 999", language="shell", id=mark, timeout=0.2)
        assert (result.id, result.status) == (mark, "timeout"), result

    def memory_hog(self, mark):
        result = self.client.exec(f"echo {mark}; exec tail /dev/zero", memory_mb=64, **SHELL)
        assert (result.stdout, result.status) == (f"{mark}\n", "out_of_memory"), result

    def fork_loop(self, mark):
        result = self.client.exec(FORK_LOOP, stdin=mark, max_processes=10, timeout=200)
        assert result.stdout == f"9 {mark}\n", result

    def flood(self, mark):
        result = self.client.exec(f"yes {mark} | head -n 500000", **SHELL)
        assert result.stdout.startswith(mark)
        assert result.stdout.endswith(f"{mark}\n")
        assert result.truncated == {"stdout": 500_000 * (len(mark) + 1)}

    def hang_up(self, mark):
        """There is no answer to check. What it might leave behind is counted at the end."""
        target, body = self.random.choice(
            [("/execute", {"code": f"yes {mark}", **SHELL}), ("/v1/sessions?hold=true", {})]
        )
        connection = self.server.send("POST", target, body, Accept="application/x-ndjson")
        time.sleep(self.random.random())
        connection.close()


MIX = {"cell": 38, "transfer": 14, "command": 10, "run": 20, "new_session": 3, "hang_up": 4}
MIX |= {"timeout": 3, "fork": 2, "memory_hog": 2, "flood": 2, "fork_loop": 1, "rollback": 1}


def work(server, plan):
    """Does each operation of the plan, and gives the seconds spent on each kind."""
    turns, deadline, spent = enumerate(plan), time.monotonic() + LONGEST_SECONDS, []

    def serve(seed):
        with server.client() as client:
            customer = Customer(server, client, seed)
            for number, name in turns:
                began = time.monotonic()
                assert began < deadline
                getattr(customer, name)(f"{number}-{os.urandom(4).hex()}")
                spent.append(Counter({name: time.monotonic() - began}))

    with ThreadPoolExecutor(CLIENTS) as threads:
        list(threads.map(serve, range(CLIENTS)))
    return sum(spent, Counter())


def footprint(server, cache):
    """Scratch disks and checkpoints have no names, so they show as descriptors."""
    return {
        "processes": sum(not is_a_stub(pid) for pid in descendants(server.pid)),
        "descriptors": len(os.listdir(f"/proc/{server.pid}/fd")),
        "cache files": len(list(cache.glob("v1/[ist]*/*/*"))),
    }


def is_in_use(cgroup):
    return any(members.read_text() for members in cgroup.rglob("cgroup.procs"))


def is_a_stub(pid):
    """gVisor keeps as many of these as the processes in a sandbox have happened to need."""
    return proc(pid, "comm") == "exe\n" and not is_vmm(pid)


def empty_cgroups(server):
    """Beside the pooled VM's own. Those of other tests come and go there too."""
    homes = {folder.parent for pid in descendants(server.pid) for folder in cgroups_of(pid)}
    found = set()
    for members in (file for home in homes for file in home.glob("cloche-vm-*/cgroup.procs")):
        with suppress(OSError):
            found |= set() if is_in_use(members.parent) else {members.parent}
    return found


def at_rest(server, cache):
    """The footprint, once it has stayed the same for longer than the server takes to tidy up."""
    deadline, seen = time.monotonic() + PATIENCE, []
    while len(seen) < 12 or any(other != seen[-1] for other in seen[-12:]):
        assert time.monotonic() < deadline
        server.wait_for_pool()
        time.sleep(0.25)
        seen.append(footprint(server, cache))
    return seen[-1], status_mb(server.pid, "RssAnon")


def test_soak(cloche, pytestconfig):
    count = pytestconfig.option.operations
    plan = [*MIX, *random.Random(1).choices(list(MIX), MIX.values(), k=count - len(MIX))]
    with Server(cloche, pool=1) as server:
        work(server, ["run"] * 4 + list(MIX))  # It makes the snapshots, and the pools.
        before, memory_before = at_rest(server, cloche.cache)
        strays = empty_cgroups(server)
        spent = work(server, plan)
        suspects = empty_cgroups(server) - strays
        after, memory_after = at_rest(server, cloche.cache)
        for name, times in Counter(plan).most_common():
            print(f"{times:6} {name:12} {spent[name] / times:6.2f} s each")
        print(f"the server had {memory_before:.1f} MB, and has {memory_after:.1f}:", after)
        assert (after, suspects & empty_cgroups(server)) == (before, set())
        assert fits(memory_after, memory_before + 3)
        assert (server.load(), server.status()["sessions"]) == (0, 0)
