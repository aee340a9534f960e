"""Each fault ends in recovery or in one clear error, and never in a hang.

Others are in test_lifetime.py, test_cache.py and test_images.py.
"""

import asyncio
import json
import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import cloche as sdk
from harness import (
    BUILD,
    HANG_TIMEOUT,
    IS_SANITIZED,
    assert_refused,
    descendant_named,
    descendants,
    eventually,
    first_vmm_of,
    in_own_mounts,
    is_alive,
    only_vmm_of,
    proc,
    vmms_of,
)
from service import KEY, Server

RUN = "run", "-q", "-l", "sh"
LARGE = 200 * 2**20


def has_moved(process, field):
    return int(proc(process.pid, "io").partition(field)[2].split()[0]) > LARGE // 10


def reach(stage, cloche):
    """Starts a run, and returns it and its VMM at that stage."""
    with (cloche.cwd / "large").open("w") as file:
        file.truncate(LARGE)
    flags = {
        "boot": ("sleep 999", "-t5", "--cold"),
        "restore": ("sleep 999", "-t5"),
        "upload": ("sleep 999", "-t5", "--upload", "large"),
        "download": (f"truncate -s {LARGE} made", "-t200", "--download", "made"),
    }
    process = cloche.start(*RUN, *flags[stage])
    vmm = first_vmm_of(process)
    if stage.endswith("load"):
        eventually(lambda: has_moved(process, "rchar:" if stage == "upload" else "wchar:"))
    return process, vmm


def assert_ends_clearly(cloche, process, vmm):
    out, err = process.communicate(timeout=2 * HANG_TIMEOUT)
    assert (process.returncode in (124, 125), out) == (True, b""), err
    assert all(line.startswith(b"cloche: ") for line in err.splitlines())
    assert err.count(b"\n") == 1 or process.returncode == 124, err
    assert not is_alive(vmm)
    assert [path for path in cloche.cwd.iterdir() if "made" in path.name] == []


@pytest.fixture(scope="module")
def frozen(warm, temp_root):
    """Cloche waits minutes for a silent VMM, so these runs start first and are checked last."""
    runs = {}
    with ExitStack() as stack:
        for stage in "boot", "upload", "download":
            (folder := temp_root / f"frozen in {stage}").mkdir()
            process, vmm = reach(stage, cloche := warm.but(cwd=folder, backend="qemu"))
            os.kill(vmm, signal.SIGSTOP)
            stack.callback(process.kill)
            runs[stage] = cloche, process, vmm
        # No signal can be timed to fall between two files, so a fake guest agent simulates that.
        double = cloche.but(binary=BUILD / "cloche-hostile")
        process = double.start(*RUN, "silent download", "--download", "made")
        stack.callback(process.kill)
        runs["between files"] = double, process, descendant_named(process, "qemu")
        yield runs


@pytest.mark.on("gvisor", "qemu")
@pytest.mark.parametrize("stage", ["boot", "restore", "upload", "download"])
def test_a_vmm_that_is_killed(frozen, cloche, fresh_with_snapshot, stage):
    if stage == "restore":  # The snapshot gets the blame, and is made again.
        cloche = fresh_with_snapshot
    process, vmm = reach(stage, cloche)
    os.kill(vmm, signal.SIGKILL)
    assert_ends_clearly(cloche, process, vmm)
    assert cloche.sh("echo well") == "well\n"


@pytest.mark.on("qemu")
def test_a_sessions_vmm_that_freezes(cloche):
    steps = [
        lambda session: session.exec("true", timeout=1),
        lambda session: session.checkpoint(),
        lambda session: session.list_files(),
    ]
    with Server(cloche, capacity=4) as server, server.client() as client:
        sessions = [client.session(language="shell") for _ in steps]
        for vmm in vmms_of(server.pid):
            os.kill(vmm, signal.SIGSTOP)
        with ThreadPoolExecutor(len(steps)) as threads:
            outcomes = list(map(threads.submit, steps, sessions))
            assert server.run("echo well", language="sh")["stdout"] == "well\n"
        assert all(isinstance(outcome.exception(), sdk.SandboxError) for outcome in outcomes)
        client.close()
        eventually(lambda: vmms_of(server.pid) == [])


@pytest.mark.on("gvisor")
def test_a_checkpoint_that_holds_up_a_transfer_for_over_a_minute(cloche):
    def checkpointer():
        is_it = lambda pid: "\0checkpoint\0" in proc(pid, "cmdline")  # noqa: E731
        return next(filter(is_it, descendants(server.pid)), None)

    async def upload_async():
        async with sdk.AsyncClient(server.url, api_key=KEY) as other:
            await (await other.attach(session.id)).upload(cloche.cwd / "large", "other")

    with (cloche.cwd / "large").open("w") as file:
        file.truncate(LARGE)
    with Server(cloche) as server, server.client() as client, ThreadPoolExecutor() as threads:
        session = client.session(language="shell", timeout=200)
        uploads = [
            threads.submit(session.upload, cloche.cwd / "large"),
            threads.submit(asyncio.run, upload_async()),
        ]
        eventually(lambda: session.exec("find -size +1M | wc -l").stdout == "2\n")
        checkpoint = threads.submit(session.checkpoint)
        os.kill(held := eventually(checkpointer, pause=0), signal.SIGSTOP)
        time.sleep(70)
        assert not any(upload.done() for upload in uploads)
        os.kill(held, signal.SIGCONT)
        assert [step.exception() for step in (*uploads, checkpoint)] == [None] * 3
        assert session.exec("stat -c %s large other").stdout == f"{LARGE}\n" * 2


def test_a_server_that_is_killed_and_started_again(cloche):
    first = Server(cloche)
    with first.client() as client, ThreadPoolExecutor() as threads:
        session = client.session(language="shell")
        only_vmm_of(first.pid)
        running = threads.submit(client.exec, "sleep 999", language="shell", timeout=999)
        eventually(first.load)
        process_tree = descendants(first.pid)
        first.process.kill()
        assert isinstance(running.exception(HANG_TIMEOUT), sdk.ConnectionLostError)
        first.process.wait()
        with pytest.raises(sdk.UnreachableError):
            client.exec("1")
        with Server(cloche, listen=f"127.0.0.1:{first.port}"):
            assert client.exec("echo well", language="shell", timeout=200).stdout == "well\n"
            with pytest.raises((sdk.SessionEndedError, sdk.NotFoundError)):
                session.exec("true")
    eventually(lambda: not any(map(is_alive, process_tree)))


def test_a_read_only_cache(fresh_with_snapshot):
    stuck = fresh_with_snapshot.but(prefix=in_own_mounts("mount --bind -o ro cache cache"))
    assert_refused(stuck(*RUN, "true"), "Read-only file system", "CLOCHE_CACHE_DIR", status=125)
    assert fresh_with_snapshot.result("true", language="shell")["start"] == "snapshot"


def test_a_damaged_image_is_not_used(fresh):
    [image] = fresh.entries("image")
    kernel = (image / "kernel").read_bytes()
    (image / "kernel").unlink()  # It is a link to the usual cache's.
    (image / "kernel").write_bytes(kernel[::-1])
    run = fresh.but(env={"CLOCHE_OFFLINE": 1})("run", "1")
    assert (run.returncode, run.stderr.count(b"\n")) == (125, 2)
    assert b"image is damaged, so it will be made again" in run.stderr
    assert b"`offline` is set" in run.stderr


@pytest.mark.on("gvisor", "qemu")
@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer needs descriptors of its own")
def test_a_run_with_too_few_descriptors(cloche):
    for limit in range(4, 100) if cloche.backend == "qemu" else [*range(4, 60), 511, 512]:
        run = cloche.but(prefix=("prlimit", f"--nofile={limit}"))(*RUN, "--json", "echo well")
        if run.returncode == 0:
            break
        message = json.loads(run.stdout)["error"]["message"]
        assert (run.returncode, "ulimit -n" in message) == (125, True), (limit, message)
    result = json.loads(run.stdout)
    assert (limit > 4, result["stdout"], result["start"]) == (True, "well\n", "snapshot")
    assert result["isolation"] == cloche.result("true", language="shell")["isolation"]


@pytest.mark.on("gvisor", "qemu")
def test_a_server_that_runs_out_of_descriptors(cloche):
    with Server(cloche) as server, server.client() as client:
        session = client.session(language="shell", timeout=200)
        session.exec("kept=yes")
        only_vmm_of(server.pid)
        doomed = client.session(language="shell", idle_timeout=3, on_idle="end", detached=True)
        doomed.exec("head -c 3M /dev/urandom > large; sync", timeout=200)
        usual = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
        held = len(os.listdir(f"/proc/{server.pid}/fd"))
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (held + 12, usual[1]))
        server.post({"code": "1"}).assert_refused(500, "host_failure", "ulimit -n")
        with ExitStack() as stack:
            for _ in range(40):
                stack.enter_context(server.connect())
            eventually(lambda: len(os.listdir(f"/proc/{server.pid}/fd")) >= held + 10)
            only_vmm_of(server.pid)  # The other session has ended meanwhile.
            time.sleep(0.5)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, usual)
        assert server.run("echo well", language="sh")["start"] == "snapshot"
        assert session.exec("echo $kept").stdout == "yes\n"


def test_a_vmm_that_freezes(frozen):
    for run in frozen.values():
        assert_ends_clearly(*run)
