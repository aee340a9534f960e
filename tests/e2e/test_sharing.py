"""Keys that share a server: nobody's result depends on what the others do."""

import subprocess
from contextlib import contextmanager

import pytest

import cloche as sdk
from harness import cache_on_small_disk, cgroups_of, eventually, filled, proc, vmms_of
from service import LINES, Server, finish

KEYS = '[keys.a]\nsecret = "a"\n[keys.b]\nsecret = "b"\n'
SPIN = "while :; do :; done"
SHELL = {"language": "shell", "timeout": 200}


@contextmanager
def shared(cloche, **settings):
    """Yields a server, and clients for its two keys."""
    with (
        Server(cloche, config=KEYS, **{"capacity": 2} | settings) as server,
        sdk.Client(server.url, api_key="a") as a,
        sdk.Client(server.url, api_key="b") as b,
    ):
        yield server, a, b


def weight_of(vmm):
    """The CPU weight, as a fraction of the kernel's default."""
    for folder in cgroups_of(vmm):
        for name, usual in ("cpu.weight", 100), ("cpu.shares", 1024):
            if (folder / name).exists():
                return int((folder / name).read_text()) / usual
    return None


def state_of(vmm):
    return proc(vmm, "stat").rpartition(") ")[2][:1]


@pytest.mark.on("gvisor", "qemu", "container")
def test_admitted_work_outweighs_work_in_the_background(cloche):
    with shared(cloche) as (server, a, b):
        spinner = a.session(**SHELL)
        spinner.exec(f"{SPIN} &")
        [background] = eventually(lambda: len(vmms := vmms_of(server.pid)) == 1 and vmms)
        eventually(lambda: weight_of(background) == 1)  # On a quiet server it gives way to nobody.
        weights = {}

        def note_weights(_):
            weights.update({vmm: weight_of(vmm) for vmm in vmms_of(server.pid)})

        # Just after a cell, its session keeps its weight until the server's next sample.
        b.exec("sleep 0.5; echo; sleep 0.5", on_stdout=note_weights, **SHELL)
        assert (weights.pop(background) <= 0.01, list(weights.values())) == (True, [1])
        spinner.exec("echo; sleep 0.5", on_stdout=note_weights)
        assert weights[background] == 1


@pytest.mark.on("qemu")
def test_without_cgroups_work_in_the_background_is_frozen_for_admitted_work(ordinary):
    with shared(ordinary, capacity=1) as (server, a, _):
        spinner = a.session(**SHELL)
        if "cgroup" not in spinner.exec(f"{SPIN} &").isolation.missing:
            pytest.skip("this user has been granted cgroups, and the test cannot take them away")
        [background] = eventually(lambda: len(vmms := vmms_of(server.pid)) == 1 and vmms)
        run = server.occupy("b")
        eventually(lambda: state_of(background) == "T")
        spinner.write_file("file", "")  # A call thaws it.
        run.close()
        eventually(lambda: state_of(background) != "T")


@pytest.mark.on("gvisor", "qemu")
def test_time_spent_waiting_for_the_host_is_not_cpu_time(cloche):
    """A frozen sandbox is the extreme of a crowded host: its own clock runs on."""
    code = "echo; for ((n = 0; n < 20000; n++)); do :; done; sleep 0.3"
    with shared(cloche) as (server, _, b), b.session(**SHELL) as session:
        [vmm] = eventually(lambda: len(vmms := vmms_of(server.pid)) == 1 and vmms)

        def freeze(_):
            subprocess.check_call(["sh", "-c", f"kill -STOP {vmm}; sleep 5; kill -CONT {vmm}"])

        result = session.exec(code, on_stdout=freeze, limits={"cpu_seconds": 4})
    assert (result.status, result.usage.cpu_ms < 4000) == ("exited", True)


@pytest.mark.on("gvisor", "qemu", "container")
@pytest.mark.parametrize("code", ["sleep 999", "yes"])
def test_a_run_that_sleeps_or_is_not_read_gives_up_its_cpu(cloche, code):
    with shared(cloche, capacity=1, max_queue_seconds=200, client_timeout=60) as (server, _, b):
        request = {"code": code, "language": "shell", "timeout": 999}
        unread = server.send("POST", "/execute", request, "a", Accept=LINES)
        eventually(server.load)
        assert b.exec("echo 1", **SHELL).stdout == "1\n"
        assert server.status()["running"] == 1
        unread.close()


@pytest.mark.on("gvisor", "container")
def test_a_key_with_all_cpus_lends_one_and_its_timeout_makes_up_for_that(cloche):
    with shared(cloche) as (server, _, b):
        first = server.occupy("a")
        second = server.occupy("a", timeout=3)
        # Until this ends, the second has no CPU of its own.
        assert b.exec(f"timeout 4 sh -c '{SPIN}'; echo 1", **SHELL).stdout == "1\n"
        result = finish(second).json
        first.close()
    assert result["status"] == "timeout"
    assert result["timing"]["queue_ms"] > 0
    assert result["timing"]["execute_ms"] + result["timing"]["queue_ms"] > 3100


@pytest.mark.on("gvisor", "qemu")
def test_idle_sessions_count_as_what_they_use_and_are_paused_before_anyone_is_refused(cloche):
    with shared(cloche, capacity_memory_mb=1500) as (_, a, b):
        working, first, second = (a.session(**SHELL) for _ in range(3))
        working.exec("sleep 999 &")
        for session in first, second:
            session.exec(f"mine={session.id}")
        assert b.exec("echo 1", **SHELL).stdout == "1\n"
        assert [info.paused for info in a.sessions()] == [False] * 3

        assert b.exec("echo 1", memory_mb=1130, **SHELL).stdout == "1\n"
        assert [info.paused for info in a.sessions()][:2] == [False, True]  # The idlest first.
        with pytest.raises(sdk.BusyError, match="capacity_memory_mb"):
            b.exec("", memory_mb=1300, **SHELL)
        assert first.exec("echo $mine").stdout == f"{first.id}\n"


@pytest.mark.on("gvisor")
def test_idle_sessions_are_paused_for_a_second_run_too(cloche):
    with Server(cloche, capacity=2, capacity_memory_mb=1450) as server, server.client() as client:
        session = client.session(**SHELL)
        first = server.occupy(code="sleep 999")
        assert client.exec("echo 1", **SHELL).ok
        assert session.info().paused
        first.close()


@pytest.mark.on("gvisor")
def test_a_session_that_the_server_has_paused_still_ends_when_it_is_idle(cloche):
    with shared(cloche, capacity_memory_mb=750) as (_, a, b):
        b.exec("", **SHELL)
        session = a.session(idle_timeout=6, **SHELL)
        b.exec("", **SHELL)
        assert [info.paused for info in a.sessions()] in ([True], [])
        eventually(lambda: a.sessions() == [], pause=0.2)
        with pytest.raises(sdk.SessionEndedError, match="idle_timeout"):
            session.exec("")


@pytest.mark.on("container")
def test_where_nothing_can_be_paused_one_key_stops_at_its_share(cloche):
    with shared(cloche, capacity_memory_mb=3000) as (_, a, b):
        sessions = [a.session(**SHELL) for _ in range(3)]
        with pytest.raises(sdk.BusyError, match="'a' holds its share"):
            a.session(**SHELL)
        assert b.exec("echo 1", **SHELL).ok
        assert sessions[0].exec("echo 1").ok


@pytest.mark.on("gvisor")
def test_sessions_that_grow_past_the_capacity_are_paused_and_lose_nothing(cloche):
    grow = """
import os, threading, time
def grow():
    while not os.path.exists("go"): time.sleep(0.1)
    for _ in range(20): held.append(b"x" * (20 << 20)), time.sleep(0.1)
held = []
(thread := threading.Thread(target=grow)).start()"""
    with Server(cloche, capacity_memory_mb=1000) as server, server.client() as client:
        sessions = [client.session(timeout=200) for _ in range(3)]
        for session in sessions:
            session.exec(grow)
            session.command(["sleep", "999"], background=True)
        for session in sessions:
            session.write_file("go", "")
        paused = eventually(lambda: [it for it in sessions if it.info().paused], pause=0.1)[0]
        for session in set(sessions) - {paused}:
            session.close()
        result = paused.exec("thread.join(); len(held)")
        assert (result.value, "stood still" in result.warnings[0]) == ("20", True)


@pytest.fixture
def on_small_disk(cloche):
    with cache_on_small_disk(cloche, 1400, ["image", "snapshot"]) as small:
        yield small


WRITE_AND_READ = """
head -c 1M /dev/urandom > block
for n in {1..150}; do cat block; done > large || exit 7
sync; dd if=large iflag=nocache count=0 status=none
for n in {1..150}; do cat block; done | cmp - large
"""


@pytest.mark.on("gvisor", "qemu")
def test_a_write_that_the_host_cannot_store_never_reads_back_wrong(on_small_disk):
    with shared(on_small_disk, max_disk_mb=1024) as (server, _, b), b.session(**SHELL) as session:
        with filled(on_small_disk, leaving_mb=40):
            try:
                result = session.exec(f"({WRITE_AND_READ})")
                complaint = " ".join(result.warnings)
                assert result.exit_code == 7, result.to_text()
            except sdk.SandboxError as error:
                complaint = str(error)
            assert "cache" in complaint
            assert "disk" in complaint
            session.close()
            reply = server.ask("GET", "/readyz")
            assert (reply.status, reply.json["status"]) == (503, "disk_full")
            with pytest.raises(sdk.BusyError, match="the cache's disk"):
                b.exec("", **SHELL)
        assert b.exec("echo 1", **SHELL).ok
        assert server.ask("GET", "/readyz").status == 200


@pytest.mark.on("gvisor")
def test_one_keys_checkpoints_leave_the_disk_that_another_needs(on_small_disk):
    with shared(on_small_disk) as (server, a, b):
        assert server.status()["ceilings"]["disk_mb"] == 512
        greedy = a.session(disk_mb=160, **SHELL)
        greedy.exec("head -c 40M /dev/urandom > data")
        with filled(on_small_disk, leaving_mb=900):
            with pytest.raises(sdk.BusyError, match="the cache's disk has"):
                [greedy.checkpoint() for _ in range(30)]
            result = b.exec(WRITE_AND_READ, disk_mb=160, **SHELL)
        assert (result.exit_code, result.stdout, result.warnings) == (0, "", [])


@pytest.mark.on("quick")
def test_wrong_keys_are_bounded_and_a_long_right_one_still_gets_in(cloche):
    with Server(cloche, config=KEYS, key="long" * 8) as server:
        assert {server.ask("GET", "/v1/status", key="mistake").status for _ in range(30)} == {401}
        assert server.ask("GET", "/v1/status", key="a").status == 200
        guesses = [server.ask("GET", "/v1/status", key=f"guess{n}").status for n in range(25)]
        assert guesses == [401] * 19 + [429] * 6
        server.ask("GET", "/v1/status", key="a").assert_refused(429, "quota_exceeded", "wrong keys")
        assert server.status()["key"] == "default"


@pytest.mark.on("quick")
def test_one_key_cannot_hold_every_connection(cloche):
    with shared(cloche, capacity=1, max_connections=12) as (server, _, b):
        held = [server.occupy("a", code="sleep 999") for _ in range(8)]
        held.append(server.send("POST", "/execute", {"code": "sleep 999"} | SHELL, "a"))
        eventually(lambda: server.ask("GET", "/v1/status", key="a").status == 429)
        assert b.exec("echo 1", **SHELL).ok
        for connection in held:
            connection.close()


@pytest.mark.on("gvisor")
def test_a_cells_files_are_not_memory_and_a_huge_mapping_is_out_of_memory(session):
    session.exec("kept = 1")
    write = "with open('large', 'wb') as file:\n  for _ in range(700): file.write(b'x' * 2**20)"
    assert session.exec(write).ok
    assert session.exec("kept").value == "1"
    populate = "import mmap; mmap.mmap(-1, 1500 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)"
    assert session.exec(populate).status == "out_of_memory"
    assert session.exec("import os; os.path.getsize('large') >> 20").value == "700"


@pytest.mark.on("gvisor", "container")
def test_node_sizes_its_heap_by_the_sandbox(cloche):
    code = """
const make = () => Array.from({ length: 1e5 }, (_, n) => ({ n }));
const kept = Array.from({ length: 46 }, make);
for (let round = 0; round < 120; round++) kept[round % 46] = make();
console.log(kept.length)"""
    assert cloche.js(code) == "46\n"


@pytest.mark.on("container")
def test_an_upload_that_a_containers_memory_cannot_hold_names_that(cloche, remote):
    with (cloche.cwd / "large").open("w") as file:
        file.truncate(100 << 20)
    refusal = cloche.json("-c", "", "-m", "64", "--upload", "large")
    assert "memory_mb, which is 64" in refusal["error"]["message"]
    with remote.session(memory_mb=64, timeout=200) as session:
        session.exec("kept = b'x' * (20 << 20)")
        with pytest.raises(sdk.FileError, match="memory_mb"):
            session.upload(cloche.cwd / "large")
        assert session.exec("len(kept) >> 20").value == "20"
