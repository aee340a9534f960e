"""Checkpoints, rollbacks, forks and pauses."""

import asyncio
import http.client
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cloche as sdk
from harness import HANG_TIMEOUT, eventually, open_files, vmms_of
from service import KEY, Server

pytestmark = pytest.mark.on("gvisor", "qemu")


def value(session, code, **options):
    result = session.exec(code, **options)
    assert result.ok, result.to_text()
    return result.value


def test_a_rollback_takes_back_memory_files_and_history(session):
    session.exec("x = [1]; open('kept', 'w').write('old'); open('/tmp/t', 'w').write('old')")
    session.exec("n=1", language="shell")
    first = session.checkpoint()
    session.exec("x.append(2); open('kept', 'w').write('new'); open('added', 'w').close()")
    session.exec("n=2; rm /tmp/t; sync", language="shell")
    second = session.checkpoint()
    assert (session.checkpoints(), first.cells, second.cells) == ([first, second], 2, 4)

    for _ in range(2):
        session.rollback(first)
        assert (len(session.history), [f.name for f in session.list_files()][-1:]) == (2, ["kept"])
        assert session.exec("echo $n; cat kept /tmp/t; ls", language="shell").stdout == (
            "1\noldoldkept\n"
        )
        assert value(session, "x.append(3); x") == "[1, 3]"
    session.rollback()
    assert (value(session, "x"), session.read_file("kept")) == ("[1, 2]", b"new")

    session.discard(first)
    with pytest.raises(sdk.NotFoundError, match="discarded"):
        session.rollback(first)
    assert value(session, "x") == "[1, 2]"


def test_eight_forks_of_a_large_frame_diverge(session, server):
    session.exec(
        "import pandas as pd, numpy as np, random, time\n"
        "frame = pd.DataFrame({'n': np.arange(6_600_000)})\n"
        "own, rng = random.Random(), np.random.default_rng()\n"
        "seeded, seeded_rng = random.Random(1), np.random.default_rng(1)"
    )
    assert int(value(session, "int(frame.memory_usage().sum())")) > 50 * 2**20
    mark = session.checkpoint()
    time.sleep(2)
    forks = session.fork(8, checkpoint=mark)
    total = sum(range(6_600_000))
    for number, fork in enumerate(forks, 1):
        before = time.time()
        assert before - 1 < float(value(fork, "time.time()")) < time.time() + 1
        fork.exec(f"frame.iloc[:1000] += {number}; open('mine', 'w').write('{number}')")
    for number, one in enumerate([session, *forks]):
        assert value(one, "int(frame.n.sum())") == str(total + 1000 * number)
    assert [fork.read_file("mine") for fork in forks] == [b"%d" % n for n in range(1, 9)]

    draws = "random.random(), own.random(), np.random.rand(), rng.random(), seeded.random(), "
    drawn = [value(one, draws + "seeded_rng.random()").split(",") for one in [session, *forks]]
    assert [len(set(column)) for column in zip(*drawn, strict=True)] == [9, 9, 9, 9, 1, 1]

    session.close()
    forks[0].close()
    assert value(forks[1], "len(frame)") == "6600000"
    assert len(vmms_of(server.pid)) == 7


@pytest.mark.parametrize(
    ("language", "draw", "seed", "seeded_draw"),
    [
        (
            "python",
            "import os, ssl, random; print(os.urandom(8).hex(), ssl.RAND_bytes(8).hex())",
            "random.seed(1)",
            "print(random.random())",
        ),
        (
            "javascript",
            "var c = require('crypto'), r = r ?? Math.random; console.log(r(), c.randomUUID(), "
            "c.randomInt(2**40), c.randomBytes(8).toString('hex'))",
            "",
            "",
        ),
        ("shell", "echo $RANDOM$RANDOM$RANDOM $SRANDOM", "RANDOM=1", "echo $RANDOM$RANDOM"),
    ],
)
def test_copies_draw_their_own_random_numbers(remote, language, draw, seed, seeded_draw):
    with remote.session(language=language, timeout=200) as session:
        session.exec(draw)
        mark = session.checkpoint()
        drawn = [one.exec(draw).stdout.split() for one in [*session.fork(2), session]]
        session.rollback(mark)
        drawn.append(session.exec(draw).stdout.split())
        assert {len(set(column)) for column in zip(*drawn, strict=True)} == {4}
        if seed:
            session.exec(seed)
            (same,) = {one.exec(seeded_draw).stdout for one in [*session.fork(), session]}
            assert same


@pytest.mark.on("gvisor")
def test_copies_of_unseeded_generators_differ_between_forks_too(session):
    session.exec("""
import copy, numpy, pickle, random
first = random.Random()
twin, pickled = copy.deepcopy(first), pickle.loads(pickle.dumps(random.Random()))
random.setstate(random.getstate())
sequence, seeded = numpy.random.SeedSequence(), copy.deepcopy(random.Random(1))""")
    draws = """
assert first.random() == twin.random()
print(twin.random(), pickled.random(), random.random(), sequence.generate_state(1, "uint64"),
      numpy.random.default_rng(sequence.spawn(1)[0]).random(), seeded.random())"""
    drawn = []
    for fork in session.fork(2):
        with fork:
            drawn.append(fork.exec(draws).stdout.split())
    assert [len(set(column)) for column in zip(*drawn, strict=True)] == [2, 2, 2, 2, 2, 1]


def test_pauses_lose_nothing(remote, server):
    with remote.session(idle_timeout=2, timeout=200) as session:
        echo = session.command(["cat"], background=True)
        session.exec("import os, time; blocks = []")
        for round in range(3):
            session.exec(
                f"blocks.append(os.urandom(2**22)); open('{round}', 'wb').write(blocks[-1])"
            )
            echo.write(f"{round}\n")
            session.pause()
            assert (session.info().paused, vmms_of(server.pid)) == (True, [])
        time.sleep(3)
        before = time.time()
        assert before - 1 < float(value(session, "time.time()")) < time.time() + 1
        session.exec("os.sync(); [os.posix_fadvise(os.open(n, 0), 0, 0, 4) for n in '012']")
        assert value(session, "blocks == [open(n, 'rb').read() for n in '012']") == "True"
        echo.close_stdin()
        assert (echo.wait().stdout, session.info().paused) == ("0\n1\n2\n", False)


@pytest.mark.on("gvisor")
def test_a_commands_timeout_stands_still_in_a_pause(remote):
    with remote.session(language="shell") as session:
        echo = session.command(["cat"], background=True, timeout=4)
        session.pause()
        time.sleep(4)
        echo.close_stdin()
        assert echo.wait().status == "exited"


def test_a_restored_command_keeps_the_cpu_time_that_it_had_used(session):
    code = "import time\nwhile time.process_time() < 1: pass\nprint(flush=True); input()"
    busy = session.command(["python3", "-c", code], background=True)
    assert busy.read(timeout=HANG_TIMEOUT).stdout == "\n"
    session.checkpoint()
    session.rollback()
    busy.write("\n")
    assert busy.wait().usage.cpu_ms >= 900


@pytest.mark.on("gvisor")
def test_a_failed_cell_is_undone(remote):
    with remote.session(on_failure="rollback", memory_mb=128, timeout=200) as session:
        session.exec("import os, ctypes; x = [1]")
        for failure, status, timeout in [
            ("while True: pass", "timeout", 1),
            ("hog = [b'x' * 2**24 for _ in range(99)]", "out_of_memory", 200),
            ("ctypes.string_at(0)", "signaled", 200),
        ]:
            code = f"x.append(2); open('f', 'w').close(); print('seen')\n{failure}"
            result = session.exec(code, timeout=timeout)
            assert (result.status, result.state, result.stdout) == (status, "rolled_back", "seen\n")
            assert (result.changed_files, result.variables) == ([], {})
            assert "undone" in result.to_text()
            assert session.history[-1].state == "rolled_back"
            assert value(session, "x, os.path.exists('f')") == "([1], False)"
        assert session.exec("x.append(3); 1 / 0").state == "kept"
        assert (value(session, "x"), session.checkpoints()) == ("[1, 3]", [])


def test_a_rollback_loses_none_of_a_commands_output(session):
    echo = session.command(["sh", "-c", "echo before; touch said; cat"], background=True)
    eventually(lambda: "said" in [entry.name for entry in session.list_files()])
    session.checkpoint()
    session.rollback()
    session.rollback()
    assert echo.read().stdout == "before\n"
    echo.write("after")
    echo.close_stdin()
    assert echo.wait().stdout == "before\nafter"


@pytest.mark.on("gvisor")
def test_commands_follow_the_checkpoint(session):
    counter = "n=0; while read -r; do echo $((++n)); done"
    early = session.command(["bash", "-c", counter], background=True)

    def count(command):
        command.write("\n")
        return command.read().stdout

    assert count(early) == "1\n"
    mark = session.checkpoint()
    assert count(early) == "2\n"
    early.kill()
    late = session.command(["sleep", "999"], background=True)
    with ThreadPoolExecutor() as threads:
        beside = threads.submit(session.command, ["sleep", "999"])
        eventually(lambda: session.info().busy)
        during = session.checkpoint()
        session.rollback(mark)
        with pytest.raises(sdk.RolledBackError):
            beside.result()
    assert (count(early), late.wait().status) == ("2\n", "cancelled")

    (fork,) = session.fork(checkpoint=during)
    eventually(lambda: fork.command(["pgrep", "-c", "sleep"]).stdout == "1\n")
    assert [one.poll() for one in fork.commands() if one.number == late.number] == [None]


def test_a_checkpoint_in_the_middle_of_a_flood(session):
    flood = session.command(["seq", "3000000"], background=True, limits={"max_stdout": 100})
    for _ in range(2):
        session.checkpoint()
    (fork,) = session.fork()
    whole = sum(len(str(n)) + 1 for n in range(1, 3_000_001))
    assert flood.wait().truncated["stdout"] == whole
    session.rollback(session.checkpoints()[0])
    assert flood.wait().stdout.endswith("\n3000000\n")
    assert fork.exec("1").ok


@pytest.mark.on("gvisor")
def test_forks_keep_limits_tools_and_policy_and_get_ports(cloche):
    def twice(n: int) -> int:
        return 2 * n

    def get(session):
        line = http.client.HTTPConnection(
            "127.0.0.1", session.exposed_ports[0].external, HANG_TIMEOUT
        )
        line.request("GET", "/name")
        return line.getresponse().read()

    options = {"memory_mb": 128, "allowed_domains": ["allowed.test"], "expose_ports": [8000]}
    with Server(cloche, allow_ports=1) as server, server.client() as client:
        parent = client.session(tools=[twice], timeout=200, **options)
        parent.command(["python3", "-m", "http.server"], background=True)
        parent.write_file("name", "parent")
        assert get(parent) == b"parent"
        (fork,) = parent.fork()
        fork.write_file("name", "fork")
        parent.pause()
        assert (get(parent), get(fork), parent.info().paused) == (b"parent", b"fork", False)
        assert value(fork, "twice(2)") == "4"
        denied = fork.exec("import socket; socket.create_connection(('denied.test', 80))").denied
        assert [denial.host for denial in denied] == ["denied.test"]
        assert fork.exec("b'x' * 2**28").status == "out_of_memory"

        with server.client() as other:
            other.attach(parent.id).fork(2)
            assert len(client.sessions()) == 4
        eventually(lambda: len(client.sessions()) == 2)


def test_checkpoints_are_private_counted_and_go_with_their_session(cloche):
    def unnamed_files():
        targets = open_files(server.pid).values()
        return [t for t in targets if t.startswith(str(cloche.cache)) and "(deleted)" in t]

    most_mb = 400 if cloche.backend == "qemu" else 60
    config = '[keys.bob]\nsecret = "bobs-longer-secret"'
    with (
        Server(cloche, config=config, max_checkpoint_mb=most_mb, max_sessions=3) as server,
        server.client() as client,
        sdk.Client(server.url, api_key="bobs-longer-secret") as bob,
    ):
        session = client.session(timeout=200)
        session.exec("x = 1")
        snapshots = set(cloche.cache.glob("*/snapshot/*"))
        marks = []
        with pytest.raises(
            sdk.QuotaExceededError, match=rf"of its {most_mb} MB .max_checkpoint_mb"
        ):
            marks.extend(session.checkpoint() for _ in range(20))
        assert 0 < sum(mark.size for mark in marks) <= most_mb * 2**20
        assert value(session, "x") == "1"
        with pytest.raises(sdk.QuotaExceededError):
            session.pause()
        with pytest.raises(sdk.QuotaExceededError, match="max_sessions"):
            session.fork(3, checkpoint=marks[0])
        with bob.session() as bobs, pytest.raises(sdk.NotFoundError):
            bobs.rollback(marks[0])
        for mark in marks:
            session.discard(mark)
        session.pause()
        assert set(cloche.cache.glob("*/snapshot/*")) == snapshots
        assert unnamed_files()
        session.close()
        eventually(lambda: not unnamed_files())


@pytest.mark.on("gvisor")
def test_a_pause_makes_room_for_another_session(cloche):
    with (
        Server(cloche, capacity_memory_mb=1000) as server,
        server.client() as client,
    ):
        hoard = "held = b'x' * (300 << 20); import time; time.sleep(0.5)"  # Until it is measured.
        first = client.session(cold=True)
        first.exec("x = 1; " + hoard)
        first.command(["sleep", "999"], background=True)
        with pytest.raises(sdk.BusyError):
            first.fork()
        first.pause()
        with client.session() as second:
            second.exec(hoard)
            second.command(["sleep", "999"], background=True)
            with pytest.raises(sdk.BusyError, match="capacity_memory_mb"):
                first.exec("x")
        assert value(first, "x") == "1"


@pytest.mark.on("gvisor")
def test_giving_up_on_a_step_leaves_a_whole_session(server):
    async def main():
        async with sdk.AsyncClient(server.url, api_key=KEY) as client:
            session = await client.session(timeout=200)
            await session.exec("x = 1")
            await session.checkpoint()
            for step in (session.checkpoint, session.rollback, session.pause):
                for delay in (0.02, 0.1, 0.2):
                    task = asyncio.create_task(step())
                    await asyncio.sleep(delay)
                    task.cancel()
                    assert (await session.exec("x")).value == "1"
            (fork,) = await session.fork()
            assert (await fork.exec("x")).value == "1"
            await asyncio.gather(session.checkpoint(), session.close(), return_exceptions=True)

    asyncio.run(main())
    eventually(lambda: not vmms_of(server.pid))
