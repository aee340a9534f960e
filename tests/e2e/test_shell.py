"""`cloche shell`, on a real terminal."""

import os
import select
import signal
import termios
from contextlib import contextmanager

import pytest

from harness import HANG_TIMEOUT, assert_refused, descendants, eventually, is_alive


@contextmanager
def on_a_terminal(cloche, *args):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    process = cloche.start("shell", "-q", *args, stdin=theirs, stdout=theirs, stderr=theirs)

    def type_until(keys, text):
        os.write(ours, keys.encode())
        seen = b""
        while text.encode() not in seen:
            assert select.select([ours], [], [], HANG_TIMEOUT)[0], seen
            seen += os.read(ours, 4096)

    try:
        yield process, ours, type_until
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_a_shell_follows_its_terminal_and_leaves_it_as_it_was(cloche):
    (cloche.cwd / "given").write_text("uploaded")
    options = "--root", "--cwd", "/app", "--upload", "given", "-e", "K=v"
    with on_a_terminal(cloche, *options) as (process, terminal, type_until):
        type_until("", "# ")
        family = descendants(process.pid)
        type_until("echo $(stty size) $(cat given) $K $PWD\n", "30 100 uploaded v /app")
        # Before each prompt, readline reads the size and writes it back, which can undo a resize.
        type_until("echo $((5 * 5)); read\n", "25")
        termios.tcsetwinsize(terminal, (40, 120))
        process.send_signal(signal.SIGWINCH)
        type_until("\n", "# ")
        type_until("until [ \"$(stty size)\" = '40 120' ]; do :; done; echo $((6 * 7))\n", "42")
        type_until("sh -c 'echo $((7 * 7)); exec sleep 999'\n", "49")
        type_until("\x03", "# ")
        os.write(terminal, b"exit 3\n")
        assert process.wait(HANG_TIMEOUT) == 3
        assert termios.tcgetattr(terminal)[3] & termios.ECHO
    eventually(lambda: not any(map(is_alive, family)))


@pytest.mark.on("quick")
def test_a_shell_enters_a_session_and_leaves_it_open(cloche, server, session):
    remote = server.reached_by(cloche)
    entered = remote("shell", "--session", session.id, "--cwd", "/tmp", stdin=b"touch made\n")
    assert (entered.returncode, session.read_file("/tmp/made")) == (0, b"")
    assert_refused(remote("shell", "--session", "absent"), "no session 'absent'")
    assert_refused(remote("shell", "--session", session.id, "-m", "99"), "memory_mb")
    assert_refused(cloche("shell", "--session", session.id), "no session")
    late = remote("shell", "-q", "-t", "0.5", "--", "sleep", "99")
    assert (late.returncode, b"timeout" in late.stderr) == (124, True)


@pytest.mark.on("quick")
def test_an_upload_to_a_session_goes_to_the_shells_folder(remote_cli, session):
    (remote_cli.cwd / "given").write_text("uploaded")
    session.command(["mkdir", "sub"])
    for cwd, folder in ("/tmp", "/tmp"), ("sub", "/home/user/sub"):
        options = "--session", session.id, "--cwd", cwd, "--upload", "given"
        assert remote_cli("shell", *options, "--", "cat", "given").stdout == b"uploaded"
        assert session.read_file(f"{folder}/given") == b"uploaded"
    assert session.command(["test", "-e", "given"]).exit_code == 1


@pytest.mark.on("quick")
def test_the_setting_require_holds_on_a_server(remote_cli):
    strict = remote_cli.but(env=remote_cli.env | {"CLOCHE_REQUIRE": "gvisor,vm"})
    assert_refused(strict("shell", "-q", "--", "true"), "is required", status=125)


def test_an_upload_to_a_session_belongs_to_the_shells_user(remote_cli, remote):
    (remote_cli.cwd / "given").write_text("uploaded")
    with remote.session(language="shell", root=True, timeout=200) as session:
        options = "--session", session.id, "--cwd", "/tmp", "--upload", "given", "--user"
        assert (
            remote_cli("shell", *options, "user", "--", "stat", "-c%U", "given").stdout
            == b"user\r\n"
        )
        assert_refused(remote_cli("shell", *options, "a&b"), "USER:GROUP")
