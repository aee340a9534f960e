"""What holds on every backend. The tests marked `core` also run with KVM; see rig.py."""

import socket
import time

import pytest

import cloche as sdk
from harness import HANG_TIMEOUT, eventually

core = pytest.mark.core


def out(result):
    assert (result.status, result.exit_code, result.stderr) == ("exited", 0, ""), result
    return result.stdout


@core
def test_a_boot_tells_what_it_ran_on(deployment):
    result = deployment.sh("echo $(id -un) $(hostname) $PWD", cold=True)
    assert (out(result), result.start) == ("user cloche /home/user\n", "boot")
    assert result.isolation.backend == deployment.backend
    assert deployment.layers <= set(result.isolation.layers)
    assert ("vm" in result.isolation.layers) == deployment.is_vm


@core
def test_each_run_is_fresh_and_has_its_own_randomness_and_the_right_time(deployment):
    code = """
import os, random, time
print(os.path.exists("/tmp/x"), random.random(), os.urandom(9).hex(), time.time())
open("/tmp/x", "w")"""
    deployment.exec("")
    began = time.time()
    results = [deployment.exec(code) for _ in range(3)]
    exists, drawn, entropy, now = zip(*(out(result).split() for result in results), strict=True)
    assert (set(exists), len(set(drawn)), len(set(entropy))) == ({"False"}, 3, 3)
    assert began - 1 < float(now[0]) < float(now[2]) < time.time() + 1
    assert {result.start for result in results} == {
        "snapshot" if deployment.has_snapshots else "boot"
    }


@core
def test_limits_end_the_code_and_are_named(deployment):
    late = deployment.exec(
        "print('so far', flush=True)\nwhile True: pass", timeout=deployment.slowness * 2
    )
    assert (late.status, late.exit_code, late.stdout) == ("timeout", 124, "so far\n")
    busy = deployment.exec("while True: pass", limits={"cpu_seconds": 0.5})
    assert (busy.status, busy.usage.cpu_ms >= 500) == ("cpu_limit", True)
    hog = deployment.exec("hoard = []\nwhile True: hoard.append(b'x' * 2**20)", memory_mb=64)
    assert (hog.status, hog.exit_code) == ("out_of_memory", 137)
    full = deployment.sh("head -c 9M /dev/zero > big", disk_mb=4)
    assert (full.exit_code, "No space left" in full.stderr) == (1, True)


@core
def test_a_session_keeps_its_state_through_a_timeout(deployment):
    with deployment.session() as session:
        assert session.exec("x = 41; open('made', 'w').write('it')").changed_files[0].path == "made"
        assert session.exec("while True: pass", timeout=1).state == "kept"
        assert session.exec("x + 1").value == "42"
        assert out(session.command(["cat", "made"])) == "it"


@core
def test_a_session_rolls_back_and_forks_or_says_that_it_cannot(deployment):
    with deployment.session() as session:
        session.exec("import os; x = 1")
        if not deployment.has_snapshots:
            for attempt in session.checkpoint, session.pause, session.fork:
                with pytest.raises(
                    sdk.InvalidRequestError, match=f"the {deployment.backend} backend"
                ):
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
def test_the_network_is_off_and_an_allowlist_holds(deployment):
    assert out(deployment.sh("tail -n +3 /proc/net/dev | cut -d: -f1")).split() == ["lo"]
    result = deployment.sh(": < /dev/tcp/denied.test/80", allowed_domains=["allowed.test"])
    assert (result.exit_code, result.denied[0].host) == (1, "denied.test")


def test_an_optional_feature_works_or_is_refused_by_name(deployment):
    attempts = {
        "disk_write_mb_s": (
            deployment.is_vm,
            lambda: out(deployment.sh("", limits={"disk_write_mb_s": 5})),
        ),
        "on_failure": (
            deployment.has_snapshots,
            lambda: deployment.session(on_failure="rollback").close(),
        ),
    }
    for name, (is_able, attempt) in attempts.items():
        if is_able:
            attempt()
        else:
            with pytest.raises(sdk.InvalidRequestError, match=f"{name}.*{deployment.backend}"):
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
def test_each_language_gets_its_input(deployment, language, code):
    result = deployment.exec(code, language=language, stdin="é", args=["a b"], env_vars={"V": "v"})
    assert out(result) == "é a b v\n"


def test_endings_are_told_apart(deployment):
    raised = deployment.exec("print('before')\n1 / 0")
    assert (raised.exit_code, raised.exception.name) == (1, "ZeroDivisionError")
    assert (raised.stdout, deployment.exec("raise SystemExit(3)").exit_code) == ("before\n", 3)
    killed = deployment.sh("kill -SEGV $$")
    assert (killed.status, killed.exit_code) == ("signaled", 139)
    assert out(deployment.sh("setsid sleep 999 & echo left")) == "left\n"
    assert deployment.sh("tail /dev/zero; sleep 999", memory_mb=64).status == "out_of_memory"


STOPS_A_CHILD = """
import os, signal, subprocess
child = subprocess.Popen(["sleep", "999"])
child.send_signal(signal.SIGSTOP)
os.waitpid(child.pid, os.WUNTRACED)
for command in "true", "true &", "true", "true &", "true":
    subprocess.run(command, shell=True, stdout=subprocess.PIPE, check=True)
print(open(f"/proc/{child.pid}/stat").read().split()[2])"""


def test_a_stopped_child_stays_stopped_when_other_children_and_orphans_end(deployment):
    assert out(deployment.exec(STOPS_A_CHILD)) == "T\n"


def test_files_go_in_and_come_out(deployment):
    data = bytes(range(256)) * 4096
    result = deployment.sh("mkdir out; cp d/in out/copy", files={"d/in": data}, download="out/*")
    assert list(result.downloads.values()) == [data]
    assert [(file.path, file.size) for file in result.changed_files] == [("out/copy", len(data))]


def test_the_guest_behaves_like_ordinary_linux(deployment):
    code = """
import multiprocessing, os, socket, sqlite3, subprocess, threading, numpy
with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]))
with socket.create_server(("127.0.0.1", 8000)): socket.create_connection(("localhost", 8000))
sqlite3.connect("db").execute("create table t (n)")
print(os.isatty(os.openpty()[1]), numpy.arange(4).sum(), subprocess.getoutput("ls -l db")[:10])"""
    assert out(deployment.exec(code)) == "[1, 2]\nTrue 6 -rw-r--r--\n"


def test_the_code_has_no_privilege_and_sees_nothing_of_the_host(deployment, folder):
    code = f"""
exec 2> /dev/null
grep -E 'Cap(Eff|Prm)' /proc/self/status | grep -v '0000000000000000'
for act in 'touch /usr/x' 'ls {folder.parent}' 'unshare --mount true' 'unshare --user true' \\
  '/usr/sbin/chroot / true' 'dd if=/proc/1/mem count=0'; do $act > /dev/null && echo "$act"; done
kill -9 1; kill -STOP 1; kill 1; echo survived"""
    assert deployment.sh(code).stdout == "survived\n"


def test_limits_on_processes_and_files_hold(deployment):
    code = """
import os, resource, time
count = 1
try:
    while count < 50:
        os.fork() or time.sleep(999)
        count += 1
except BlockingIOError: print(count, resource.getrlimit(resource.RLIMIT_NOFILE))"""
    assert out(deployment.exec(code, max_processes=5, limits={"open_files": 99})) == "5 (99, 99)\n"
    assert (
        "File size limit"
        in deployment.sh("head -c 2M /dev/zero > f; :", limits={"file_mb": 1}).stderr
    )


def test_a_session_outlives_a_lack_of_memory_and_ends_what_it_is_told_to(deployment):
    with deployment.session(memory_mb=128, tools={"double": lambda n: 2 * n}) as session:
        session.exec("x = double(21)")
        assert session.command(["tail", "/dev/zero"]).status == "out_of_memory"
        sleeper = session.command(["sh", "-c", "setsid sleep 777 & echo up; wait"], background=True)
        assert sleeper.read(timeout=HANG_TIMEOUT).stdout == "up\n"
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


def test_a_timeout_spares_what_earlier_cells_started(deployment):
    with deployment.session() as session:
        session.exec(
            "from subprocess import *\nkept, brief = (Popen(['sleep', n]) for n in ('999', '1'))"
        )
        late = session.exec("brief.wait(); kept.wait()", timeout=3)
        assert (late.status, late.state) == ("timeout", "kept")
        assert session.exec("kept.poll() is None").value == "True"


def test_a_port_is_served(deployment):
    with deployment.session(expose_ports=8000) as session:
        code = "import socket\nsocket.create_server(('127.0.0.1', 8000)).accept()[0].send(b'hi')"
        session.command(["python3", "-c", code], background=True)
        address = "127.0.0.1", session.exposed_ports[0].external
        with socket.create_connection(address, HANG_TIMEOUT) as line:
            assert line.recv(2) == b"hi"


@core
def test_a_run_starts_from_the_pool(pooled_deployment):
    for _ in range(2):
        pooled_deployment.client.wait_ready()
        result = pooled_deployment.exec("import os; print(os.listdir('/tmp')); open('/tmp/x', 'w')")
        assert (out(result), result.start) == ("[]\n", "pool")
        assert result.isolation.backend == pooled_deployment.backend


def test_the_work_folders_share_the_disk_and_their_files_are_reported(deployment):
    write = "head -c 3M /dev/zero > /workspace/a; mkdir /mnt/data/d; cp /mnt/data/in /mnt/data/d/b"
    files = [sdk.ChangedFile("/mnt/data/d/b", 2), sdk.ChangedFile("/workspace/a", 3 * 2**20)]
    more = "; cp /workspace/a /mnt/data/full; rm /mnt/data/full"
    result = deployment.sh(write + more, files={"/mnt/data/in": "hi"}, disk_mb=4)
    assert (result.changed_files, "No space left" in result.stderr) == (files, True)
    with deployment.session(language="shell") as session:
        assert out(session.exec("ls -A /workspace /mnt/data | xargs")) == "/mnt/data: /workspace:\n"
        session.write_file("/mnt/data/in", "hi")
        assert session.exec(write).changed_files == files


def test_shell_code_is_run_by_the_interpreter_that_it_names(deployment):
    awk = "#!/usr/bin/awk -f\n{ print $2 }"
    with deployment.session(language="shell") as session:
        for run in deployment.sh, session.exec:
            assert out(run(awk, stdin="a b")) == "b\n"
            assert run("#! /bin/bash -e \nfalse; echo on").exit_code == 1
            missing = run("#!/usr/bin/absent'\necho wrong")
            assert (missing.exit_code, missing.stdout) == (127, "")
            assert "/usr/bin/absent'" in missing.stderr
        session.exec("#!/usr/bin/env bash\nkept=1")
        assert out(session.exec("echo $kept")) == "1\n"
    assert out(deployment.sh("#!/bin/sh\necho $0 $1 [$BASH]", args=["a"])) == "main.sh a []\n"


def test_paths_are_described_moved_and_removed(deployment):
    with deployment.session(language="shell", disk_mb=4) as session:
        session.make_folder("a/b")
        session.make_folder("a/b")
        session.exec("printf hi > a/b/f; chmod 750 a/b/f; touch -d @99 a/b/f; ln -s b/f a/l")
        session.move("a", "/workspace/new/c")  # That is another mount.
        session.move("/workspace/new/c/b/f", "/workspace/new/c/b/g")
        file, link = session.stat("/workspace/new/c/b/g"), session.stat("/workspace/new/c/l")
        assert file == sdk.FileStatus("g", "file", 2, 99, 0o750, 1000, 1000, "user", "user", None)
        assert (link.kind, link.link_target, session.stat("/tmp").is_dir) == ("link", "b/f", True)

        session.write_file("large", bytes(3 * 2**20))
        for attempt, words in [
            (lambda: session.stat("a"), "'/home/user/a': No such file"),
            (lambda: session.remove("a"), "No such file"),
            (lambda: session.remove("/workspace/new"), "set recursive"),
            (lambda: session.remove("/workspace", recursive=True), "busy"),
            (lambda: session.move("/workspace", "w"), "busy"),
            (lambda: session.move("/etc/passwd", "p"), "Read-only|denied"),
            (lambda: session.move("large", "/workspace/large"), "No space left"),
            (lambda: session.make_folder("large"), "exists|Not a directory"),
        ]:
            with pytest.raises(sdk.FileError, match=words):
                attempt()
        assert out(session.exec("ls -A /workspace; ls; ls /workspace/new")) == "new\nlarge\nc\n"
        session.remove("/workspace/new", recursive=True)
        session.remove("large")
        assert out(session.exec("ls -A /workspace; ls")) == ""
