"""The server that the SDK starts for itself."""

import asyncio
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import cloche as sdk
from cloche.compat import exec_sandbox as compat
from harness import (
    HANG_TIMEOUT,
    children,
    descendant_named,
    descendants,
    eventually,
    is_alive,
    only_vmm_of,
    proc,
)

pytestmark = pytest.mark.usefixtures("environment")
FOREVER = "cloche.exec('echo up; sleep 999', language='sh', timeout=999, on_stdout=say)"


@pytest.fixture
def python():
    """Starts a program. It is killed in the end, so that a failed test leaves no server behind."""
    started = []

    def start(code):
        prelude = "import cloche, os, sys, threading, time\n"
        prelude += "def say(*a): print(*map(str.strip, a), flush=True)\n"
        process = subprocess.Popen(
            [sys.executable, "-X", "dev", "-c", prelude + code],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"CLOCHE_POOL": "0"},
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def own_servers():
    """A server's own children have its command line too, until they execute their programs."""
    return [pid for pid in children(os.getpid()) if "--private" in proc(pid, "cmdline")]


def test_a_client_has_a_pool_serves_threads_and_leaves_nothing():
    descriptors = len(os.listdir("/proc/self/fd"))
    with sdk.Client(pool=2) as client:
        client.wait_ready()
        assert client.exec("1").start == "pool"
        with ThreadPoolExecutor(6) as threads:
            results = threads.map(lambda n: client.exec(f"print({n})").stdout, range(6))
        assert list(results) == [f"{n}\n" for n in range(6)]
        [server] = own_servers()
        process_tree = [server, *descendants(server)]
    assert not any(map(is_alive, process_tree))
    eventually(lambda: len(os.listdir("/proc/self/fd")) == descriptors)


def test_the_server_outlives_its_starting_thread_and_restarts_if_killed():
    client = sdk.Client(pool=0)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: client.status(), range(4)))
    assert client.exec("print(1)").stdout == "1\n"
    [server] = own_servers()
    os.kill(server, signal.SIGKILL)
    eventually(lambda: not is_alive(server))
    assert client.exec("print(2)").stdout == "2\n"
    client = None
    assert own_servers() == []


@pytest.mark.parametrize(
    "end",
    ["sys.exit()", "os._exit(0)", "os.execlp('sleep', 'sleep', '999')", "os.kill(os.getpid(), 9)"],
)
def test_the_server_ends_with_its_parent_however_the_parent_ends(python, end):
    # A forked child lives on, and must keep neither the run nor the server alive.
    process = python(f"""
import signal, warnings; warnings.simplefilter("ignore")
def finish(*_):
    if not os.fork(): time.sleep(999)
    {end}
signal.signal(signal.SIGUSR1, finish)
threading.Thread(target=lambda: {FOREVER}, daemon=True).start()
time.sleep(999)""")
    assert process.stdout.readline() == "up\n"
    process_tree = [only_vmm_of(process.pid), *descendants(process.pid)]
    process.send_signal(signal.SIGUSR1)
    eventually(lambda: not any(map(is_alive, process_tree)))


def test_ctrl_c_stops_the_code_and_not_the_server(python):
    process = python(f"""
try: {FOREVER}
except KeyboardInterrupt: say(cloche.exec("print('next')").stdout); time.sleep(999)""")
    assert process.stdout.readline() == "up\n"
    server, vmm = descendant_named(process, "cloche"), only_vmm_of(process.pid)
    os.killpg(process.pid, signal.SIGINT)
    assert process.stdout.readline() == "next\n"
    eventually(lambda: not is_alive(vmm))
    assert is_alive(server)


def test_forked_children_can_run_code_even_after_their_parent_has_gone(python):
    process = python("""
import multiprocessing, warnings; warnings.simplefilter("ignore", DeprecationWarning)
def square(n): return cloche.exec(f"print({n} ** 2)").stdout
say(square(1))
with multiprocessing.get_context("fork").Pool(2) as workers: say(*workers.map(square, [2, 3]))
client = cloche.Client().__enter__()
if not os.fork():
    client.close()
    sys.exit()
os.wait()
say(client.exec("print(16)").stdout)
if os.fork(): os._exit(0)
say(cloche.exec("import time; time.sleep(1); print(25)").stdout, square(6))""")
    out, err = process.communicate(timeout=HANG_TIMEOUT)
    assert out == "1\n4 9\n16\n25 36\n", err


def test_a_program_that_just_ends_has_nothing_on_stderr(python):
    process = python(
        "import asyncio; say(cloche.exec('print(1)').stdout,"
        " asyncio.run(cloche.exec_async('print(2)')).stdout)"
    )
    assert process.communicate(timeout=HANG_TIMEOUT) == ("1 2\n", "")


def test_more_calls_than_descriptors_wait_their_turn(python):
    process = python("""
import asyncio, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (24, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
async def main():
    results = await asyncio.gather(*(cloche.exec_async("", language="sh") for _ in range(25)))
    print(sum(result.ok for result in results))
asyncio.run(main())""")
    assert process.communicate(timeout=HANG_TIMEOUT) == ("25\n", "")


def test_a_map_that_was_left_open_does_not_hold_up_the_exit(python):
    process = python(
        "results = cloche.Client().map(['', 'sleep 999'], language='sh', timeout=999)\n"
        "say(next(results).status)"
    )
    assert process.communicate(timeout=HANG_TIMEOUT)[0] == "exited\n"


def test_a_first_use_shows_progress_and_a_failure_has_its_remedy(fresh, folder, capsys):
    with sdk.Client(cache_dir=fresh.cache, pool=0) as client:
        assert client.exec("print(1)").stdout == "1\n"
    shown = []
    eventually(lambda: shown.append(capsys.readouterr().err) or "booting once" in "".join(shown))
    with sdk.Client(cache_dir=folder / "empty", offline=True) as client:
        for attempt in (client.wait_ready, lambda: client.exec("1")):
            with pytest.raises(sdk.AssetNotFoundError, match="cloche prefetch"):
                attempt()


def test_missing_packages_are_named_all_at_once(environment):
    assert sdk.is_enabled()
    environment.setenv("PATH", "/absent")
    assert not sdk.is_enabled()
    with pytest.raises(
        sdk.MissingDependencyError, match=r"apt-get install qemu-system-\S+ mmdebstrap .*bubblewrap"
    ):
        sdk.Client().exec("1")


def test_a_program_for_exec_sandbox_runs(fresh):
    async def main():
        config = compat.SchedulerConfig(
            max_concurrent_vms=1,
            warm_pool_size=0,
            default_timeout_seconds=2,
            default_memory_mb=100,
            snapshot_cache_dir=fresh.cache,
        )
        async with compat.Scheduler(config) as scheduler:
            chunks = []
            result = await scheduler.run(
                code="echo $V",
                language="raw",
                env_vars={"V": "x"},
                on_stdout=chunks.append,
                timeout_seconds=99,
            )
            assert (result.stdout, result.exit_code, chunks) == ("x\n", 0, ["x\n"])
            assert result.execution_time_ms == round(result.timing.execute_ms)
            assert min(result.external_cpu_time_ms, result.external_memory_peak_mb) > 0
            with pytest.raises(compat.VmTimeoutError) as caught:
                await scheduler.run("echo so far; sleep 99", language="raw")
            assert caught.value.result.stdout == "so far\n"
            hog = await scheduler.run("tail /dev/zero", language="raw", timeout_seconds=99)
            assert "100 MB" in hog.reason
        assert len(fresh.entries("snapshot")) >= 1

    asyncio.run(main())
    assert own_servers() == []


def test_exec_sandboxs_errors_keep_their_names(environment, folder):
    async def run(**config):
        async with compat.Scheduler(compat.SchedulerConfig(**config)) as scheduler:
            await scheduler.run("1")

    with pytest.raises(compat.AssetNotFoundError):
        asyncio.run(run(images_dir=folder / "empty", auto_download_assets=False))
    environment.setenv("PATH", "/absent")
    with pytest.raises(compat.SandboxDependencyError):
        asyncio.run(run())
