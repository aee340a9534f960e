"""Commands on a terminal."""

import pytest

import cloche as sdk
from harness import HANG_TIMEOUT

# It starts no process: a shell that is in the middle of a vfork cannot be stopped.
JOB = """import os, signal, time
def show(text): os.write(1, text.encode())
signal.signal(signal.SIGWINCH, lambda *_: show("{1} {0}".format(*os.get_terminal_size())))
signal.signal(signal.SIGCONT, lambda *_: show("again"))
show("42")
while True: time.sleep(0.1)"""


def until(terminal, text):
    """Reads until `text` has been shown, and returns all that was."""
    seen = ""
    while text not in seen:
        piece = terminal.read(HANG_TIMEOUT)
        assert piece.stdout, f"{text!r} is not in {seen!r}"
        seen += piece.stdout
    return seen


@pytest.mark.core
def test_a_shell_has_a_size_job_control_and_ctrl_c(deployment):
    with deployment.session(language="shell") as session:
        shell = session.terminal(cols=100, rows=30)
        shell.write("echo $TERM $(stty size) $(stat -c %U $(tty))\n")
        until(shell, "xterm-256color 30 100 user\r\n")
        session.write_file("job.py", JOB)
        shell.write("python3 job.py\n")
        until(shell, "42")
        shell.resize(120, 40)
        until(shell, "40 120")
        shell.write("\x1a")
        until(shell, "Stopped")
        shell.write("fg\n")
        until(shell, "again")
        shell.write("\x03")
        until(shell, "$ ")
        shell.write("exit $?\n")
        assert shell.wait().exit_code == 130


def test_all_output_arrives_and_ctrl_d_ends_the_input(deployment):
    with deployment.session(language="shell") as session:
        flood = session.terminal(["seq", "30000"]).wait()
        assert flood.stdout == "".join(f"{n + 1}\r\n" for n in range(30_000))
        count = session.terminal(["wc", "-l"])
        count.write("a\nb\n")
        count.close_stdin()
        assert count.wait().stdout == "a\r\nb\r\n2\r\n"


def test_an_editor_works_within_tmux(deployment):
    with deployment.session(language="shell") as session:
        tmux = session.terminal(["tmux", "new", "nano notes"])
        until(tmux, "GNU nano")
        tmux.write("hello\x13\x18")  # Save, and leave.
        assert tmux.wait(HANG_TIMEOUT).exit_code == 0
        assert session.read_file("notes") == b"hello\n"


def test_a_terminal_survives_a_rollback_and_a_fork(session):
    shell = session.terminal()
    shell.write("n=6; echo $((n * 7))\n")
    until(shell, "42")
    session.checkpoint()
    shell.write("exit\n")
    shell.wait()
    session.rollback()
    [fork] = session.fork()
    with fork:
        for copy in shell, *fork.commands():
            copy.write("echo $((n * 9))\n")
            until(copy, "54")


def test_bad_uses_are_refused(session):
    with pytest.raises(sdk.InvalidRequestError, match="cols is 0; it must be from 1 to"):
        session.terminal(cols=0)
    with pytest.raises(sdk.InvalidRequestError, match="leave out stdin"):
        session.terminal(stdin="a")
    with pytest.raises(sdk.InvalidRequestError, match="has no terminal"):
        session.command(["cat"], background=True).resize(9, 9)
    missing = session.terminal(["absent"]).wait()
    assert (missing.exit_code, "cannot run absent" in missing.stdout) == (127, True)
