"""Work, abuse and faults on one server, after which all is as it was. See `./dev soak`."""

import os
import random
import re
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from harness import (
    HANG_TIMEOUT,
    cache_on_small_disk,
    cgroups_of,
    descendants,
    fits,
    is_vmm,
    open_files,
    proc,
    status_mb,
    vmms_of,
)
from service import Server
from soak_faults import Faults
from soak_workload import MIX, WITH_SNAPSHOTS_AND_ROOT, Workload

KEYS = "first", "second", "third"
CONFIG = "".join(f'[keys.{key}]\nsecret = "{key}"\n' for key in KEYS)
SHARES = {"container": 0.88, "gvisor": 0.1, "qemu": 0.02}  # Of the operations.
LONGEST_SECONDS = 4 * 3600
FAULTS = "kill_a_vmm", "fill_the_disk", "restart"


def work(faults, cloche, plan):
    """Does each operation of the plan, and gives the seconds spent on each kind."""
    turns, deadline, spent = enumerate(plan), time.monotonic() + LONGEST_SECONDS, []

    def serve(caller):
        try:
            for number, name in turns:
                began = time.monotonic()
                assert began < deadline
                caller.do(name, f"{number}-{os.urandom(4).hex()}")
                spent.append((name, time.monotonic() - began))
        finally:
            list(turns)  # After a failure, the other callers stop too.
        caller.close_detached()

    callers = {}
    with ExitStack() as stack, ThreadPoolExecutor(len(KEYS)) as threads:
        for key in KEYS:
            client = stack.enter_context(faults.server.client(key))
            own = cloche.but(env={"CLOCHE_DATA_DIR": cloche.cwd / "saves" / key})
            callers[key] = Workload(key, client, callers, faults, own)
        list(threads.map(serve, callers.values()))
    return {kind: sum(seconds for name, seconds in spent if name == kind) for kind in set(plan)}


def footprint(server, cache):
    """Scratch disks and checkpoints have no names, so they show as descriptors."""
    targets = list(open_files(server.pid).values())
    # Sandboxes that start within seconds of each other share their descriptors of a cache entry.
    entries = Counter(target for target in targets if target.startswith(f"{cache}/v1/"))
    for entry, count in entries.items():
        for _ in range(min(count, len(vmms_of(server.pid))) - 1):
            targets.remove(entry)
    counts = Counter(re.sub(r"\b[0-9a-f]*\d[0-9a-f]*", "N", target) for target in targets)
    counts["processes"] = sum(not is_a_stub(pid) for pid in descendants(server.pid))
    for kind in "image", "snapshot", "tmp":
        counts[f"{kind} files"] = len(list(cache.glob(f"v1/{kind}/*/*")))
    return counts


def is_in_use(cgroup):
    return any(members.read_text() for members in cgroup.rglob("cgroup.procs"))


def is_a_stub(pid):
    """gVisor keeps as many of these as the processes in a sandbox have happened to need."""
    return proc(pid, "comm") == "exe\n" and not is_vmm(pid)


def empty_cgroups(server):
    """Empty cgroups beside the pooled sandbox's. Other tests' cgroups come and go there too."""
    homes = {folder.parent for pid in descendants(server.pid) for folder in cgroups_of(pid)}
    found = set()
    for members in (file for home in homes for file in home.glob("cloche-vm-*/cgroup.procs")):
        with suppress(OSError):
            found |= set() if is_in_use(members.parent) else {members.parent}
    return found


def stable_footprint(server, cache):
    """The footprint, once it has stayed the same for longer than the server takes to tidy up."""
    deadline, seen = time.monotonic() + HANG_TIMEOUT, []
    while len(seen) < 12 or any(other != seen[-1] for other in seen[-12:]):
        assert time.monotonic() < deadline
        server.wait_for_pool()
        time.sleep(0.25)
        seen.append(footprint(server, cache))
    return seen[-1], status_mb(server.pid, "RssAnon")


def measure(faults, cloche, mix):
    """The footprint, with the snapshots and the pools that the mix needs."""
    work(faults, cloche, ["run"] * 4 + [name for name in mix if name not in FAULTS])
    counts, memory_mb = stable_footprint(faults.server, faults.cloche.cache)
    return counts, memory_mb, shutil.disk_usage(faults.cloche.cache).used / 2**20


@pytest.mark.on(
    "gvisor", *(pytest.param(it, marks=pytest.mark.slow) for it in ("container", "qemu"))
)
def test_soak(internet, cloche, pytestconfig):
    mix = MIX | ({} if cloche.backend == "container" else WITH_SNAPSHOTS_AND_ROOT)
    count = max(round(pytestconfig.option.operations * SHARES[cloche.backend]), len(mix))
    plan = [*mix, *random.Random(1).choices(list(mix), mix.values(), k=count - len(mix))]
    with (
        internet.entered(),
        cache_on_small_disk(cloche, 24_000, ["image"]) as small,
        Server(
            internet.host_with_own_mounts(small), config=CONFIG, pool=1, e2b_memory_mb=512
        ) as server,
    ):
        faults = Faults(server, small)
        before, memory_before, disk_before = measure(faults, cloche, mix)
        strays, trees = empty_cgroups(server), set(small.cache.glob("v1/tree/*/*"))
        spent = work(faults, cloche, plan)
        suspects = empty_cgroups(server) - strays
        after, memory_after, disk_after = measure(faults, cloche, mix)
        for name, times in Counter(plan).most_common():
            print(f"{times:6} {name:14} {spent[name] / times:6.2f} s each")
        print(dict(faults.counts))
        print(f"the server had {memory_before:.1f} MB, and has {memory_after:.1f}")
        print(f"its disk had {disk_before:.0f} MB, and has {disk_after:.0f}")
        assert (after, suspects & empty_cgroups(server)) == (before, set()), (
            after - before,
            before - after,
        )
        # A full disk evicts a tree that this backend does not use, and nothing remakes it.
        assert set(small.cache.glob("v1/tree/*/*")) <= trees
        assert fits(memory_after, memory_before + 3)
        assert disk_after < disk_before * 1.1 + 10  # A remade snapshot has another size.
        assert (server.load(), server.status()["sessions"]) == (0, 0)
    assert list(cloche.cwd.glob("saves/*/sessions/v1/*/*")) == []
