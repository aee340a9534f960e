"""Who owns a session, and how long it lives."""

import asyncio
import inspect
import json
import subprocess
import sys
import time

import pytest

import cloche as sdk
from cloche.compat import exec_sandbox
from harness import descendants, eventually, is_alive, only_vmm_of, proc, status_mb, vmms_of
from service import KEY, LINES, Server

TWO_KEYS = """
[keys.alice]
secret = "alices-long-secret"
max_sessions = 1
[keys.bob]
secret = "bobs-longer-secret"
"""


def test_every_route_answers_as_the_document_says(server):
    opened = server.ask("POST", "/v1/sessions", {"id": "mine", "timeout": 200}).json
    base = f"/v1/sessions/{opened['id']}"

    def ask(method, route, body=None, **headers):
        reply = server.ask(method, base + route, body, **headers)
        assert reply.status == 200, reply
        return reply

    assert ask("POST", "/execute", {"code": "x = 6 * 7; x"}).json["value"] == "42"
    events = ask("POST", "/execute", {"code": "print(x, end='')"}, Accept=LINES).events
    assert [event["event"] for event in events] == ["stdout", "result"]
    assert (ask("GET", "").json["cells"], len(ask("GET", "/history").json["history"])) == (2, 2)
    assert "x: int = 42" in ask("GET", "/summary").json["summary"]
    assert [s["label"] for s in server.ask("GET", "/v1/sessions").json["sessions"]] == ["mine"]
    assert (server.status()["sessions"], server.metrics()[("cloche_sessions",)]) == (1, 1)

    ask("PUT", "/files?path=a%20b", b"\xff")
    ask("POST", "/upload", '{"path": "c", "size": 2}\n{"data": "hi"}\n', Content_Type=LINES)
    assert ask("GET", "/files?path=a+b").body == b"\xff"
    assert [file["name"] for file in ask("GET", "/list").json["files"]][-2:] == ["a b", "c"]
    assert ask("POST", "/download", {"path": "c"}, Accept=LINES).events[1]["data"] == "hi"
    server.ask("GET", f"{base}/files?path=absent").assert_refused(404, "file_error", "absent")
    server.ask("GET", f"{base}/files?pth=c").assert_refused(400, "invalid_request", "pth")

    assert ask("POST", "/commands", {"argv": ["cat", "c"]}).json["stdout"] == "hi"
    assert ask("POST", "/commands", {"argv": ["cat"], "background": True}).json == {"command": 1}
    ask("POST", "/commands/1/write", {"stdin": "x"})
    assert ask("POST", "/commands/1/read", {}).json["stdout"] == "x"
    ask("POST", "/commands/1/kill", {})
    assert ask("POST", "/commands/1/wait", {}).json["result"]["exit_code"] == 137
    assert ask("POST", "/interrupt", {}).json == {"interrupted": False}
    assert ask("POST", "/background_output", {}).json["stdout"] == ""
    ask("POST", "/reset", {})

    mark = ask("POST", "/checkpoints", {}).json
    assert ask("GET", "/checkpoints").json == {"checkpoints": [mark]}
    assert ask("POST", "/pause", {}).json["paused"]
    assert not ask("POST", "/rollback", {"checkpoint": mark["id"]}).json["paused"]
    (fork,) = ask("POST", "/fork", {}).json["sessions"]
    assert server.ask("DELETE", f"/v1/sessions/{fork['id']}").status == 200
    ask("DELETE", f"/checkpoints/{mark['id']}")
    server.ask("POST", f"{base}/rollback", {}).assert_refused(404, "not_found", "no checkpoint")
    server.ask("POST", f"{base}/fork", {"count": 0}).assert_refused(400, "invalid_request", "100")
    ask("DELETE", "")
    server.ask("GET", base).assert_refused(410, "session_ended", "closed")


def test_one_key_cannot_see_use_or_close_anothers_session(cloche):
    with Server(cloche, config=TWO_KEYS) as server:
        alice = sdk.Client(server.url, api_key="alices-long-secret")
        bob = sdk.Client(server.url, api_key="bobs-longer-secret")
        session = alice.session(timeout=200)
        session.exec("private = 42")
        session.command(["cat"], background=True)

        def assert_bob_finds_nothing():
            assert bob.sessions() == []
            for path, operations in server.openapi["paths"].items():
                for method in operations if "{id}" in path else ():
                    real, invented = (
                        server.ask(
                            method.upper(),
                            path.format(id=id, number=1, checkpoint="c"),
                            key="bobs-longer-secret",
                        )
                        for id in (session.id, "f" * 32)
                    )
                    real.assert_refused(404, "not_found", "session")
                    assert real.body.replace(session.id.encode(), b"f" * 32) == invented.body

        assert_bob_finds_nothing()
        assert [info.id for info in alice.sessions()] == [session.id]
        assert session.exec("private").value == "42"
        with pytest.raises(sdk.QuotaExceededError, match="max_sessions"):
            alice.session()
        line = server.audit(1)[0]
        assert (line["key"], line["session"]) == ("alice", session.id)
        assert not [word for word in ("private", "long-secret") if word in json.dumps(line)]
        session.close()
        assert_bob_finds_nothing()
        alice.session().close()


def test_work_is_not_idleness_and_expiry_is_named(remote):
    session = remote.session(idle_timeout=3)
    assert session.exec("sleep 6", language="shell").ok
    eventually(lambda: not remote.sessions(), pause=0.1)
    with pytest.raises(
        sdk.SessionEndedError, match=r"expired after 3 s without use \(idle_timeout"
    ):
        session.exec("1")
    session.close()


def test_the_lifetime_ends_even_a_busy_session(remote):
    with pytest.raises(sdk.SessionEndedError, match="max_lifetime"):
        remote.session(max_lifetime=2).exec("while True: pass", timeout=200)
    with pytest.raises(sdk.InvalidRequestError, match="max_lifetime"):
        remote.session(max_lifetime=10**9)


def test_only_a_detached_session_outlives_its_client(server, remote):
    with server.client() as first:
        first.session()
        detached = first.session(detached=True)
        detached.exec("x = 42")
    eventually(lambda: [info.id for info in remote.sessions()] == [detached.id])
    with remote.attach(detached.id) as session:
        assert session.exec("x").value == "42"
    assert remote.sessions() == []
    for wrong in ("f" * 32, "../status", None):
        with pytest.raises(sdk.NotFoundError):
            remote.attach(wrong)


@pytest.mark.parametrize("is_remote", [False, True])
def test_sigkill_to_a_sessions_owner_leaves_no_sandbox(server, environment, is_remote):
    environment.setenv("CLOCHE_POOL", "0")
    if is_remote:
        environment.setenv("CLOCHE_URL", server.url)
        environment.setenv("CLOCHE_API_KEY", KEY)
    code = "import cloche, time; s = cloche.session(); print(s.id, flush=True); time.sleep(999)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as owner:
        try:
            assert owner.stdout.readline()
            vmms = vmms_of(server.pid if is_remote else owner.pid)
        finally:
            owner.kill()
    assert vmms
    eventually(lambda: not any(map(is_alive, vmms)))


def test_a_sandbox_that_dies_ends_its_session_and_no_other(server, remote):
    eventually(lambda: not vmms_of(server.pid))
    doomed = remote.session()
    vmm = only_vmm_of(server.pid)
    other = remote.session()
    subprocess.check_call(["kill", "-KILL", str(vmm)])
    eventually(lambda: len(remote.sessions()) == 1)
    with pytest.raises(sdk.SessionEndedError):
        doomed.exec("1")
    assert other.exec("1").value == "1"


def test_an_idle_session_holds_no_cpu(cloche):
    with Server(cloche, capacity=1) as server, server.client() as client:
        first, second = client.session(), client.session()
        assert [first.exec("1").value, second.exec("2").value] == ["1", "2"]
        assert client.exec("print(1)").ok


def test_a_drain_finishes_the_cell_and_waits_for_no_idle_session(cloche):
    with Server(cloche, drain_seconds=999) as server:
        client = server.client()
        client.session()
        code = "echo up; sleep 2; echo done"
        stop = {"on_stdout": lambda text: "up" in text and server.process.terminate()}
        assert client.session().exec(code, language="sh", **stop).stdout == "up\ndone\n"
        eventually(lambda: server.process.poll() == 0)


def test_a_drain_that_runs_out_of_time_cancels_and_audits_every_step(cloche):
    with Server(cloche, drain_seconds=1) as server:
        session = server.client().session(language="shell", timeout=200)
        session.command(["sleep", "999"], background=True)
        result = session.exec("echo up; sleep 999", on_stdout=lambda _: server.process.terminate())
        assert result.status == "cancelled"
        assert [line["status"] for line in server.audit(2)] == ["cancelled"] * 2


def test_steps_that_share_a_turn_count_against_the_rate(cloche):
    def beside(_):
        for _ in range(50):
            session.command(["true"])

    with Server(cloche, runs_per_minute=3) as server:
        session = server.client().session(language="shell", timeout=200)
        with pytest.raises(sdk.QuotaExceededError, match="runs_per_minute"):
            session.exec("echo up; sleep 999", on_stdout=beside)


def test_a_session_starts_from_the_pool(cloche):
    with Server(cloche, pool=1) as server:
        server.wait_for_pool()
        with server.client().session() as session:
            assert (session.info().start, session.exec("dir()[-1]").value) == ("pool", "'__spec__'")


def test_the_async_session_mirrors_the_blocking_one(server, folder):
    for blocking, twin in ((sdk.Session, sdk.AsyncSession), (sdk.Command, sdk.AsyncCommand)):
        for name, method in inspect.getmembers(blocking, inspect.isfunction):
            if not name.startswith("_"):
                parameters = inspect.signature(getattr(twin, name)).parameters
                assert parameters == inspect.signature(method).parameters

    async def main():
        async with (
            sdk.AsyncClient(server.url, api_key=KEY) as client,
            client.session(timeout=200) as session,
        ):
            started = asyncio.Event()
            code = "keep = 42; print()\nwhile True: pass"
            cell = asyncio.create_task(session.exec(code, on_stdout=lambda _: started.set()))
            await started.wait()
            cell.cancel()
            with pytest.raises(asyncio.CancelledError):
                await cell
            assert (await session.exec("keep")).value == "42"
            assert [cell.status for cell in await session.history] == ["cancelled", "exited"]
            await session.write_file("f", "text")
            assert await session.download("f", folder) == [folder / "f"]
            command = await session.command(["cat", "f"], background=True)
            assert (await command.wait()).stdout == "text"
            assert [info.id for info in await client.sessions()] == [session.id]

    asyncio.run(main())


@pytest.mark.on("gvisor")
def test_an_idle_gvisor_is_suspended_and_still_keeps_its_timers(session, server):
    def held_mb():
        return status_mb(kernel, "RssShmem") + sum(
            status_mb(pid, "RssShmem") for pid in descendants(kernel)
        )

    kernel = only_vmm_of(server.pid)
    if b"version 0.0~2024" not in subprocess.check_output(["runsc", "--version"]):
        pytest.skip("only an old runsc is suspended, and this is not Debian's of 2024")
    session.exec("""
import threading, time
def grow():
    for _ in range(100):
        time.sleep(3)
        held.append(b"x" * (4 << 20))
held = []
threading.Thread(target=grow).start()""")
    eventually(lambda: proc(kernel, "stat").split()[2] == "T")
    before = held_mb()
    eventually(lambda: held_mb() > before + 3)  # With no call to wake it.


@pytest.mark.on("gvisor")
def test_gvisor_is_never_suspended_during_a_step(session, server):
    kernel, states = only_vmm_of(server.pid), set()
    command = session.command(["sh", "-c", "echo up; exec sleep 3"], background=True)
    command.read()
    until = time.monotonic() + 2.5
    while time.monotonic() < until:
        states.add(proc(kernel, "stat").split()[2])
        time.sleep(0.02)
    assert ("S" in states, "T" in states) == (True, False)


def test_ctrl_c_interrupts_the_cell_and_keeps_the_session(session):
    def press(_):
        subprocess.check_call(["sh", "-c", "kill -INT $PPID"])
        time.sleep(99)

    with pytest.raises(KeyboardInterrupt):
        session.exec("keep = 42; print()\nwhile True: pass", on_stdout=press)
    assert session.exec("keep").value == "42"


def test_a_program_for_exec_sandbox_has_sessions(environment, folder):
    async def main():
        async with exec_sandbox.Scheduler(
            exec_sandbox.SchedulerConfig(warm_pool_size=0)
        ) as scheduler:
            async with await scheduler.session(language="python") as session:
                await session.write_file("in/data", b"6")
                await session.exec("x = int(open('in/data').read()) * 7")
                with pytest.raises(exec_sandbox.VmTimeoutError):
                    await session.exec("while True: pass", timeout_seconds=1)
                result = await session.exec("print(x)")
                assert (result.stdout, result.execution_time_ms > 0) == ("42\n", True)
                await session.read_file("in/data", destination=folder / "copy")
                with pytest.raises(IsADirectoryError):
                    await session.read_file("in", destination=folder / "copy")
                assert (folder / "copy").read_bytes() == await session.read_file("in/data") == b"6"
                assert [(f.name, f.size) for f in await session.list_files("in")] == [("data", 1)]
            with pytest.raises(exec_sandbox.SandboxError, match="closed"):
                await session.exec("x")

    asyncio.run(main())


def test_the_end_of_a_held_session_is_no_error(cloche):
    with Server(cloche) as server, server.client() as client:
        with client.session(language="shell"):
            server.ask("POST", "/v1/sessions?hold").assert_refused(400, "invalid_request", "hold=")
        eventually(lambda: server.status()["sessions"] == 0)
        errors = [key[1] for key, count in server.metrics().items() if "errors" in key[0] and count]
        assert errors == ["invalid_request"]
