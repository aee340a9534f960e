"""A session's cells in each language: what they keep, and how they end."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cloche as sdk
from harness import eventually, only_vmm_of


def out(session, code, language=None, **options):
    """The stdout of a cell that must succeed without a word on stderr."""
    result = session.exec(code, language=language, **options)
    assert (result.status, result.exit_code, result.stderr, result.state) == (
        "exited",
        0,
        "",
        "kept",
    )
    return result.stdout


def outcome(result):
    return result.status, result.exit_code, result.state


KEEP = {
    "python": ("keep = 41", "print(keep + 1)"),
    "javascript": ("const keep = 41", "console.log(keep + 1)"),
    "typescript": ("const keep: number = 41", "console.log(keep + (1 as number))"),
    "shell": ("keep=41", "echo $((keep + 1))"),
}


def test_each_language_keeps_its_own_state_and_all_share_the_files(session):
    for language, (define, _) in KEEP.items():
        result = session.exec(define, language=language)
        assert (result.value, list(result.variables)) == (None, ["keep"]), result
        assert result.variables["keep"].text == "41"
    for language, (_, use) in KEEP.items():
        assert out(session, use, language) == "42\n"
    written = session.exec("mkdir -p a/b; echo hi > a/b/c", language="shell")
    assert written.changed_files == [sdk.ChangedFile("a/b/c", 3)]
    read = session.exec("open('a/b/c').read()")
    assert (read.value, read.changed_files, read.variables) == ("'hi\\n'", [], {})

    session.reset("python")
    assert session.exec("keep").exception.name == "NameError"
    assert out(session, KEEP["shell"][1], "shell") == "42\n"
    session.reset()
    assert out(session, "echo [$keep] *", "shell") == "[] a\n"


@pytest.mark.parametrize("language", ["javascript", "typescript", "shell"])
def test_a_session_can_start_in_any_language(remote, language):
    with remote.session(language=language, env_vars={"K": "v"}, timeout=200) as session:
        for code, expected in zip(KEEP[language], ["", "42\n"], strict=True):
            assert out(session, code) == expected
        assert out(session, "import os; os.system('echo $K; ls');", "python") == "v\n"


def test_values_and_variables(session):
    result = session.exec("import math\nn = 6\nitems = list(range(99))\ndef f(a, b): ...\nn * 7")
    assert result.value == "42"
    assert {name: (v.type, v.text) for name, v in result.variables.items()} == {
        "math": ("module", "math"),
        "n": ("int", "6"),
        "items": ("list", "99 items: [0, 1, 2, 3, 4, 5, ...]"),
        "f": ("function", "f(a, b)"),
    }
    assert session.exec("_ + 1").value == "43"
    assert list(session.exec("n = 6").variables) == ["n"]
    assert [session.exec(code).value for code in ("None", "n;", "", "# no code")] == [None] * 4
    hostile = "class C:\n    def __repr__(self): print('called')\nc = C()"
    assert out(session, hostile) == ""
    assert session.exec("({a: [1, 2]})", language="js").value == "{ a: [ 1, 2 ] }"


def test_both_styles_of_asyncio_work(session):
    first = "import asyncio\nasync def f(n):\n    await asyncio.sleep(0.05)\n    return n\n"
    assert session.exec(first + "asyncio.run(f(1))").value == "1"
    assert out(session, "t = asyncio.create_task(f(2)); await asyncio.sleep(0)") == ""
    assert session.exec("await t").value == "2"
    assert session.exec("asyncio.run(f(3))").value == "3"


def test_a_traceback_shows_an_earlier_cells_line(session):
    assert out(session, "print('first')\ndef f():\n    return 1 / 0") == "first\n"
    failed = session.exec("f()")
    assert (outcome(failed), failed.stdout) == (("exited", 1, "kept"), "")
    assert '"<cell 1>", line 3, in f\n    return 1 / 0' in failed.stderr
    assert (failed.exception.name, failed.exception.traceback) == (
        "ZeroDivisionError",
        failed.stderr,
    )
    assert "cloche" not in failed.stderr
    broken = session.exec("def (")
    assert (broken.exception.name, broken.stdout) == ("SyntaxError", "")
    assert "Zero" not in broken.stderr
    assert session.exec("1").exception is None


@pytest.mark.parametrize(
    ("language", "endless"),
    [
        ("python", "while True: pass"),
        ("python", "import asyncio; await asyncio.sleep(999)"),
        ("python", "import subprocess; subprocess.run(['sleep', '999'])"),
        ("javascript", "for(;;){}"),
        ("javascript", "await new Promise(() => {})"),
        ("typescript", "for(;;){}"),
        ("shell", "while :; do :; done"),
        ("shell", "sleep 999"),
    ],
)
def test_a_timeout_keeps_the_variables(session, language, endless):
    define, use = KEEP[language]
    out(session, define, language)
    if "import" in endless:
        out(session, endless.partition(";")[0])
    assert outcome(session.exec(endless, language=language, timeout=1.5)) == (
        "timeout",
        124,
        "kept",
    )
    assert out(session, use, language) == "42\n"


@pytest.mark.parametrize(
    ("code", "status", "exit_code"),
    [
        ("sum(range(10**13))", "timeout", 124),
        ("hog = [b'x' * 2**20 for _ in range(9999)]", "out_of_memory", 137),
        ("import os; os._exit(3)", "exited", 3),
        ("import os; os.kill(os.getpid(), 11)", "signaled", 139),
    ],
)
def test_a_lost_interpreter_is_reported_and_replaced(remote, code, status, exit_code):
    with remote.session(memory_mb=128, timeout=200) as session:
        out(session, "keep = 1; open('file', 'w').write('here');")
        result = session.exec(code, timeout=1 if status == "timeout" else None)
        assert outcome(result) == (status, exit_code, "lost")
        assert "variables are gone" in result.to_text()
        assert out(session, "print(open('file').read(), 'keep' in dir())") == "here False\n"


def test_an_interpreter_that_died_between_cells_is_reported(session):
    pid = session.exec("import os; os.getpid()").value
    out(session, f"kill -9 {pid}; while [ -e /proc/{pid} ]; do :; done", "shell")
    result = session.exec("6 * 7")
    assert (result.value, result.state) == ("42", "lost")


@pytest.mark.parametrize(
    ("language", "leave"),
    [
        ("python", "import sys; sys.exit(137)"),
        ("javascript", "process.exit(137)"),
        ("shell", "exit 137"),
    ],
)
def test_exit_ends_only_the_cell(session, language, leave):
    define, use = KEEP[language]
    result = session.exec(f"{define}; {leave}; {use}", language=language)
    assert (outcome(result), result.stdout, result.stderr) == (("exited", 137, "kept"), "", "")
    assert out(session, use, language) == "42\n"


def test_output_of_python_children_and_c_keeps_its_order(session):
    code = 'import ctypes, subprocess\nprint("1"); subprocess.run(["echo", "2"]); '
    assert out(session, code + 'ctypes.CDLL(None).puts(b"3")') == "1\n2\n3\n"
    assert out(session, "print('no new line', end='')") == "no new line"


@pytest.mark.parametrize(
    ("language", "start"),
    [
        (
            "python",
            "import os, threading, time\ndef late():\n"
            "    while not os.path.exists('go'): time.sleep(0.05)\n"
            "    print('late'); open('done', 'w').close()\nthreading.Timer(0, late).start()",
        ),
        (
            "javascript",
            "const fs = require('fs'), t = setInterval(() => { if (!fs.existsSync('go')) return; "
            "console.log('late'); fs.writeFileSync('done', ''); clearInterval(t) }, 50)",
        ),
        ("shell", "(until [ -e go ]; do sleep 0.05; done; echo late; touch done) &"),
    ],
)
def test_what_prints_after_its_cell_is_background_output(session, language, start):
    wait = {
        "python": "open('go', 'w').close()\n"
        "while not os.path.exists('done'): time.sleep(0.05)\nprint('own')",
        "javascript": "fs.writeFileSync('go', ''); while (!fs.existsSync('done')) "
        "await new Promise((go) => setTimeout(go, 50)); console.log('own')",
        "shell": "touch go; until [ -e done ]; do sleep 0.05; done; echo own",
    }
    assert out(session, start, language) == ""
    assert out(session, wait[language], language) == "own\n"
    assert eventually(lambda: session.background_output().stdout) == "late\n"
    assert session.background_output().stdout == ""


@pytest.mark.parametrize("language", ["javascript", "typescript"])
def test_a_cell_may_export_anything_and_take_the_names_of_nodes_globals(session, language):
    out(session, "export default {a: 1, b: 2}", language)
    out(session, "export default function () {}\n[1].length", language)
    out(session, "function process() {}\nconst Buffer = 1", language)
    assert session.exec("missing", language=language).exception.name == "ReferenceError"


@pytest.mark.parametrize("language", ["javascript", "typescript"])
def test_javascript_declares_again_imports_and_awaits(session, language):
    failed = session.exec("\nconst t = missing", language=language)
    assert (failed.exception.name, failed.exit_code) == ("ReferenceError", 1)
    assert ("cell-1." in failed.stderr, "s:2:" in failed.stderr) == (True, True), failed.stderr
    assert "cloche" not in failed.stderr
    out(session, "const t = 7", language)
    out(session, "const t = 8", language)
    code = "import { basename } from 'node:path'\nconst { u } = await Promise.resolve({ u: 1 })\n"
    out(session, code + "class K { m() { return t } }\nfunction g() { return u }", language)
    result = session.exec("[basename('a/b'), new K().m(), g()]", language=language)
    assert result.value == "[ 'b', 8, 1 ]"
    assert session.exec("let (", language=language).exception.name == "SyntaxError"


def test_a_shell_survives_set_e_and_exit(session):
    out(session, "cd /tmp; export K=v; f() { echo $1; }", "shell")
    failed = session.exec("set -e; false; echo no", language="shell")
    assert (outcome(failed), failed.stdout) == (("exited", 1, "kept"), "")
    assert outcome(session.exec("exit 4", language="shell")) == ("exited", 4, "kept")
    assert out(session, "false; echo $PWD $K; f $(printenv K)", "shell") == "/tmp v\nv\n"


def test_a_shell_cell_ends_where_its_text_does(session):
    assert out(session, "cat <<END\ntext\nEND", "shell") == "text\n"
    broken = session.exec('echo "open', language="shell")
    assert (outcome(broken), "unexpected EOF" in broken.stderr) == (("exited", 2, "kept"), True)
    assert out(session, "cat; echo next", "shell") == "next\n"


@pytest.mark.parametrize("how", ["timeout", "interrupt"])
def test_stopping_a_cell_ends_its_children_but_not_older_ones(session, how):
    out(session, "sleep 999 & older=$!", "shell")
    code = "sh -c 'echo up; sleep 777' & wait"
    options = {"timeout": 1} if how == "timeout" else {"on_stdout": lambda _: session.interrupt()}
    result = session.exec(code, language="shell", **options)
    assert (result.status, result.state) == ("timeout" if how == "timeout" else "cancelled", "kept")
    assert out(session, "! pgrep -f 'sleep 777' && kill -0 $older", "shell") == ""
    assert not session.interrupt()


@pytest.mark.on("gvisor", "container")
def test_stopping_a_fork_bomb_ends_all_of_it_and_leaves_older_jobs_running(session):
    older = out(session, "sleep 999 & echo $!", "shell").strip()
    result = session.exec("f() { f | f & }; f; while :; do :; done", language="shell", timeout=2)
    assert result.status == "timeout"
    # On a busy host, the bomb may keep the shell from stopping in time.
    kept = out(session, "declare -F f || true", "shell").split()
    assert (result.state, kept) in [("kept", ["f"]), ("lost", [])]
    left = f"ps -o state= -p {older}; ps -C bash -o state= | grep -cv Z"
    assert out(session, left, "shell").split() == ["S", "1"]


@pytest.mark.on("gvisor", "container")
def test_stopping_a_cell_that_forked_much_leaves_an_older_job_stopped(session):
    older = out(session, "sleep 999 & kill -STOP $!; echo $!", "shell").strip()
    code = "for _ in {1..110}; do (:); done; sh -c 'echo up; sleep 777' & wait $!"
    result = session.exec(code, language="shell", on_stdout=lambda _: session.interrupt())
    assert result.status == "cancelled"
    assert out(session, f"ps -o state= -p {older}", "shell") == "T\n"


def set_last_pid(server, number):
    if os.geteuid() != 0:
        pytest.skip("this test enters a sandbox's namespace, which takes root")
    script = f"echo {number} > /proc/sys/kernel/ns_last_pid"
    subprocess.check_call(["nsenter", f"-t{only_vmm_of(server.pid)}", "--pid", "sh", "-c", script])


@pytest.mark.on("container")
def test_stopping_a_cell_during_which_pids_wrap_spares_older_processes(server, session):
    set_last_pid(server, 400)
    out(
        session,
        "import subprocess, time; old = subprocess.Popen(['sleep', '999']); time.sleep(0.1)",
    )
    set_last_pid(server, 20_000)
    out(session, "later = subprocess.Popen(['sleep', '999'])")

    def step(text):
        if text == "wrap":
            set_last_pid(server, 500)
            session.write_file("wrapped", "")
        else:
            session.interrupt()

    code = """
import os
os.write(1, b"wrap")
while not os.path.exists("wrapped"): time.sleep(0.01)
new = subprocess.Popen(['sleep', '999'])
os.write(1, b"stop")
time.sleep(999)"""
    assert session.exec(code, on_stdout=step).status == "cancelled"
    assert out(session, "print(new.wait() < 0, old.poll(), later.poll())") == "True None None\n"


@pytest.mark.on("container")
def test_stopping_a_cell_ends_its_children_after_pids_wrapped_in_an_earlier_one(server, session):
    start = "import subprocess, time; {} = subprocess.Popen(['sleep', '999'])"
    set_last_pid(server, 20_000)
    out(session, start.format("old"))
    set_last_pid(server, 400)
    out(session, start.format("wrapped"))
    code = start.format("new") + "; print(new.pid < old.pid); time.sleep(999)"
    assert session.exec(code, on_stdout=lambda _: session.interrupt()).stdout == "True\n"
    assert out(session, "print(new.wait() < 0, old.poll(), wrapped.poll())") == "True None None\n"


def test_a_callback_that_raises_stops_only_its_cell(session):
    def fail(text):
        raise ValueError(text)

    with pytest.raises(ValueError, match="up"):
        session.exec("keep = 41; print('up')\nwhile True: pass", on_stdout=fail)
    assert out(session, "print(keep + 1)") == "42\n"
    assert [cell.status for cell in session.history] == ["cancelled", "exited"]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import os, sys; print(os.getenv('A', '-'), os.getenv('B'), sys.stdin.read())"),
        (
            "js",
            "console.log(process.env.A ?? '-', process.env.B, "
            "require('fs').readFileSync(0, 'utf8'))",
        ),
        ("shell", 'echo "${A--} $(printenv B) $(cat)"'),
    ],
)
def test_variables_and_input_last_one_cell(remote, language, code):
    with remote.session(env_vars={"B": "base"}, timeout=200) as session:
        given = {"env_vars": {"A": "a 'é'", "B": "b"}, "stdin": "in"}
        assert out(session, code, language, **given) == "a 'é' b in\n"
        assert out(session, code, language) == "- base \n"


def test_what_pip_installs_can_be_imported_at_once(session):
    build = """
import zipfile
with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "answer = 42")
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
    wheel.writestr("tiny-1.dist-info/RECORD", "")
import tiny"""
    assert session.exec(build).exception.name == "ModuleNotFoundError"
    assert session.exec("pip install ./tiny*.whl", language="shell").ok
    assert session.exec("import tiny; tiny.answer").value == "42"


def test_functions_of_cells_can_be_pickled_and_forked(session):
    out(session, "import multiprocessing\ndef square(n): return n * n")
    code = "with multiprocessing.Pool(2) as pool: print(pool.map(square, [2, 3]))"
    assert out(session, code) == "[4, 9]\n"


def test_output_and_cpu_limits_hold_for_each_cell(session):
    cut = session.exec("print('x' * 99_999)", limits={"max_stdout": 100})
    assert (cut.truncated, len(cut.stdout) < 200) == ({"stdout": 100_000}, True)
    assert "[stdout, cut from 100000 bytes]" in cut.to_text()
    spent = session.exec("while True: pass", limits={"cpu_seconds": 0.5})
    assert outcome(spent) == ("cpu_limit", 124, "kept")
    assert out(session, "print('x' * 99_999)") == "x" * 99_999 + "\n"
    with pytest.raises(sdk.InvalidRequestError, match="when the session is made"):
        session.exec("1", limits={"open_files": 9})
    with pytest.raises(sdk.InvalidRequestError, match="memory_mb"):
        session.exec("1", memory_mb=64)


def test_cells_from_many_threads_take_turns(session):
    out(session, "import time; n = 0")
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(session.exec, ["m = n; time.sleep(0.01); n = m + 1; print(n)"] * 24)
        assert sorted(int(result.stdout) for result in results) == list(range(1, 25))


def test_files_and_commands_work_beside_a_cell(session):
    started = threading.Event()
    code = "import os, time; print()\nwhile not os.path.exists('go'): time.sleep(0.05)"
    with ThreadPoolExecutor(1) as threads:
        cell = threads.submit(session.exec, code, on_stdout=lambda _: started.set())
        eventually(started.is_set)
        assert (session.info().busy, session.command(["echo", "hi"]).stdout) == (True, "hi\n")
        session.write_file("go", "")
        assert cell.result().ok


def test_history_and_summary(session):
    assert session.summary() == "No cell has run.\nThere are no variables."
    session.exec("name = 'Ada'; gone = 1")
    session.exec("K=v", language="shell")
    session.exec("del gone; rows = [1, 2]; rows[5]")
    assert session.summary().splitlines() == [
        "Cell 3 (python) failed with exit code 1: IndexError: list index out of range",
        "Variables in python:",
        "  name: str = 'Ada'",
        "  rows: list = [1, 2]",
        "Variables in shell:",
        "  K: string = v",
    ]
    assert [(c.number, c.language, c.exit_code) for c in session.history] == [
        (1, "python", 0),
        (2, "shell", 0),
        (3, "python", 1),
    ]
    session.exec("globals().update({f'v{n}': n for n in range(999)})")
    short = session.summary(max_chars=300)
    assert (len(short) <= 300, "more)" in short) == (True, True), short
