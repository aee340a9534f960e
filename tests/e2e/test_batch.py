"""`cloche batch`: a result for each line, in order, however often it is interrupted."""

import gzip
import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from harness import HANG_TIMEOUT, assert_refused, eventually, fits, vmms_of, wait_with_peak_mb
from service import Server

pytestmark = pytest.mark.on("quick")
BATCH = "batch", "jobs.jsonl", "-l", "sh", "-t", "200"
UNIQUE = "head -c 12 /dev/urandom | base64"


def save(cloche, *lines):
    texts = [line if isinstance(line, str) else json.dumps(line) for line in lines]
    (cloche.cwd / "jobs.jsonl").write_text("".join(f"{text}\n" for text in texts))


def parse(data):
    return [json.loads(line) for line in data.splitlines()]


def saved(cloche):
    return parse((cloche.cwd / "out").read_bytes())


def test_each_line_gets_its_result_or_its_error_in_order(cloche):
    save(
        cloche,
        {"id": "slow", "code": "sleep 1; cat", "stdin": "é"},
        '{"code": ',
        "",
        {"id": "typo", "code": "true", "timout": 1},
        {"code": "raise SystemExit(3)", "language": "python"},
        {"code": "sleep 99", "timeout": 0.1},
        {"code": "tr a b < in > out", "files": {"in": "aa"}, "download": ["out"]},
        {"code": "true", "image": "./recipe.toml"},
    )
    run = cloche(*BATCH, "-j2")
    slow, broken, typo, failed, late, files, recipe = results = parse(run.stdout)
    assert [result["line"] for result in results] == [1, 2, 4, 5, 6, 7, 8]
    assert (slow["version"], slow["id"], slow["stdout"]) == (1, "slow", "é")
    assert (broken["error"]["code"], typo["id"]) == ("invalid_request", "typo")
    assert "timeout" in typo["error"]["message"]
    assert (failed["exit_code"], late["status"]) == (3, "timeout")
    assert files["downloads"] == {"out": "bb"}
    assert "cannot name the recipe" in recipe["error"]["message"]
    *complaints, summary = run.stderr.decode().splitlines()
    assert [line.split(":")[1] for line in complaints] == [" line 2", " line 4", " line 8"]
    assert " 4 ran in " in summary
    assert summary.endswith(
        ": 2 exited with 0, 1 exited with another code, 1 timeout; 3 could not run"
    )
    assert run.returncode == 1


def test_each_case_of_a_program_has_a_fresh_sandbox(cloche):
    (cloche.cwd / "sum.sh").write_text("test -e mark && echo used; touch mark; echo $(($(cat)))")
    save(cloche, {"cases": ["1+1", "2+2"]}, {"stdin": "3+3"}, {"code": "print(7)", "cases": [""]})
    run = cloche(*BATCH[:2], "-t200", "--program", "sum.sh", "-q")
    assert (run.returncode, run.stderr) == (0, b"")
    found = [(result["line"], result["case"], result["stdout"]) for result in parse(run.stdout)]
    assert found == [(1, 0, "2\n"), (1, 1, "4\n"), (2, None, "6\n"), (3, 0, "7\n")]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_finished_line_runs_again_even_if_it_was_waiting_its_turn(cloche, how):
    save(cloche, {"code": UNIQUE}, {"code": "sleep 999"}, {"code": UNIQUE})
    command = *BATCH, "-o", "out", "-j2"
    with cloche.start(*command) as process:
        ahead = cloche.cwd / "out.ahead/2"
        third = json.loads(eventually(lambda: ahead.exists() and ahead.read_text()))
        assert_refused(cloche(*command), "another batch is writing")
        process.send_signal(how)
        assert (b"run the same command" in process.stderr.read()) == (how == signal.SIGINT)
    [first] = saved(cloche)
    with (cloche.cwd / "out").open("a") as file:
        file.write('{"version":1,"line":2,"ca')  # As after a power cut.
    save(cloche, {"code": UNIQUE}, {"code": "echo woke"}, {"code": UNIQUE})
    run = cloche(*command)
    assert (run.returncode, b"(2 from before): 3 exited with 0" in run.stderr) == (0, True), run
    assert [result["stdout"] for result in saved(cloche)] == [
        first["stdout"],
        "woke\n",
        third["stdout"],
    ]
    assert not ahead.parent.exists()


def test_lines_that_each_want_the_whole_host_take_turns(cloche):
    whole = {"code": "sleep 1", "cpus": min(os.cpu_count(), 16)}
    save(cloche, whole | {"cases": ["", ""]}, whole | {"cpus": 0, "cases": ["", ""]})
    process, seen = cloche.start(*BATCH), set()
    eventually(lambda: seen.add(len(vmms_of(process.pid))) or process.poll() is not None)
    assert max(seen) == 1
    assert process.stderr.read().count(b"line 2:") == 1


def test_results_that_belong_to_something_else_are_left_alone(cloche):
    save(cloche, "{}", "{}")
    assert cloche(*BATCH, "-o", "out").returncode == 1
    before = (cloche.cwd / "out").read_bytes()
    for lines, cause in (["{ }", "{}"], "is not for line 1"), (["{}"], "more than 1"):
        save(cloche, *lines)
        assert_refused(cloche(*BATCH, "-o", "out"), "is not from this batch", cause)
        assert (cloche.cwd / "out").read_bytes() == before
    assert_refused(cloche(*BATCH, "-o", "jobs.jsonl"), "line 1 is not a result")
    assert (cloche.cwd / "jobs.jsonl").read_text() == "{}\n"


def test_a_batch_goes_on_only_with_the_same_options_uploads_and_ceilings(cloche):
    def attempt(*more, ceiling=100):
        command = *BATCH, "-o", "out", "--upload", "data", *more
        return cloche.but(env={"CLOCHE_MAX_CPUS": ceiling})(*command)

    save(cloche, {"code": "cat data/a"}, {"code": "", "cpus": 2})
    (cloche.cwd / "data").mkdir()
    (cloche.cwd / "data/a").write_text("first")
    assert attempt(ceiling=1).returncode == 1
    before = (cloche.cwd / "out").read_text()
    assert_refused(attempt("--memory", "99", ceiling=1), "other limits", "line 1")
    assert_refused(attempt("-e", "A=1", ceiling=1), "other variables")
    assert_refused(attempt(), "line 2 was refused", "now allow")
    (cloche.cwd / "data/a").write_text("other")
    assert_refused(attempt(ceiling=1), "other uploads")
    (cloche.cwd / "data/a").write_text("first")
    assert b"(1 from before)" in attempt(ceiling=1).stderr
    assert (cloche.cwd / "out").read_text() == before


def test_a_batch_goes_on_though_its_own_files_are_in_an_upload(cloche):
    command = *BATCH, "-o", "out", "--upload", ".:all"
    save(cloche, {"code": "true"})
    assert cloche(*command).returncode == 0
    save(cloche, {"code": "true"}, {"code": "true"})
    assert b"(1 from before): 2 exited with 0" in cloche(*command).stderr


def test_results_of_the_first_format_are_resumed(cloche):
    save(cloche, {"code": "echo again"})
    old = '{"version":1,"line":1,"case":null,"digest":"5d6bc31bd688092c",'
    old += '"status":"exited","ok":true}\n'
    (cloche.cwd / "out").write_text(old)
    assert b"(1 from before): 1 exited with 0" in cloche(*BATCH, "-o", "out").stderr
    assert (cloche.cwd / "out").read_text() == old


def test_a_file_from_windows_works_on_stdin(cloche):
    text = '\ufeff{"code": "echo é"}\r\n\r\n{"code": "echo 2"}'
    run = cloche("batch", "-", *BATCH[2:], stdin=text.encode())
    assert [result["stdout"] for result in parse(run.stdout)] == ["é\n", "2\n"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{}\n".encode("utf-16"), "UTF-16"),
        (gzip.compress(b"{}\n"), "compressed"),
        (b"[\n{}\n]\n", "JSON list"),
    ],
    ids=["utf-16", "gzip", "list"],
)
def test_a_file_of_another_kind_is_one_error(cloche, content, words):
    (cloche.cwd / "jobs.jsonl").write_bytes(content)
    assert_refused(cloche(*BATCH), "jobs.jsonl", words)


def test_memory_does_not_grow_with_the_file(cloche):
    with (cloche.cwd / "jobs.jsonl").open("w") as file:
        file.write(json.dumps({"code": "sleep 2"}) + "\n")
        file.writelines([json.dumps({"id": "x" * 4000}) + "\n"] * 30_000)
    with (cloche.cwd / "out").open("w") as out:
        process = cloche.start(*BATCH, "-j2", stdout=out, stderr=subprocess.DEVNULL)
        assert fits(wait_with_peak_mb(process), 64)
    assert [result["line"] for result in saved(cloche)] == list(range(1, 30_002))


def test_a_line_past_the_limit_stops_nothing(cloche):
    save(cloche, {"code": "true", "stdin": "x" * 65 * 2**20}, {"code": "true"})
    long, short = parse(cloche(*BATCH).stdout)
    assert (long["error"]["code"], short["ok"]) == ("too_large", True)


def test_a_broken_host_stops_the_batch_and_spoils_no_line(fresh):
    save(fresh, {"code": "true"}, {"code": "true"})
    run = fresh.but(env={"CLOCHE_QEMU": "/no/qemu"}, backend="qemu")(*BATCH, "-o", "out")
    assert_refused(run, "/no/qemu", status=125)
    assert saved(fresh) == []


def test_a_server_that_goes_away_stops_the_batch(cloche):
    save(cloche, {"code": "echo 1 > a", "download": ["a"]}, {"code": "sleep 999"})
    with Server(cloche) as server:
        remote = server.reached_by(cloche)
        process = remote.start(*BATCH, "-o", "out")
        eventually(lambda: (cloche.cwd / "out").exists() and saved(cloche) and server.load())
    assert process.wait(HANG_TIMEOUT) == 125
    assert [result["downloads"] for result in saved(cloche)] == [{"a": "1\n"}]


def test_a_terminal_gets_a_bar(cloche):
    save(cloche, {"code": "true"}, {"code": "sleep 2"})
    screen, terminal = pty.openpty()
    process = cloche.start(*BATCH, "-j1", stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, suppress(OSError):
        while piece := file.read(4096):
            shown += piece
    assert process.wait() == 0
    assert b"\r[#########...........] 45%, 1 done" in shown
