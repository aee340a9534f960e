"""Output is exact, streamed, and cheap for the host; endings are told truthfully."""

import base64
import os
import signal
import subprocess
import time

import pytest

from harness import fits, wait_with_peak_mb


def test_bytes_stream_before_the_program_ends(cloche):
    code = r"printf 'a\n\nb\rc'; printf e >&2; read -r reply; printf $reply"
    with cloche.start("run", "-q", "-l", "sh", code, stdin=subprocess.PIPE) as process:
        assert process.stdout.read(6) == b"a\n\nb\rc"
        assert process.stderr.read(1) == b"e"
        assert process.communicate(b"end\n") == (b"end", b"")


def test_a_character_written_in_halves_is_whole(cloche):
    assert cloche.sh(r"printf '\303'; sleep 0.2; printf '\251'") == "é"


def test_invalid_bytes_are_replaced_and_also_kept(cloche):
    result = cloche.result(r"printf 'caf\351\000'", language="shell")
    assert result["stdout"] == "caf\ufffd\0"
    assert base64.b64decode(result["stdout_bytes"]["base64"]) == b"caf\xe9\0"
    assert "stderr_bytes" not in result


def test_large_output_is_whole_on_a_busy_host(cloche):
    results = cloche.json("-l", "js", "-j", "6", *["console.log('q'.repeat(300000))"] * 6)
    assert [len(result["stdout"]) for result in results] == [300_001] * 6


def test_json_keeps_the_head_the_tail_and_the_true_size(cloche):
    code = "echo HEAD; yes | head -c 5000001; echo TAIL; yes | head -c 200000 >&2"
    result = cloche.result(code, language="shell")
    assert result["ok"]
    assert result["truncated"] == {"stdout": 5_000_011, "stderr": 200_000}
    assert (result["stdout"][:5], result["stdout"][-5:]) == ("HEAD\n", "TAIL\n")
    assert "bytes cut" in result["stdout"]
    assert len(result["stdout"]) <= 2**20


def test_plain_output_is_uncapped_and_exact_both_ways(cloche):
    data = os.urandom(8_000_000)
    assert cloche("run", "-t", "200", "-l", "sh", "cat", stdin=data).stdout == data


def test_an_explicit_cap_holds_without_json_too(cloche):
    run = cloche("run", "--limit", "max_stdout=20", "print('a' * 50 + 'z' * 50, end='')")
    assert run.stdout == b"a" * 10 + b"\n[... 80 bytes cut ...]\n" + b"z" * 10


@pytest.mark.parametrize("reader", ["json", "stalled"])
def test_endless_output_costs_the_host_little_memory(cloche, reader):
    args = ["run", "-l", "sh", "-t", "4", "yes"]
    if reader == "json":
        process = cloche.start(*args, "--json", stdout=subprocess.DEVNULL)
    else:
        sleeper = subprocess.Popen(["sh", "-c", "sleep 8; cat >/dev/null"], stdin=subprocess.PIPE)
        with sleeper.stdin:
            process = cloche.start(*args, stdout=sleeper.stdin)
    assert fits(wait_with_peak_mb(process), 48)
    assert process.returncode == 124
    assert b"killed" not in process.stderr.read()


def test_a_reader_that_leaves_ends_the_run(cloche):
    with cloche.start("run", "-q", "-l", "sh", "-t", "200", "yes") as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize(
    ("code", "status", "exit_code"),
    [
        ("sys.exit(137)", "exited", 137),
        ("sys.exit(124)", "exited", 124),
        ("os.kill(os.getpid(), 15)", "signaled", 143),
        ("os.kill(os.getpid(), 9)", "signaled", 137),
        ("os.abort()", "signaled", 134),
    ],
)
def test_endings_are_told_apart(cloche, code, status, exit_code):
    result = cloche.result(f"import os, sys; {code}")
    assert (result["status"], result["exit_code"], result["ok"]) == (status, exit_code, False)


@pytest.mark.parametrize("child", ["sleep 3000", "setsid sleep 3000 >/dev/null 2>&1"])
def test_a_background_process_does_not_hold_the_run(cloche, child):
    assert cloche.sh(f"{child} & echo up") == "up\n"


def test_ctrl_c_cancels(cloche):
    with cloche.start("run", "-q", "-l", "sh", "echo up; sleep 3000") as process:
        assert process.stdout.readline() == b"up\n"
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")


def test_a_result_accounts_for_the_run(cloche):
    code = (
        "import os, time\nblock = b'x' * (100 << 20)\n"
        "os.mkdir('d'); open('d/é', 'w').write('abc')\n"
        "end = time.process_time() + 1.5\nwhile time.process_time() < end: pass"
    )
    result = cloche.result(code)
    assert result["start"] == "snapshot"
    assert result["changed_files"] == [{"path": "d/é", "size": 3}]
    assert 100 < result["usage"]["memory_peak_mb"] < 150
    assert result["usage"]["host_memory_peak_mb"] > 100
    # On a busy host, the guest's clock also counts time in which it had no CPU.
    assert 300 < result["usage"]["cpu_ms"] <= result["timing"]["total_ms"]
    *parts, total = result["timing"].values()
    assert sum(parts) <= total + 1 == result["duration_ms"] + 1


def test_too_many_changed_files_give_a_warning(cloche):
    result = cloche.result("touch {1..1100}", language="shell")
    assert len(result["changed_files"]) == 1000
    assert "incomplete" in result["warnings"][0]


def test_a_child_may_finish_its_work_on_the_output(cloche):
    assert cloche.sh("exec > >(sort -rn | head -1); seq 20000") == "20000\n"


def test_a_slow_reader_loses_nothing_of_a_child(cloche):
    with cloche.start("run", "-l", "sh", "exec > >(cat); seq 65000") as process:
        time.sleep(5)
        assert process.stdout.read().count(b"\n") == 65000


@pytest.mark.parametrize("child", ["yes", "while :; do :; done"])
def test_a_child_that_never_finishes_is_killed_with_a_warning(cloche, child):
    result = cloche.result(f"({child}) & sleep 0.2", language="shell")
    assert result["ok"]
    assert "still at work" in result["warnings"][0]


def test_ctrl_c_works_while_nobody_reads(cloche):
    with cloche.start("run", "--json", "print('x' * 500000)") as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=100) == 130
