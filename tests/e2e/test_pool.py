"""The warm pool, and the queue before it."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, fits, is_alive, only_vmm_of, proc, status_mb, vmms_of
from service import Server, finish

TWO_KEYS = '[keys.a]\nsecret = "a"\n{}\n[keys.b]\nsecret = "b"\n'
VIEW = {
    "python": "import os, sys\nprint(__file__, sys.argv, sorted(sys.modules), dict(os.environ),"
    " os.listdir('/proc/self/fd'), os.popen('find ~ /tmp | sort; ls /proc | grep -c ^1$').read())",
    "javascript": "console.log(__filename, process.env, require('fs').readdirSync('.').sort())",
    "typescript": "const n: string[] = require('fs').readdirSync('.'); console.log(n.sort())",
    "shell": "echo $0 $SECONDS | cut -c1-7; env | sort; find ~ /tmp | sort; ulimit -n",
}


@pytest.fixture(scope="module")
def pooled(warm, backend_name):
    with Server(warm.but(backend=backend_name), pool=1, capacity=2) as server:
        yield server


def from_pool(server, code, **fields):
    server.wait_for_pool()
    result = server.run(code, **fields)
    assert result["start"] == "pool"
    return result


@pytest.mark.on("gvisor", "qemu")
def test_a_pooled_python_looks_like_any_other(pooled, server):
    assert_looks_like_any_other(pooled, server, "python")


@pytest.mark.on("gvisor")
@pytest.mark.parametrize("language", ["javascript", "typescript", "shell"])
def test_other_pooled_languages_look_like_any_other(pooled, server, language):
    assert_looks_like_any_other(pooled, server, language)


def assert_looks_like_any_other(pooled, server, language):
    pooled.run("", language=language)
    warmed = from_pool(pooled, VIEW[language], language=language)
    plain = server.run(VIEW[language], language=language)
    assert (plain["start"], plain["ok"]) == ("snapshot", True)
    assert (warmed["stdout"], warmed["stderr"], warmed["changed_files"]) == (
        plain["stdout"],
        "",
        [],
    )


@pytest.mark.on("gvisor", "qemu")
def test_pooled_sandboxes_are_used_once_and_differ(pooled):
    code = "import os, random\nprint(os.path.exists('/tmp/x'), random.random(), os.urandom(9))\n"
    runs = [from_pool(pooled, code + "open('/tmp/x', 'w')")["stdout"].split() for _ in range(3)]
    assert [len({run[column] for run in runs}) for column in range(3)] == [1, 3, 3]
    assert runs[0][0] == "False"


@pytest.mark.on("gvisor", "qemu")
def test_a_requests_limits_and_start_up_apply_to_a_pooled_sandbox(pooled):
    pooled.run("", memory_mb=99)  # Outside a VM, each size has a pool of its own.
    assert from_pool(pooled, "b'x' * (200 << 20)", memory_mb=99)["status"] == "out_of_memory"
    seeded = from_pool(
        pooled,
        "import sys; print(sys.flags.hash_randomization, open('main.py').read())",
        env_vars={"PYTHONHASHSEED": "0"},
        files={"main.py": "mine"},
    )
    assert seeded["stdout"] == "0 mine\n"
    pooled.wait_for_pool()
    assert pooled.run("1", cold=True)["start"] == "boot"


@pytest.mark.on("gvisor", "qemu")
def test_the_clock_is_right_after_a_wait_in_the_pool(pooled):
    pooled.wait_for_pool()
    time.sleep(7)  # Past the pool's first health check.
    before = time.time()
    guest = float(from_pool(pooled, "import time; print(time.time())")["stdout"])
    assert before - 1 < guest < time.time() + 1


@pytest.mark.on("gvisor", "qemu")
@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_a_pooled_sandbox_that_dies_or_hangs_is_replaced(cloche, harm):
    with Server(cloche, pool=1) as server:
        server.wait_for_pool()
        vmm = only_vmm_of(server.pid)
        os.kill(vmm, harm)
        assert server.run("print(1)")["stdout"] == "1\n"
        eventually(lambda: not is_alive(vmm))
        assert from_pool(server, "print(2)")["stdout"] == "2\n"


@pytest.mark.on("qemu")
def test_a_refill_is_frozen_while_runs_need_the_cpu(cloche):
    with Server(cloche, pool=50, capacity=1, pool_languages="js") as server:
        eventually(lambda: server.status()["pools"][0]["ready"])

        def has_frozen_one():
            return any(proc(vmm, "stat").split()[2:3] == ["T"] for vmm in vmms_of(server.pid))

        def catch_a_refill():
            run = server.occupy(language="js", code="for (;;);")
            time.sleep(1)
            return run if has_frozen_one() else run.close()

        eventually(catch_a_refill, pause=0.3).close()
        eventually(lambda: not has_frozen_one())


def test_the_pool_grows_for_bursts_within_its_bound_and_shrinks_again(cloche):
    def burst():
        request = {"code": "read n", "language": "sh"}
        return [
            finish(c).json["start"]
            for c in [server.send("POST", "/execute", request) for _ in range(3)]
        ]

    def level():
        [bucket] = server.status()["pools"]
        return bucket["ready"], bucket["size"]

    settings = {"pool": 1, "pool_extra": 2, "pool_extra_seconds": 12, "pool_languages": "sh"}
    with Server(cloche, capacity=3, **settings) as server:
        server.wait_for_pool()
        eventually(lambda: burst() and level()[1] == 3)
        server.wait_for_pool()
        assert burst() == ["pool"] * 3
        burst()
        assert level()[1] == 3
        eventually(lambda: level() == (1, 1), pause=0.5)
        only_vmm_of(server.pid)


@pytest.mark.on("quick")
def test_two_hundred_at_once_get_their_own_answers_and_leave_nothing(cloche):
    def ask(n):
        # Most wait for far longer than their timeout.
        request = {
            "code": f"read n; echo $((n * {n}))",
            "language": "sh",
            "stdin": f"{n}\n",
            "timeout": 9,
        }
        return server.send("POST", "/execute", request)

    def footprint():
        return len(os.listdir(f"/proc/{server.pid}/fd")), status_mb(server.pid, "RssAnon")

    with Server(cloche, pool=2, capacity=2, pool_languages="sh") as server:
        finish(ask(0))
        server.wait_for_pool()
        eventually(lambda: len(vmms_of(server.pid)) == 2)  # The first run's sandbox has ended.
        time.sleep(0.5)
        descriptors, memory_mb = min(footprint() for _ in range(9) if not time.sleep(0.05))
        connections = [ask(n) for n in range(200)]
        with ThreadPoolExecutor(1) as reader:
            answers = reader.submit(lambda: [finish(c).json["stdout"] for c in connections])
            most_running = 0
            while not answers.done():
                most_running = max(most_running, server.status()["running"])
                time.sleep(0.1)
        assert answers.result() == [f"{n * n}\n" for n in range(200)]
        assert most_running == 2
        server.wait_for_pool()
        eventually(lambda: footprint()[0] == descriptors)
        eventually(lambda: fits(footprint()[1], memory_mb + 2))
        assert len(vmms_of(server.pid)) == 2


@pytest.mark.on("quick")
def test_a_full_queue_gets_429_but_no_key_can_fill_it_for_all(cloche):
    with Server(cloche, capacity=1, max_queue=3, config=TWO_KEYS.format("")) as server:
        running = server.occupy("a")
        waiting = [server.occupy("a", code="", id=f"a{n}") for n in range(3)]
        full = server.post({"code": ""}, key="a")
        full.assert_refused(429, "busy", "max_queue")
        assert int(full.headers["Retry-After"]) == full.json["error"]["retry_after"] >= 1

        latecomer = server.send("POST", "/execute", {"code": "", "id": "b"}, "b")
        finish(waiting.pop()).assert_refused(429, "busy")
        running.close()
        assert [finish(c).json["ok"] for c in (*waiting, latecomer)] == [True] * 3
        assert [line["id"] for line in server.audit(4)] == [None, "b", "a0", "a1"]


@pytest.mark.on("quick")
def test_quotas_hold_one_key_back_and_no_other(cloche):
    quota = "max_running = 1\nmax_waiting = 1\nruns_per_minute = 2"
    with Server(cloche, capacity=4, config=TWO_KEYS.format(quota)) as server:
        held = [server.occupy("a"), server.occupy("a")]
        assert [server.status()[name] for name in ("running", "queued")] == [1, 1]
        server.post({"code": ""}, key="a").assert_refused(429, "quota_exceeded", "'a'")
        assert server.post({"code": ""}, key="b").json["ok"]
        for connection in held:
            connection.close()


@pytest.mark.on("quick")
def test_memory_is_never_promised_twice(cloche):
    with Server(cloche, capacity=4, capacity_memory_mb=1000, max_queue_seconds=1) as server:
        huge = server.post({"code": "", "memory_mb": 900})
        huge.assert_refused(400, "invalid_request", "capacity_memory_mb")
        running = server.occupy()
        server.post({"code": ""}).assert_refused(429, "busy", "max_queue_seconds")
        assert server.run("", memory_mb=64)["ok"]
        running.close()


@pytest.mark.on("gvisor", "qemu")
def test_sigkill_leaves_no_sandbox(cloche):
    server = Server(cloche, pool=1)
    server.wait_for_pool()
    running = server.occupy()
    eventually(lambda: len(vmms_of(server.pid)) == 2)
    vmms = vmms_of(server.pid)
    server.process.kill()
    server.process.wait()
    eventually(lambda: not any(map(is_alive, vmms)))
    running.close()
