"""What holds on every backend. The tests marked `core` also run with KVM; see rig.py."""

import socket
import time

import pytest

import cloche as sdk
from harness import PATIENCE, eventually

core = pytest.mark.core


def out(result):
    assert (result.status, result.exit_code, result.stderr) == ("exited", 0, ""), result
    return result.stdout


@core
def test_a_boot_tells_what_it_ran_on(box):
    result = box.sh("echo $(id -un) $(hostname) $PWD", cold=True)
    assert (out(result), result.start) == ("user cloche /home/user\n", "boot")
    assert result.isolation.backend == box.backend
    assert box.layers <= set(result.isolation.layers)
    assert ("vm" in result.isolation.layers) == box.is_vm


@core
def test_each_run_is_fresh_and_has_its_own_randomness_and_the_right_time(box):
    code = """
import os, random, time
print(os.path.exists("/tmp/x"), random.random(), os.urandom(9).hex(), time.time())
open("/tmp/x", "w")"""
    box.exec("")
    began = time.time()
    results = [box.exec(code) for _ in range(3)]
    exists, drawn, entropy, now = zip(*(out(result).split() for result in results), strict=True)
    assert (set(exists), len(set(drawn)), len(set(entropy))) == ({"False"}, 3, 3)
    assert began - 1 < float(now[0]) < float(now[2]) < time.time() + 1
    assert {result.start for result in results} == {"snapshot" if box.has_snapshots else "boot"}


@core
def test_limits_end_the_code_and_are_named(box):
    late = box.exec("print('so far', flush=True)\nwhile True: pass", timeout=box.slowness * 2)
    assert (late.status, late.exit_code, late.stdout) == ("timeout", 124, "so far\n")
    busy = box.exec("while True: pass", limits={"cpu_seconds": 0.5})
    assert (busy.status, busy.usage.cpu_ms >= 500) == ("cpu_limit", True)
    hog = box.exec("hoard = []\nwhile True: hoard.append(b'x' * 2**20)", memory_mb=64)
    assert (hog.status, hog.exit_code) == ("out_of_memory", 137)
    full = box.sh("head -c 9M /dev/zero > big", disk_mb=4)
    assert (full.exit_code, "No space left" in full.stderr) == (1, True)


@core
def test_a_session_keeps_its_state_through_a_timeout(box):
    with box.session() as session:
        assert session.exec("x = 41; open('made', 'w').write('it')").changed_files[0].path == "made"
        assert session.exec("while True: pass", timeout=1).state == "kept"
        assert session.exec("x + 1").value == "42"
        assert out(session.command(["cat", "made"])) == "it"


@core
def test_a_session_goes_back_and_forks_or_says_that_it_cannot(box):
    with box.session() as session:
        session.exec("import os; x = 1")
        if not box.has_snapshots:
            for attempt in session.checkpoint, session.pause, session.fork:
                with pytest.raises(sdk.InvalidRequestError, match=f"the {box.backend} backend"):
                    attempt()
            assert session.exec("x").value == "1"
            return
        checkpoint = session.checkpoint()
        session.exec("x = 2; open('later', 'w').close()")
        [twin] = session.fork(1)
        session.rollback(checkpoint)
        session.pause()
        seen = [each.exec("x, os.path.exists('later')").value for each in (session, twin)]
        twin.close()
        assert seen == ["(1, False)", "(2, True)"]


@core
def test_the_network_is_off_and_an_allowlist_holds(box):
    assert out(box.sh("tail -n +3 /proc/net/dev | cut -d: -f1")).split() == ["lo"]
    result = box.sh(": < /dev/tcp/denied.test/80", allowed_domains=["allowed.test"])
    assert (result.exit_code, result.denied[0].host) == (1, "denied.test")


def test_what_not_every_backend_can_do_is_done_or_refused_by_name(box):
    attempts = {
        "disk_write_mb_s": (box.is_vm, lambda: out(box.sh("", limits={"disk_write_mb_s": 5}))),
        "on_failure": (box.has_snapshots, lambda: box.session(on_failure="rollback").close()),
    }
    for name, (is_able, attempt) in attempts.items():
        if is_able:
            attempt()
        else:
            with pytest.raises(sdk.InvalidRequestError, match=f"{name}.*{box.backend}"):
                attempt()


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import os, sys; print(input(), sys.argv[1], os.environ['V'])"),
        (
            "js",
            "console.log(require('fs').readFileSync(0, 'utf8'), process.argv[2], process.env.V)",
        ),
        ("ts", "const n: number = 2; console.log('é', process.argv[n], process.env.V)"),
        ("sh", 'echo "$(cat /dev/stdin) $1 $V" > /dev/stdout'),
    ],
)
def test_each_language_gets_its_input(box, language, code):
    result = box.exec(code, language=language, stdin="é", args=["a b"], env_vars={"V": "v"})
    assert out(result) == "é a b v\n"


def test_endings_are_told_apart(box):
    raised = box.exec("print('before')\n1 / 0")
    assert (raised.exit_code, raised.exception.name) == (1, "ZeroDivisionError")
    assert (raised.stdout, box.exec("raise SystemExit(3)").exit_code) == ("before\n", 3)
    killed = box.sh("kill -SEGV $$")
    assert (killed.status, killed.exit_code) == ("signaled", 139)
    assert out(box.sh("setsid sleep 999 & echo left")) == "left\n"
    assert box.sh("tail /dev/zero; sleep 999", memory_mb=64).status == "out_of_memory"


def test_files_go_in_and_come_out(box):
    data = bytes(range(256)) * 4096
    result = box.sh("mkdir out; cp d/in out/copy", files={"d/in": data}, download="out/*")
    assert list(result.downloads.values()) == [data]
    assert [(file.path, file.size) for file in result.changed_files] == [("out/copy", len(data))]


def test_it_feels_like_linux(box):
    code = """
import multiprocessing, os, socket, sqlite3, subprocess, threading, numpy
with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]))
with socket.create_server(("127.0.0.1", 8000)): socket.create_connection(("localhost", 8000))
sqlite3.connect("db").execute("create table t (n)")
print(os.isatty(os.openpty()[1]), numpy.arange(4).sum(), subprocess.getoutput("ls -l db")[:10])"""
    assert out(box.exec(code)) == "[1, 2]\nTrue 6 -rw-r--r--\n"


def test_the_code_has_no_privilege_and_sees_nothing_of_the_host(box, folder):
    code = f"""
exec 2> /dev/null
grep -E 'Cap(Eff|Prm)' /proc/self/status | grep -v '0000000000000000'
for act in 'touch /usr/x' 'ls {folder.parent}' 'unshare --mount true' 'unshare --user true' \\
  '/usr/sbin/chroot / true' 'dd if=/proc/1/mem count=0'; do $act > /dev/null && echo "$act"; done
kill -9 1; kill -STOP 1; kill 1; echo survived"""
    assert box.sh(code).stdout == "survived\n"


def test_limits_on_processes_and_files_hold(box):
    code = """
import os, resource, time
count = 1
try:
    while count < 50:
        os.fork() or time.sleep(999)
        count += 1
except BlockingIOError: print(count, resource.getrlimit(resource.RLIMIT_NOFILE))"""
    assert out(box.exec(code, max_processes=5, limits={"open_files": 99})) == "5 (99, 99)\n"
    assert "File size limit" in box.sh("head -c 2M /dev/zero > f; :", limits={"file_mb": 1}).stderr


def test_a_session_outlives_a_lack_of_memory_and_ends_what_it_is_told_to(box):
    with box.session(memory_mb=128, tools={"double": lambda n: 2 * n}) as session:
        session.exec("x = double(21)")
        assert session.command(["tail", "/dev/zero"]).status == "out_of_memory"
        sleeper = session.command(["sh", "-c", "setsid sleep 777 & echo up; wait"], background=True)
        assert sleeper.read(timeout=PATIENCE).stdout == "up\n"
        sleeper.kill()
        sleeper.wait()
        eventually(
            lambda: "777" not in session.command(["sh", "-c", "cat /proc/[0-9]*/cmdline"]).stdout
        )
        assert session.exec(f"x, len({'.' * 900_000!r})").value == "(42, 900000)"
        assert session.exec("y = 1; y + 1", language="js").value == "2"
        assert out(session.exec("cd /tmp; pwd", language="sh")) == "/tmp\n"
        session.reset()
        assert session.exec("x").exception.name == "NameError"


def test_a_timeout_spares_what_earlier_cells_started(box):
    with box.session() as session:
        session.exec(
            "from subprocess import *\nkept, brief = (Popen(['sleep', n]) for n in ('999', '1'))"
        )
        late = session.exec("brief.wait(); kept.wait()", timeout=3)
        assert (late.status, late.state) == ("timeout", "kept")
        assert session.exec("kept.poll() is None").value == "True"


def test_a_port_is_served(box):
    with box.session(expose_ports=8000) as session:
        code = "import socket\nsocket.create_server(('127.0.0.1', 8000)).accept()[0].send(b'hi')"
        session.command(["python3", "-c", code], background=True)
        address = "127.0.0.1", session.exposed_ports[0].external
        with socket.create_connection(address, PATIENCE) as line:
            assert line.recv(2) == b"hi"


@core
def test_a_pool_serves_it(pooled_box):
    for _ in range(2):
        pooled_box.client.wait_ready()
        result = pooled_box.exec("import os; print(os.listdir('/tmp')); open('/tmp/x', 'w')")
        assert (out(result), result.start) == ("[]\n", "pool")
        assert result.isolation.backend == pooled_box.backend
