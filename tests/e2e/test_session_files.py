"""Files and commands in a session."""

import errno
import hashlib
import os
import pickle
import signal
import subprocess
import sys
from contextlib import closing

import pytest

import cloche as sdk
from cloche._session.transfer import Extractor
from harness import IS_SANITIZED, eventually, fits, status_mb, wait_with_peak_mb
from service import KEY, Server


def sh(session, code):
    result = session.exec(code, language="shell")
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def tree(folder):
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    "name", ["new dir/売上 #1 é.csv", "a+b %41&c=?[1]*", "new\nline", "caf\udce9"]
)
def test_a_name_survives_the_round_trip(session, folder, name):
    (folder / "local").write_text("a\n")
    session.upload(folder / "local", name)
    code = f"import pathlib; p = pathlib.Path({name!r}); p.open('a').write('b'); print(p.owner())"
    assert session.exec(code).stdout == "user\n"
    assert session.read_file(name) == b"a\nb"
    assert name in [file.name for file in session.list_files(recursive=True)]
    assert session.download(name, f"{folder}/out/") == [folder / "out" / os.path.basename(name)]
    assert tree(folder / "out") == {os.path.basename(name): b"a\nb"}


def test_write_read_and_list(session, folder):
    (folder / "local").write_bytes(bytes(range(256)) * 999)
    session.write_file("d/text", "é")
    session.write_file("d/empty", b"")
    session.write_file("/tmp/copy", folder / "local")
    session.write_file("go", "#!/bin/sh\necho went", executable=True)
    assert sh(session, "./go; ln -s d/text link") == "went\n"
    assert [session.read_file(name) for name in ("link", "d/empty")] == ["é".encode(), b""]
    assert session.read_file("/tmp/copy") == (folder / "local").read_bytes()
    assert [(f.name, f.kind) for f in session.list_files() if f.name[0] != "."] == [
        ("d", "folder"),
        ("go", "file"),
        ("link", "link"),
    ]
    assert [(f.name, f.size) for f in session.list_files("d")] == [("empty", 0), ("text", 2)]


def test_folders_and_globs_go_both_ways(session, folder):
    (folder / "project/src/empty").mkdir(parents=True)
    (folder / "project/src/a.py").write_text("a")
    (folder / "project/go").write_text("b")
    (folder / "project/go").chmod(0o755)
    session.upload(folder / "project")
    session.upload(folder / "project", "renamed")
    assert (
        sh(session, "ls -d project/src/* renamed/go")
        == "project/src/a.py\nproject/src/empty\nrenamed/go\n"
    )
    session.download("project", folder / "back")
    assert tree(folder / "back") == tree(folder / "project")
    assert (os.access(folder / "back/go", os.X_OK), (folder / "back/src/empty").is_dir()) == (
        True,
        True,
    )
    session.download("project/**/*.py", folder / "some")
    assert tree(folder / "some") == {"src/a.py": b"a"}


def test_errors_keep_their_kind(session, folder):
    sh(session, "mkdir d; touch f secret; chmod 0 secret; mkfifo pipe")
    cases = [
        (FileNotFoundError, session.read_file, "absent"),
        (FileNotFoundError, session.list_files, "absent"),
        (FileNotFoundError, session.download, "absent*", folder),
        (IsADirectoryError, session.read_file, "d"),
        (IsADirectoryError, session.write_file, "d", "x"),
        (NotADirectoryError, session.write_file, "f/g", "x"),
        (NotADirectoryError, session.list_files, "f"),
        (PermissionError, session.read_file, "secret"),
        (PermissionError, session.read_file, "/etc/shadow"),
        (OSError, session.write_file, "/usr/x", "x"),
        (OSError, session.read_file, "pipe"),
        (OSError, session.read_file, "/dev/zero"),
    ]
    for kind, method, path, *more in cases:
        with pytest.raises(kind) as caught:
            method(path, *more)
        assert isinstance(caught.value, sdk.FileError)
        assert pickle.loads(pickle.dumps(caught.value)).errno == caught.value.errno > 0
        assert path.rstrip("*").partition("/g")[0] in str(caught.value)
    with pytest.raises(sdk.InvalidRequestError):
        session.download("///", folder)
    with pytest.raises(FileNotFoundError):
        session.upload(folder / "absent")
    assert (sh(session, "ls"), tree(folder)) == ("d\nf\npipe\nsecret\n", {})


def test_a_failed_upload_leaves_the_old_file(remote, folder):
    with remote.session(disk_mb=16, timeout=200) as session:
        session.write_file("d/f", "old")
        sh(session, "head -c 10M /dev/zero > /tmp/filler")
        for size in (12, 99):
            with pytest.raises(OSError, match="disk_mb") as caught:
                session.write_file("d/f", bytes(size * 2**20))
            assert caught.value.errno == errno.ENOSPC
        assert sh(session, "ls -A d; cat d/f") == "f\nold"


def test_an_upload_that_breaks_off_leaves_nothing(server, session):
    with server.connect() as line:
        head = f"PUT /v1/sessions/{session.id}/files?path=/tmp/d/f HTTP/1.1\r\nHost: x\r\n"
        head += f"Authorization: Bearer {KEY}\r\nContent-Length: 9999999\r\n\r\n"
        line.sendall(head.encode() + bytes(999_999))
        eventually(lambda: session.list_files("/tmp"))  # The folder is made first.
    eventually(lambda: session.info().idle > 0)
    eventually(lambda: session.list_files("/tmp/d") == [])  # The guest removes it in its own time.


@pytest.mark.on("quick")
def test_a_move_between_mounts_ends_though_its_caller_hangs_up(server, session):
    # The copy cannot open a file for as long as there is a lease on it.
    lease = """import fcntl, os, signal, time
os.mkdir("d"); held = open("d/f", "w"); held.write("whole"); held.flush()
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)"""
    assert session.exec(lease).ok
    request = {"path": "d", "destination": "/workspace/d"}
    with closing(server.send("POST", f"/v1/sessions/{session.id}/move", request)):
        partial = eventually(lambda: sh(session, "ls -A /workspace")).strip()
        assert partial.startswith(".moving-")
    eventually(lambda: session.info().idle > 0)
    mover = partial.removeprefix(".moving-")
    assert session.exec(f"held.close()\nwhile os.path.exists('/proc/{mover}'): time.sleep(0.01)").ok
    assert sh(session, "ls -A /workspace; cat /workspace/d/f; test ! -e d") == "d\nwhole"


def test_a_download_that_breaks_off_leaves_the_old_file(session, folder, monkeypatch):
    sh(session, "head -c 50M /dev/zero > big")
    (folder / "big").write_text("old")
    write = Extractor.write
    monkeypatch.setattr(Extractor, "write", lambda *args: (write(*args), session.close()))
    with pytest.raises(sdk.SessionEndedError):
        session.download("big", folder)
    assert tree(folder) == {"big": b"old"}


def test_a_download_does_not_replace_a_pipe(session, folder):
    session.write_file("f", "x")
    os.mkfifo(folder / "pipe")
    with pytest.raises(sdk.InvalidRequestError, match="not an ordinary file"):
        session.download("f", folder / "pipe")
    assert (folder / "pipe").is_fifo()


def test_a_download_makes_no_links_and_follows_none(session, folder):
    (folder / "outside").mkdir()
    (folder / "in/d").mkdir(parents=True)
    (folder / "outside/file").write_text("mine")
    (folder / "in/d/file").symlink_to(folder / "outside/file")
    sh(session, "mkdir d; echo theirs > d/file; ln -s /etc d/link")
    with pytest.warns(UserWarning, match="link"):
        session.download("d", folder / "in")
    assert tree(folder / "in") == {"d/file": b"theirs\n"}
    (folder / "in/d/sub").symlink_to(folder / "outside")
    sh(session, "mkdir d/sub; touch d/sub/file")
    with pytest.raises(NotADirectoryError, match="link"):
        session.download("d", folder / "in")
    assert tree(folder / "outside") == {"file": b"mine"}


@pytest.mark.parametrize("name", ["../x", "/x", "d/../../x", "d//x", "d/\0", "", "other/x"])
def test_the_client_refuses_a_name_that_leads_elsewhere(folder, name):
    extractor = Extractor("d", folder)
    extractor.begin({"name": "d", "folder": True})
    with pytest.raises(sdk.GuestError):
        extractor.begin({"name": name, "folder": False, "executable": False})
    assert list(folder.rglob("*")) == [folder / "d"]


ROUND_TRIP = """
import cloche, sys
with cloche.Client(sys.argv[1], api_key=sys.argv[2]).session(memory_mb=128) as session:
    session.upload("big")
    session.download("big", "back")
"""


def test_200_mb_go_both_ways_in_flat_memory(cloche, environment):
    sent = hashlib.sha256()
    with open("big", "wb") as file:
        for _ in range(20 if IS_SANITIZED else 200):  # Such a build is very slow at base64.
            file.write(piece := os.urandom(2**20))
            sent.update(piece)
    with Server(cloche) as server:
        client = subprocess.Popen([sys.executable, "-c", ROUND_TRIP, server.url, KEY])
        assert (wait_with_peak_mb(client) < 80, client.returncode) == (True, 0)
        assert fits(status_mb(server.pid, "VmHWM"), 80)
    assert subprocess.check_output(["sha256sum", "back"], text=True).split()[0] == sent.hexdigest()


def test_a_command_takes_and_gives_bytes(session):
    data = bytes(range(256)) * 2000
    assert session.command(["cat"], stdin=data).stdout_bytes == data
    assert session.command(["printf", "[%s]", "$HOME; *", ""]).stdout == "[$HOME; *][]"
    code = "pwd; echo $K; id -un; echo e >&2; touch ~/made; exit 3"
    result = session.command(["sh", "-c", code], cwd="/tmp", env_vars={"K": "v"})
    assert (result.stdout, result.stderr, result.exit_code) == ("/tmp\nv\nuser\n", "e\n", 3)
    assert (result.changed_files, result.state) == ([sdk.ChangedFile("made", 0)], None)
    absent, lost = session.command(["absent"]), session.command(["ls"], cwd="absent")
    assert (absent.exit_code, lost.exit_code) == (127, 126)
    assert ("absent" in absent.stderr, "absent" in lost.stderr) == (True, True)
    for argv in ("ls -l", []):
        with pytest.raises(sdk.InvalidRequestError, match="argv"):
            session.command(argv)


def test_a_commands_timeout_kills_all_that_it_started(session):
    result = session.command(["sh", "-c", "setsid sleep 987 & sleep 987"], timeout=1.5)
    assert (result.status, result.exit_code) == ("timeout", 124)
    eventually(lambda: session.command(["pgrep", "-x", "sleep"]).exit_code == 1)


def test_a_background_command_can_be_talked_to(session):
    command = session.command(
        ["sh", "-c", "while read a; do echo got $a; done; exit 5"], background=True
    )
    assert (command.poll(), command.read(timeout=0).stdout) == (None, "")
    command.write("one\n")
    assert command.read().stdout == "got one\n"
    assert session.exec("6 * 7").value == "42"
    with pytest.raises(TimeoutError):
        command.wait(timeout=0.1)
    command.write(b"two\n")
    command.close_stdin()
    result = command.wait()
    assert (result.status, result.exit_code, result.stdout) == ("exited", 5, "got one\ngot two\n")
    assert command.read() == sdk.Output(b"got two\n", b"", {}, ended=True)
    with pytest.raises(BrokenPipeError):
        command.write("three\n")
    command.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_background_command_can_be_killed(session, number):
    command = session.command(["sh", "-c", "sleep 999 & echo up; wait"], background=True)
    assert command.read().stdout == "up\n"
    command.kill(number)
    result = command.wait()
    assert (result.status, result.exit_code, result.reason[:6]) == (
        "signaled",
        128 + number,
        "killed",
    )
    eventually(lambda: session.command(["pgrep", "-x", "sleep"]).exit_code == 1)


def test_sigkill_reaches_what_an_ended_command_has_left(session):
    command = session.command(["sh", "-c", "setsid sleep 999 &"], background=True)
    assert command.wait().ok
    eventually(lambda: session.command(["pgrep", "-x", "sleep"]).ok)
    command.kill()
    eventually(lambda: not session.command(["pgrep", "-x", "sleep"]).ok)
    with pytest.raises(sdk.InvalidRequestError, match="write to the command"):
        session.command(["cat"], background=True, stdin=bytes(2**20 + 1))


def test_a_background_command_that_ends_well_says_so(session):
    result = session.command(["head", "-c", "3000000", "/dev/zero"], background=True).wait()
    assert (result.ok, result.reason, result.truncated) == (True, None, {"stdout": 3_000_000})
