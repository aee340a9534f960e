"""Code that was written as a program, and is given to a session as a cell."""

import pytest

from harness import eventually


def check(session, language, steps):
    """Each step is its code, and then its exit code and stdout."""
    results = [session.exec(code, language=language) for code, *_ in steps]
    seen = [(code, r.exit_code, r.stdout) for (code, *_), r in zip(steps, results, strict=True)]
    assert seen == steps, [result.stderr for result in results]
    assert {result.state for result in results} == {"kept"}


def test_python_gets_its_standard_streams_back(session):
    wrap = "sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print(1)"
    steps = [
        ("import io, sys; exit()", 0, ""),
        ("print(repr(sys.stdin.read()), repr(open(0).read()))", 0, "'' ''\n"),
        ("print(open('log', 'w').fileno() > 2)", 0, "True\n"),
        (wrap, 0, "1\n"),
        (wrap, 0, "1\n"),
        ("sys.stdout = io.StringIO(); 1 / 0", 1, ""),
        ("print(2); sys.stdout.close()", 0, "2\n"),
        ("print(3)", 0, "3\n"),
        ("import asyncio\nasync def run_it(): ...\nasyncio.create_task(run_it())", 0, ""),
    ]
    check(session, "python", steps)


def test_a_late_signal_handler_costs_no_state(session):
    session.exec("import signal; signal.signal(14, lambda *_: 1 / 0); signal.alarm(1)")
    eventually(lambda: "ZeroDivisionError" in session.background_output().stderr, pause=0.1)
    assert session.exec("signal").ok


def test_a_timeout_lets_finally_finish(session):
    code = "import time\ntry:\n    time.sleep(99)\nfinally:\n    time.sleep(0.6); print('done')"
    assert session.exec(code, timeout=1).stdout == "done\n"


def test_javascript_waits_for_main_and_for_files(session):
    main = "async function main() { await new Promise((go) => setTimeout(go, 99)); %s }\n"
    steps = [
        (main % "console.log(1)" + "if (require.main === module) main(); else 0", 0, "1\n"),
        (main % "throw new Error()" + "main()\nmodule.exports = { main }", 1, ""),
        ("require('fs').readFile('/etc/passwd', () => console.log(2))", 0, "2\n"),
        ("void (async () => { await new Promise(() => {}) })()", 0, ""),
        ("console.log(import.meta.dirname, 'import.meta')", 0, "/home/user import.meta\n"),
        ("class Map {}; class Set {}", 0, ""),
        ("console.log(3)", 0, "3\n"),
    ]
    check(session, "javascript", steps)


def test_a_shell_cell_is_like_a_script(session):
    main = '[[ "${BASH_SOURCE[0]}" == "$0" ]] && cd "$(dirname "$0")" && echo $0 $PWD\necho $LINENO'
    options = "set -- -a; getopts a name; echo $name"
    steps = [
        (main, 0, "main.sh /home/user\n2\n"),
        ("mkdir 'a b'; cd 'a b'; v=1; g() { local v=2 PATH=/x; exit 3; }; g", 3, ""),
        ('echo $v $OLDPWD; basename "$(pwd -P)"', 0, "1 /home/user\na b\n"),
        (main, 0, "main.sh /home/user/a b\n2\n"),
        ("sleep 99 & trap 'kill $(jobs -p); wait $!; echo $?' EXIT", 0, "143\n"),
        ("trap 'echo $?; exit 5' EXIT; exit 4", 5, "4\n"),
        ("trap 'exit 6' EXIT", 6, ""),
        (options, 0, "a\n"),
        (options, 0, "a\n"),
        ("break", 0, ""),
        ("echo $v", 0, "1\n"),
    ]
    check(session, "shell", steps)


def test_a_summary_does_not_disturb_a_busy_interpreter(session):
    spin = "const fs = require('fs'); void setTimeout(() => { fs.writeFileSync('on', ''); "
    session.exec(spin + "while (!fs.existsSync('go')); }, 500).unref()", language="js")
    eventually(lambda: session.command(["test", "-e", "on"]).ok)
    assert "its interpreter is busy" in session.summary()
    session.write_file("go", "")
    assert session.exec("typeof fs", language="js").value == "'object'"


@pytest.mark.on("qemu")
@pytest.mark.parametrize("is_cell", [True, False])
def test_a_timeout_reaches_code_that_waits_for_a_throttled_disk(remote, is_cell):
    write = "dd if=/dev/zero of=f bs=1M count=80 conv=fsync"
    with remote.session(language="shell", limits={"disk_write_mb_s": 1}) as session:
        for _ in range(2):  # The limit is back for the second.
            run = session.exec if is_cell else session.command
            assert run(write if is_cell else write.split(), timeout=4).status == "timeout"
