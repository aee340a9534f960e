"""Each limit of a request is enforced, and only it ends the code."""

import pytest

pytestmark = pytest.mark.on("gvisor", "qemu")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import time; print('step one'); time.sleep(600)"),
        ("python", "import time; print('step one', end=''); time.sleep(600)"),
        ("python", "print('step one'); sum(range(10**13))"),
        ("javascript", "console.log('step one'); for (;;) {}"),
        ("shell", "trap '' TERM INT RTMAX; echo step one; sleep 600"),
    ],
)
def test_a_timeout_keeps_the_output(cloche, language, code):
    result = cloche.result(code, "-t", "2.5", language=language)
    assert (result["status"], result["exit_code"]) == ("timeout", 124)
    assert result["stdout"].strip() == "step one"
    assert "2.5 s" in result["reason"]
    assert result["warnings"] == []  # The agent ended it; the host did not have to.


@pytest.mark.on("quick")
def test_waiting_for_a_turn_is_not_the_codes_time(cloche):
    results = cloche.json("-l", "sh", "-j", "2", "-t", "2", *["sleep 0.3; echo ok"] * 20)
    assert [result["stdout"] for result in results] == ["ok\n"] * 20


def test_a_boot_is_not_the_codes_time(cloche):
    assert cloche.sh("echo ok", "--cold", "-t", "3") == "ok\n"


@pytest.mark.parametrize(
    ("language", "megabytes", "code"),
    [
        ("python", 64, "hoard = []\nwhile True: hoard.append(b'x' * (1 << 20))"),
        ("python", 512, "hoard = b'x' * 10**11"),
        ("javascript", 128, "const hoard = []; for (;;) hoard.push(new Array(1e6).fill(1.5))"),
        ("shell", 64, "cat /dev/zero > /dev/shm/hoard; echo survived"),
    ],
)
def test_endless_allocation(cloche, language, megabytes, code):
    result = cloche.result(code, "-m", str(megabytes), language=language)
    assert (result["status"], result["exit_code"], result["stdout"]) == ("out_of_memory", 137, "")
    assert f"{megabytes} MB" in result["reason"]


@pytest.mark.parametrize("megabytes", [300, 512, 600])
def test_nearly_all_of_the_memory_is_the_codes(cloche, megabytes):
    cloche.out(f"hoard = b'x' * ({megabytes - 25} << 20)", "-m", str(megabytes))


def test_files_do_not_count_as_memory(cloche):
    code = "dd if=/dev/zero of=/tmp/big bs=1M count=400 status=none; stat -c %s /tmp/big"
    assert cloche.sh(code, "-m", "256") == f"{400 << 20}\n"


@pytest.mark.parametrize("megabytes", [20, 1024])
def test_the_disk_fills_at_its_limit(cloche, megabytes):
    code = """
import os
file = os.open('/tmp/big', os.O_WRONLY | os.O_CREAT)
try:
    for n in range(5000): os.posix_fallocate(file, n << 20, 1 << 20)
except OSError as error: print(error.strerror, n)
"""
    message, _, written = cloche.out(code, "--disk", str(megabytes)).rpartition(" ")
    assert message == "No space left on device"
    assert megabytes - 1 <= int(written) <= megabytes


def test_a_fork_loop_gets_eagain_and_its_neighbour_does_not_notice(cloche):
    bomb = """
import os, signal
try:
    for n in range(1000):
        if os.fork() == 0: signal.pause()
except BlockingIOError: print(n)
"""
    results = cloche.json(
        "--max-processes", "20", "-j", "2", bomb, "import os; os.system('echo ok')"
    )
    assert [result["stdout"] for result in results] == ["19\n", "ok\n"]


def test_a_shell_fork_bomb_ends_without_the_hosts_help(cloche):
    result = cloche.result("f() { f | f & }; f; while :; do :; done", "-t", "3", language="shell")
    assert result["status"] in ("timeout", "exited")
    assert result["warnings"] == []


def test_threads_count_as_processes(cloche):
    code = (
        "import threading as t, time\n"
        "for _ in range(9): t.Thread(target=time.sleep, args=[600], daemon=True).start()"
    )
    assert "can't start new thread" in cloche.result(code, "--max-processes", "5")["stderr"]


def test_cpu_seconds_count_every_process_but_not_sleep(cloche):
    limit = ("--limit", "cpu_seconds=1")
    result = cloche.result("(while :; do :; done) & wait", *limit, language="shell")
    assert (result["status"], result["exit_code"]) == ("cpu_limit", 124)
    assert result["usage"]["cpu_ms"] >= 1000
    assert cloche.sh("sleep 1.5; echo rested", *limit) == "rested\n"


@pytest.mark.on("gvisor", "qemu", "container")
def test_children_that_nobody_waits_for_count_as_cpu_time(cloche):
    code = """
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(200):
    done, held = os.pipe()
    if os.fork() == 0:
        while time.process_time() < 0.05: pass
        os._exit(0)
    os.close(held), os.read(done, 1), os.close(done)"""
    assert cloche.result(code, "--limit", "cpu_seconds=1.5")["status"] == "cpu_limit"


def test_a_fraction_of_a_cpu(cloche):
    result = cloche.result("while :; do :; done", "--cpus", "0.25", "-t", "3", language="shell")
    most = 0.4 if cloche.backend == "qemu" else 0.75  # gVisor's kernel has a quarter of its own.
    assert 0 < result["usage"]["cpu_ms"] < most * result["timing"]["execute_ms"]


def test_waiting_for_a_cpu_is_not_cpu_time(cloche):
    code = "for n in 1 2 3 4; do timeout 3 sh -c 'while :; do :; done' & done; wait"
    result = cloche.result(code, "--cpus", "0.25", "--limit", "cpu_seconds=2.9", language="shell")
    assert result["usage"]["cpu_ms"] < 0.75 * result["timing"]["execute_ms"]
    assert result["status"] == "exited" or result["timing"]["execute_ms"] > 4000


@pytest.mark.parametrize("cpus", [1, 2])
def test_runtimes_see_the_sandboxs_own_size(cloche, cpus):
    size = "--cpus", str(cpus), "-m", "512"
    code = """
import os
print(os.cpu_count(), len(os.sched_getaffinity(0)), os.popen("nproc").read())
print(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") >> 20)"""
    *counts, megabytes = map(int, cloche.out(code, *size).split())
    assert (counts, 512 <= megabytes < 700) == ([cpus] * 3, True)


def test_memory_that_is_taken_in_one_call_is_named_too(cloche):
    code = "import mmap; mmap.mmap(-1, 2**31, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)[::4096]"
    result = cloche.result(code, "-m", "64")
    assert (result["status"], result["exit_code"]) == ("out_of_memory", 137)


@pytest.mark.parametrize(
    ("limit", "code", "error"),
    [
        ("open_files=20", "files = [open('/dev/null') for _ in range(20)]", "Too many open files"),
        ("file_mb=1", "open('f', 'wb').write(bytes(2 << 20))", "File too large"),
    ],
)
def test_limits_on_files(cloche, limit, code, error):
    cloche.out(code)
    assert error in cloche.result(code, "--limit", limit)["exception"]["message"]


@pytest.mark.on("qemu")
@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ("disk_write_mb_s", "dd if=/dev/zero of=f bs=1M count=8 conv=fsync"),
        (
            "disk_read_mb_s",
            "head -c 8M /dev/zero >f; sync; dd if=f of=/dev/null bs=1M iflag=direct",
        ),
    ],
)
def test_disk_rates(cloche, limit, code):
    result = cloche.result(code, "--limit", f"{limit}=2", language="shell")
    assert result["ok"]
    assert result["timing"]["execute_ms"] > 3000  # A slow host can only make this truer.


@pytest.mark.on("qemu")
def test_a_throttle_does_not_delay_the_deadline(cloche):
    code = "dd if=/dev/zero of=f bs=1M count=30 conv=fsync"
    result = cloche.result(code, "-t", "2", "--limit", "disk_write_mb_s=1", language="shell")
    assert (result["status"], result["warnings"]) == ("timeout", [])


def test_the_stack_is_8_mb_unless_more_is_asked_for(cloche):
    assert cloche.sh("ulimit -s") == "8192\n"
    assert cloche.sh("ulimit -s", "--limit", "stack_mb=512") == "524288\n"
