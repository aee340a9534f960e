"""Sources, options, settings, and what happens when they are wrong."""

import json
import os
import re
import select
import shlex
import time
from pathlib import Path

import pytest

from harness import assert_refused, eventually

pytestmark = pytest.mark.on("quick")


def test_the_readmes_first_example(cloche):
    run = cloche("run", "print(6 * 7)")
    assert (run.returncode, run.stdout) == (0, b"42\n")


def test_code_is_read_whole_from_a_pipe_that_does_not_block(cloche):
    ours, theirs = os.pipe2(os.O_NONBLOCK)[::-1]
    os.write(ours, b"echo first\n")
    process = cloche.start("run", "-l", "sh", "-", stdin=theirs)
    eventually(lambda: not select.select([theirs], [], [], 0)[0])
    time.sleep(0.1)  # For it to find the pipe empty.
    os.write(ours, b"echo second\n")
    os.close(ours)
    os.close(theirs)
    assert process.communicate()[0] == b"first\nsecond\n"


def test_sources_of_every_kind_are_reported_in_argument_order(cloche):
    (cloche.cwd / "slow.sh").write_text("sleep 1; echo 1; exit 3")
    (cloche.cwd / "tool").write_text("#!/usr/bin/env -S node --no-warnings\nconsole.log(4)")
    args = ["slow.sh", "-c", "print(2); exit(5)", "[print(n) for n in (3,)]", "tool", "-"]
    run = cloche("run", "-j", "5", *args, stdin=b"print(5)")
    assert (run.returncode, run.stdout) == (3, b"1\n2\n3\n4\n5\n")
    assert b"slow.sh: exit code 3" in run.stderr
    assert b"3 of 5 succeeded" in run.stderr


@pytest.mark.parametrize("jobs", ["1", "3"])
def test_each_source_gets_all_of_stdin(cloche, jobs):
    results = cloche.json("-l", "sh", "-j", jobs, "wc -c", "true", "wc -c", stdin=bytes(1_500_000))
    assert [result["stdout"] for result in results] == ["1500000\n", "", "1500000\n"]


@pytest.mark.parametrize("alias", ["SH", "bash", "raw", "Shell"])
def test_language_aliases(cloche, alias):
    assert cloche.out("echo $((6 * 7))", language=alias) == "42\n"


def test_env_files_give_way_to_flags(cloche):
    (cloche.cwd / "a.env").write_text("A=é\r\nB=file\r\n", encoding="utf-16")
    assert cloche.sh("echo $A $B", "-e", "B=flag", "--env-file", "a.env") == "é flag\n"


BAD_USAGE = {
    "run": ["nothing to run"],
    "rnu x": ["unknown command 'rnu'", "--help"],
    "run scrpit.py": ["'scrpit.py'", "No such file", "-c"],
    "run folder": ["'folder' is a directory"],
    "run binary.py": ["'binary.py'", "binary", "UTF-8"],
    "run latin.js": ["'latin.js'", "not valid UTF-8"],
    "run huge.py": ["'huge.py'", "1048576"],
    "run /dev/zero": ["1048576"],
    "run a.rb": ["language of 'a.rb'", "-l"],
    "run perl": ["#!/usr/bin/perl", "-l"],
    "run - -": ["twice"],
    "run 1 -l cobol": ["'cobol'", "python"],
    "run 1 -e NAME": ["'NAME'", "NAME=VALUE"],
    "run 1 -e =x": ["variable name"],
    "run 1 -e 'A B=x'": ["'A B'", "letters"],
    "run 1 " + " ".join(f"-e V{n}=x" for n in range(101)): ["101", "100"],
    "run 1 --env-file a.rb": ["line 1 of 'a.rb'", "NAME=VALUE"],
    "run 1 --env-file none": ["'none'", "No such file"],
    "run 1 -t 3601": ["timeout is 3601", "3600"],
    "run 1 -t 0": ["timeout is 0"],
    "run 1 -t nan": ["timeout is nan"],
    "run 1 -t 5s": ["'5s'", "no unit"],
    "run 1 -t": ["--timeout"],
    "run 1 -m 63": ["memory_mb is 63", "64"],
    "run 1 -m 99999": ["memory_mb is 99999", "8192", "max_memory_mb"],
    "run 1 --cpus -1": ["cpus is -1"],
    "run 1 --disk 0": ["disk_mb is 0"],
    "run 1 --max-processes 0": ["max_processes is 0"],
    "run 1 -j 0": ["-j is 0"],
    "run 1 --limit speed=1": ["'speed'", "open_files"],
    "run 1 --limit file_mb=1.5": ["file_mb is 1.5", "whole"],
    "run 1 --require luck": ["'luck'", "kvm"],
    "run 1 --backend docker": ["'docker'", "qemu", "container"],
    "run 1 --image other": ["no image named 'other'", "cloche image list"],
    "run 1 --netwrok": ["unknown option '--netwrok'"],
    "run 1 --upload none": ["'none'", "No such file"],
    "run 1 --upload a.rb:/etc/a": ["'/etc/a'", "home"],
    "run 1 --download f:a.rb/f": ["'a.rb'", "writable folder"],
    "run 1 --download f:/dev/null": ["'/dev/null'", "not an ordinary file"],
    "prefetch --arch riscv64": ["'riscv64'", "aarch64"],
}


@pytest.mark.parametrize("command", BAD_USAGE, ids=lambda command: command[:40])
def test_bad_usage_is_one_line_with_cause_and_remedy(cloche, command):
    (cloche.cwd / "folder").mkdir()
    for name, content in {
        "binary.py": b"\x7fELF\0\0",
        "latin.js": b"'caf\xe9'",
        "huge.py": b"#" * (2**20 + 1),
        "a.rb": b"puts 1",
        "perl": b"#!/usr/bin/perl\n",
    }.items():
        (cloche.cwd / name).write_bytes(content)
    assert_refused(cloche(*shlex.split(command)), *BAD_USAGE[command])


def test_errors_are_json_when_results_would_be(cloche):
    run = cloche("run", "-t", "x\n\x1b", "--json", "1")
    error = json.loads(run.stdout)["error"]
    assert (run.returncode, error["code"]) == (2, "invalid_request")
    assert r"'x\n\x1b'" in error["message"]


def write_config(cloche, text):
    path = cloche.cwd / "config/cloche/cloche.toml"
    path.parent.mkdir(parents=True)
    path.write_text(text, encoding="utf-8-sig")


def test_variables_come_before_the_config_file(cloche):
    write_config(cloche, "version = 1\r\nmax_memory_mb = 100\r\n")
    assert_refused(cloche("run", "1", "-m", "300"), "to 100")
    assert_refused(
        cloche.but(env={"CLOCHE_MAX_MEMORY_MB": "200"})("run", "1", "-m", "300"), "to 200"
    )


def test_a_low_ceiling_lowers_the_default(cloche):
    low = cloche.but(env={"CLOCHE_MAX_MEMORY_MB": "128"})
    assert "128 MB" in low.result("tail /dev/zero", language="shell")["reason"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version = 9", ["version is 9"]),
        ("max_memory = 1", ["'max_memory'", "max_memory_mb"]),
        ("offline = 'yes'", ["offline must be true or false"]),
        ("max_cpus = 0", ["max_cpus is 0"]),
        ("cache_dir = /tmp", ["line 1"]),
    ],
)
def test_a_bad_config(cloche, text, words):
    write_config(cloche, text)
    assert_refused(cloche("run", "1"), "cloche.toml", *words)


@pytest.mark.parametrize("command", ["", "run", "doctor", "prefetch", "cache", "image"])
def test_help_has_examples_and_the_manual_has_every_option(cloche, command):
    run = cloche(*command.split(), "--help")
    assert run.returncode == 0
    assert re.search(rb"Examples?:\n  cloche ", run.stdout)
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    options = re.findall(r"^  (?:-\w,\s*)?(--[a-z-]+)", run.stdout.decode(), re.MULTILINE)
    assert options
    assert [option for option in options if option not in manual] == []
