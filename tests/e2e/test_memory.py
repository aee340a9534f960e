"""A VM's memory and disk go back to the host when they are freed, and its swap is compressed."""

import stat
from pathlib import Path

import pytest

from cloche.compat import exec_sandbox as compat
from harness import assert_refused, eventually, only_vmm_of, status_mb
from service import Server

TEXT = (
    "pages = [b'%9d' % n * 455 for n in range({mb} * 256)]; print(len(set(map(hash, pages))) >> 8)"
)
NOISE = "import random; pages = [random.randbytes(4000) for n in range({mb} * 256)]"


def disk_mb(pid):
    """Of the files that it can write, and that have no name."""
    links = Path(f"/proc/{pid}/fd").iterdir()
    files = [link.stat() for link in links if link.lstat().st_mode & stat.S_IWUSR]
    return max(file.st_blocks for file in files if file.st_nlink == 0) / 2048


@pytest.mark.on("qemu")
def test_what_a_vm_frees_goes_back_to_the_host_and_stays_out_of_checkpoints(cloche):
    with (
        Server(cloche) as server,
        server.client() as client,
        client.session(timeout=200) as session,
    ):
        fresh_mb = session.checkpoint().size >> 20
        session.exec("kept = b'k' * 2**22; data = b'x' * (200 << 20)")
        session.exec("import os; open('file', 'wb').write(data[:50 << 20]); os.sync()")
        session.pause()  # The memory is then a snapshot's, which must not change.
        session.exec("data.count(b'y'); more = b'y' * (150 << 20)")
        vmm = only_vmm_of(server.pid)
        assert status_mb(vmm, "VmRSS") > 350
        assert disk_mb(vmm) > 50
        before_mb = status_mb(vmm, "VmRSS")
        session.exec("del data, more; os.remove('file')")
        eventually(
            lambda: status_mb(vmm, "VmRSS") < before_mb - 280 and disk_mb(vmm) < 10, pause=0.2
        )
        assert session.checkpoint().size >> 20 < fresh_mb + 120
        assert (
            session.exec("kept == b'k' * 2**22, (b'z' * (300 << 20)).count(b'z') >> 20").value
            == "(True, 300)"
        )


@pytest.mark.on("qemu")
def test_swap_holds_what_compresses_and_counts_against_memory(cloche):
    with_swap = "-m", "64", "--limit", "swap_mb=128"
    assert cloche.result(TEXT.format(mb=100), "-m", "64")["status"] == "out_of_memory"
    assert cloche.out(TEXT.format(mb=100), *with_swap) == "100\n"
    assert cloche.result(NOISE.format(mb=150), *with_swap)["status"] == "out_of_memory"
    assert_refused(cloche("run", "1", "-m", "64", "--limit", "swap_mb=257"), "4 times memory_mb")
    assert_refused(cloche("run", "1", *with_swap, "--backend", "gvisor"), "swap_mb needs a VM")


@pytest.mark.on("qemu", "gvisor")
@pytest.mark.usefixtures("environment")
async def test_the_exec_sandbox_layer_has_swap_where_the_backend_does(cloche):
    async with compat.Scheduler(compat.SchedulerConfig(warm_pool_size=0)) as scheduler:
        code = "awk '/SwapTotal/ { print int($2 / 1024 + 0.5) }' /proc/meminfo"
        result = await scheduler.run(code, language="raw", timeout_seconds=200)
    assert result.isolation.backend == cloche.backend
    assert result.stdout == {"qemu": "256\n", "gvisor": "0\n"}[cloche.backend]
