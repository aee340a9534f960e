"""Detached sessions across stops, crashes and upgrades of their server."""

import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import cloche as sdk
from harness import HANG_TIMEOUT, ROOT, assert_refused, eventually, link_tree, mounted, small_disk
from service import Server

slow = pytest.mark.slow
ON_BOTH = pytest.mark.on("gvisor", "qemu")
# Lists every file with all that is kept of it, from the folders that the arguments name.
SURVEY = r"""
find "$@" -printf '%p %y %m %U:%G %l %T@\n' \( -type f -printf '  %p %s %n\n' \) 2> /dev/null | sort
find "$@" -type f -readable -size -10M -exec sha256sum {} + 2> /dev/null | sort
"""
ODD_FILES = r"""
mkdir -p 'a b/c' empty read-only && head -c 300000 /dev/urandom > 'a b/c/data'
printf x > $'not utf-8 \xe9\nand two lines' && : > nothing
printf '#!/bin/sh\necho ran' > run && chmod 750 run && ln run same
ln -s absent link && mkfifo pipe
truncate -s 300M sparse && echo end >> sparse && touch -d '2001-02-03 04:05:06.789' nothing
echo secret > read-only/closed && chmod 0 read-only/closed && chmod 500 read-only
echo t > /tmp/t && echo v > /var/tmp/v && echo w > /workspace/w && echo d > /mnt/data/d
"""
OWN_FILES = "/tmp/t", "/var/tmp/v", "/workspace", "/mnt/data", "/home/user"


@contextmanager
def serving(cloche, **settings):
    """Each server of a test has the same data folder."""
    with Server(cloche, **settings) as server, server.client() as client:
        yield server, client


def detached(client, **options):
    return client.session(**{"detached": True, "timeout": 200, "language": "shell"} | options)


def sh(session, code):
    result = session.exec(code, language="shell")
    assert (result.exit_code, result.stderr) == (0, ""), result
    return result.stdout


def survey(session, *paths):
    return session.command(["bash", "-c", SURVEY, "-", *paths], timeout=200).stdout_bytes


def saved_folders(cloche):
    return sorted(cloche.cwd.glob("data/cloche/sessions/v1/*/*"))


def another_build(cloche):
    shutil.copy(cloche.binary, cloche.cwd / "cloche")
    with open(cloche.cwd / "cloche", "ab") as binary:
        binary.write(b"another build")
    return cloche.but(binary=cloche.cwd / "cloche")


def flip_a_byte(folder):
    """In the largest file, and so that its size and time do not tell."""
    file = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    before = file.stat()
    file.chmod(0o644)
    with open(file, "r+b") as damaged:
        damaged.seek(before.st_size // 2)
        damaged.write(bytes([os.pread(damaged.fileno(), 1, damaged.tell())[0] ^ 1]))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@ON_BOTH
@pytest.mark.parametrize("count", [3, pytest.param(20, marks=slow)])
def test_sessions_survive_sigterm_and_a_restart_whole(cloche, count):
    def fill(number):
        session = detached(client, id=f"s{number}", env_vars={"N": str(number)}, memory_mb=300)
        sh(session, f"kept=early{number}; echo early > file")
        session.checkpoint()
        sh(session, f"kept=late{number}; echo late{number} > file")
        session.command(["sh", "-c", "echo done; exit 3"], background=True).wait()
        echo = session.command(["sh", "-c", "echo up; cat"], background=True)
        return session.id, echo.read().position

    def check(number):
        session_id, position = opened[number]
        session = client.attach(session_id)
        info = session.info()
        assert (info.label, info.memory_mb, info.saved) == (f"s{number}", 300, True)
        assert [cell.code[:10] for cell in session.history] == [
            "kept=early",
            "kept=late" + str(number)[0],
        ]
        result = session.exec("echo $N $kept $(cat file)")
        assert result.stdout == f"{number} late{number} late{number}\n"
        assert (result.state, result.warnings) == ("kept", [])
        ended, echo = session.commands()
        assert (ended.wait().exit_code, ended.wait().stdout) == (3, "done\n")
        echo.write("more")
        assert echo.read(since=position).stdout == "more"
        echo.close_stdin()
        assert echo.wait().stdout == "up\nmore"
        session.rollback()
        assert sh(session, "echo $kept $(cat file)") == f"early{number} early\n"
        session.close()

    with serving(cloche) as (server, client), ThreadPoolExecutor(2) as threads:
        opened = list(threads.map(fill, range(count)))
        held = client.session(language="shell")
        server.process.terminate()
        server.process.wait(HANG_TIMEOUT)
    events = [(line["event"], line["session"]) for line in server.audit(1, version=2)]
    assert {each for event, each in events if event == "session_saved"} == set(dict(opened))
    assert [each for event, each in events if event == "session_ended"] == [held.id]
    with serving(cloche) as (_, client), ThreadPoolExecutor(2) as threads:
        assert {info.id for info in client.sessions()} == set(dict(opened))
        list(threads.map(check, range(count)))
        assert client.sessions() == []
    assert saved_folders(cloche) == []


def test_a_session_keeps_its_python_variables_ports_and_policy_and_its_owner(cloche):
    config = '[keys.other]\nsecret = "the-other-keys-secret"'
    with serving(cloche, allow_ports=True, config=config) as (_, client):
        options = {"allowed_domains": ["allowed.test"], "expose_ports": 8000, "tools": [abs]}
        session = detached(client, language="python", **options)
        session.exec("rows = [1, 2]")
        before = session.info()
    refused = pytest.raises(sdk.InvalidRequestError, match=r"stays saved.*allow_ports")
    with serving(cloche, config=config) as (_, client), refused:
        client.attach(session.id)
    with serving(cloche, allow_ports=True, config=config) as (server, client):
        with server.client("the-other-keys-secret") as other:
            assert other.sessions() == []
            with pytest.raises(sdk.NotFoundError):
                other.attach(session.id)
        assert (
            server.ask("DELETE", f"/v1/work/{session.id}", key="the-other-keys-secret").status
            == 404
        )
        session = client.attach(session.id, tools=[abs])
        assert session.exposed_ports == before.exposed_ports
        assert session.info().age > before.age
        [fork] = session.fork()
        assert fork.exec("rows").value == "[1, 2]"
        assert session.exec("abs(-sum(rows))").value == "3"
        denied = session.exec("import socket; socket.create_connection(('denied.test', 80))").denied
        assert [each.host for each in denied] == ["denied.test"]
    assert (cloche.cwd / "data/cloche/sessions/v1").stat().st_mode & 0o077 == 0


def test_after_a_crash_a_session_resumes_from_its_save_and_says_what_it_lost(cloche):
    with serving(cloche) as (server, client):
        untouched, changed, unsaved = (detached(client) for _ in range(3))
        for session in untouched, changed:
            sh(session, "n=1")
            session.pause()
        sh(changed, "n=2")
        assert [each.info().saved for each in (untouched, changed, unsaved)] == [True, False, False]
        server.kill()
    with serving(cloche) as (_, client):
        result = client.attach(untouched.id).exec("echo $n")
        assert (result.stdout, result.warnings) == ("1\n", [])
        assert client.attach(changed.id).info().warning_codes == ["work_lost"]
        result = client.attach(changed.id).exec("echo $n")
        assert (result.stdout, result.warning_codes) == ("1\n", ["work_lost"])
        assert client.attach(changed.id).exec("true").warnings == []
        with pytest.raises(sdk.NotFoundError, match="before it was saved"):
            client.attach(unsaved.id)


@pytest.mark.on("gvisor", pytest.param("qemu", marks=slow))
@pytest.mark.parametrize("kills", [4, pytest.param(50, marks=slow)])
def test_a_kill_during_a_save_leaves_the_old_save_or_the_new(cloche, kills):
    """The variable, the file and the history must agree, and no confirmed save may be lost."""

    def advance(session, number):
        sh(session, f"n={number}; yes $n | head -c 2000000 > file")

    with serving(cloche) as (_, client):
        session = detached(client)
        advance(session, 1)
        began = time.monotonic()
        session.pause()
        seconds = time.monotonic() - began
    moments, saved, is_confirmed, outcomes = random.Random(18), 1, True, []
    upgraded = another_build(cloche)
    for round_number in range(kills + 1):
        # After each change of the build, only the saved files can be used.
        build = upgraded if round_number % 6 >= 3 else cloche
        with serving(build) as (server, client), ThreadPoolExecutor(1) as thread:
            session = client.attach(session.id)
            number = int(session.history[-1].code.split(";")[0].removeprefix("n="))
            assert number == saved or (number == saved - 1 and not is_confirmed)
            result = session.exec("echo $n; sort -u file | tail -1; wc -c < file")
            variable = "" if result.state == "lost" else number
            assert result.stdout == f"{variable}\n{number}\n2000000\n"
            assert ("work_lost" in result.warning_codes) == (number < saved)
            outcomes.append("new" if number == saved else "old")
            if round_number == kills:
                break
            advance(session, saved := number + 1)
            pausing = thread.submit(session.pause)
            time.sleep(moments.uniform(0, 1.2 * seconds))
            server.kill()
            is_confirmed = pausing.exception() is None
    print(Counter(outcomes[1:]))
    assert kills < 50 or "old" in outcomes, "no kill came during a save"
    [folder] = saved_folders(cloche)
    assert sorted(path.name.split("-")[0] for path in folder.iterdir()) == [
        *("files", "image", "machine", "record", "state")
    ]


def test_a_save_outlasts_a_power_cut_on_a_disk_of_its_own(cloche):
    """A copy of the disk's file has only what was synced. The image has to be copied there too."""
    with small_disk(cloche.cwd / "data", 4000) as disk, serving(cloche) as (server, client):
        sessions = [detached(client), detached(client)]
        for number, session in enumerate(sessions):
            sh(session, f"n={number}; echo file > file")
            session.pause()
        subprocess.check_call(["cp", "--sparse=always", disk, cloche.cwd / "after.ext4"])
        server.kill()
    with mounted(cloche.cwd / "after.ext4", cloche.cwd / "data"), serving(cloche) as (_, client):
        for number, session in enumerate(sessions):
            assert sh(client.attach(session.id), "echo $n $(cat file)") == f"{number} file\n"


@pytest.mark.on("gvisor", "qemu", "container")
def test_another_build_opens_a_session_with_all_of_its_files(cloche):
    with serving(cloche) as (_, client):
        session = detached(client)
        sh(session, f"set -e; kept=1; {ODD_FILES}")
        session.command(["sleep", "999"], background=True)
        before = survey(session, *OWN_FILES)
        assert b"sparse 314572804 1" in before
    with serving(another_build(cloche)) as (_, client):
        session = client.attach(session.id)
        assert (session.commands(), len(session.history)) == ([], 1)
        assert session.command(["true"]).warning_codes == ["state_lost"]
        assert survey(session, *OWN_FILES) == before
        result = session.exec("echo $kept; chmod 400 read-only/closed; cat read-only/closed; ./run")
        assert (result.stdout, result.state) == ("\nsecret\nran\n", "lost")
        assert session.exec("du -k sparse | cut -f1").state == "kept"
        assert session.command(["true"], background=True).number == 2
    assert sum(path.stat().st_size for path in saved_folders(cloche)[0].glob("files-*/*")) < 2**20


@ON_BOTH
def test_another_build_opens_a_system_that_root_has_changed(cloche):
    paths = "/etc/apt", "/etc/motd", "/etc/issue", "/srv", "/usr/share/moved", "/var/mail"
    changes = """set -e
        rm /etc/issue /usr/bin/tac; echo new > /etc/motd; mv /usr/share/base-files /usr/share/moved
        rm -r /etc/apt; mkdir /etc/apt; echo only > /etc/apt/one
        rmdir /var/mail; ln -s /srv /var/mail
        install -o 12 -g 34 -m 4750 /bin/true /srv/tool"""
    with serving(cloche) as (_, client):
        session = detached(client, root=True)
        sh(session, changes)
        before = survey(session, *paths)
    with serving(another_build(cloche)) as (_, client):
        session = client.attach(session.id)
        assert survey(session, *paths) == before
        gone = "ls /usr/bin/tac /usr/share/base-files 2>&1 | grep -c 'No such'"
        assert sh(session, f"{gone}; su user -c 'sudo id -u'") == "2\n0\n"


def test_a_session_of_the_first_format_opens(cloche):
    """tests/data has its record and its files. It is given this build's image."""
    [sample] = (ROOT / "tests/data/saved-session-1").glob("*/*")
    folder = cloche.cwd / "data/cloche/sessions/v1" / sample.parent.name / sample.name
    shutil.copytree(sample, folder)
    [image] = [path for path in cloche.entries("image") if (path / "python.tar").exists()]
    link_tree(image, folder / "image")
    with serving(cloche) as (_, client):
        session = client.attach(sample.name)
        info = session.info()
        assert (info.label, info.memory_mb, info.tools, info.cells) == ("sample", 400, ["abs"], 2)
        assert (info.allowed_domains, info.on_failure) == (["allowed.test"], "rollback")
        assert [(cell.language, cell.exit_code) for cell in session.history] == [
            ("shell", 0),
            ("python", 1),
        ]
        result = session.exec(
            "echo $GREETING; cat notes/é.txt link /tmp/t; stat -c '%a %h %Y %s' same"
        )
        assert result.stdout == "hello\ntext\ntext\ntmp\n750 2 1000000000 1048580\n"
        assert (result.state, result.warning_codes) == ("lost", ["state_lost"])


def test_a_damaged_session_says_so_and_harms_no_other(cloche):
    names = "record", "machine", "files", "both", "sound"
    with serving(cloche) as (_, client):
        sessions = {name: detached(client) for name in names}
        for name, session in sessions.items():
            sh(session, f"n={name}; echo {name} > file")
    folder = {name: next(cloche.cwd.glob(f"data/**/{each.id}")) for name, each in sessions.items()}
    (folder["record"] / "record").write_bytes((folder["record"] / "record").read_bytes()[:-80])
    for name, part in ("machine", "m"), ("files", "f"), ("both", "m"), ("both", "f"):
        flip_a_byte(next(folder[name].glob(f"{part}*-*")))
    with serving(cloche) as (server, client):

        def outcome(name):
            result = client.attach(sessions[name].id).exec("echo $n $(cat file)")
            return result.stdout, result.state

        for name in "record", "both":
            with pytest.raises(sdk.SessionEndedError, match=r"cannot be opened.*cloche kill"):
                outcome(name)
        assert outcome("machine") == ("machine\n", "lost")
        assert outcome("files") == ("files files\n", "kept")
        assert outcome("sound") == ("sound sound\n", "kept")
        work = server.ask("GET", "/v1/work").json["work"]
        assert [item["id"] for item in work if item["state"] == "damaged"] == [
            sessions["record"].id
        ]
        for name in "record", "both":
            assert server.ask("DELETE", f"/v1/work/{sessions[name].id}").status == 200
            assert not folder[name].exists()


def test_an_idle_session_is_saved_counted_kept_from_pruning_and_expires(fresh):
    with serving(fresh) as (_, client):
        brief, ended = (
            detached(client, max_lifetime=8),
            detached(client, idle_timeout=1, on_idle="end"),
        )
        session = detached(client, idle_timeout=1)
        sh(session, "n=1; head -c 30M /dev/urandom > file")
        eventually(lambda: session.info().saved, pause=0.1)
        with pytest.raises(sdk.SessionEndedError, match="idle_timeout"):
            ended.info()
    assert fresh("cache", "prune", "--all").returncode == 0
    with serving(fresh, max_checkpoint_mb=60, max_sessions=1, offline=True) as (_, client):
        eventually(lambda: [info.id for info in client.sessions()] == [session.id], pause=0.2)
        assert [folder.name for folder in saved_folders(fresh)] == [session.id]
        with pytest.raises(sdk.SandboxError, match=r"max_lifetime|no session"):
            client.attach(brief.id)
        with pytest.raises(sdk.QuotaExceededError, match="max_sessions"):
            detached(client)
        session = client.attach(session.id)
        assert sh(session, "echo $n; wc -c < file") == f"1\n{30 << 20}\n"
        with pytest.raises(sdk.QuotaExceededError, match="max_checkpoint_mb"):
            session.checkpoint()


def test_a_session_whose_memory_does_not_fit_the_quota_keeps_its_files(cloche):
    with serving(cloche, max_checkpoint_mb=2) as (server, client):
        session = detached(client)
        sh(session, "n=1; echo file > file")
    assert "max_checkpoint_mb" in server.log
    with serving(cloche) as (_, client):
        result = client.attach(session.id).exec("echo $n $(cat file)")
        assert (result.stdout, result.state) == ("file\n", "lost")


def test_a_data_folder_that_cannot_be_written_is_reported(cloche):
    (cloche.cwd / "data").write_text("not a folder")
    with serving(cloche) as (_, client):
        with pytest.warns(UserWarning, match="cannot be saved.*data_dir"):
            session = detached(client)
        sh(session, "n=1")
        with pytest.raises(sdk.SandboxError, match="paused, but could not be saved"):
            session.pause()
        assert sh(session, "echo $n") == "1\n"


@pytest.mark.usefixtures("environment")
def test_a_later_process_attaches_to_a_private_servers_session(cloche):
    program = """import cloche, os, sys
session = cloche.session(detached=True, timeout=200)
session.exec("rows = [6, 7]")
print(session.id, flush=True)
sys.argv[1:] and os._exit(0)"""
    ids = [
        subprocess.check_output([sys.executable, "-c", program, *crash], text=True).strip()
        for crash in ([], ["crash"])
    ]
    with sdk.Client(pool=0) as client:
        sessions = list(map(client.attach, reversed(ids)))
        assert [each.exec("rows").value for each in sessions] == ["[6, 7]"] * 2
        assert_refused(cloche("kill", ids[0]), "another server has the session", status=125)
        sessions[0].close()
        sessions[1].exec("rows.pop()")
    assert cloche("ps").stdout.decode().split()[6:10] == [
        ids[0],
        "session",
        f"uid:{os.geteuid()}",
        "saved",
    ]
    assert cloche("shell", "--session", ids[0], "--", "touch", "made").returncode == 0
    with sdk.Client(pool=0) as client:
        session = client.attach(ids[0])
        session.pause()
        client._link.private._process._child.kill()
        client._link.private._process._child.wait()
        assert session.exec("import os; rows, os.path.exists('made')").value == "([6], True)"
    assert cloche("kill", ids[0]).returncode == 0
    assert saved_folders(cloche) == []
