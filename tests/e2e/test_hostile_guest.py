"""A guest that has been taken over ends its own run, and harms nothing. See doubles/."""

import json

import pytest

from harness import BUILD, fits, wait_with_peak_mb

pytestmark = pytest.mark.on("qemu")


@pytest.fixture
def hostile(cloche):
    return cloche.but(binary=BUILD / "cloche-hostile")


@pytest.mark.parametrize(
    ("misdeed", "complaint"),
    [
        ("noise", "the sandbox sent"),
        ("huge frame", "a frame of 4294967295 bytes"),
        ("huge list", "malformed message"),
        ("unknown stream", "a stream that is shut"),
        ("empty frames", "an empty frame"),
        ("message flood", "the sandbox sent"),
        ("false credit", "credit for data"),
        ("escape codes", r"\x1b[2J\nsecond line"),
        ("early report", "the sandbox sent"),
        ("second end", "the sandbox sent"),
        ("other job", "the sandbox sent"),
        ("data after end", "a stream that is shut"),
        ("reboot", "stopped unexpectedly"),
        ("late flood", "endless output after"),
        ("no end", "did not finish"),
        ("climbing name", "the file name 'wanted/../../escaped'"),
        ("absolute name", "the file name '/escaped'"),
        ("other name", "a file that nobody asked for"),
        ("half a file", "half a file"),
    ],
)
def test_a_protocol_violation_is_one_clear_error(hostile, misdeed, complaint):
    process = hostile.start("run", "--json", "-l", "sh", "-c", misdeed, "--download", "wanted:a/b/")
    assert fits(wait_with_peak_mb(process), 48)
    error = json.loads(process.stdout.read())["error"]
    assert (process.returncode, error["code"]) == (125, "guest_failure")
    assert complaint in error["message"]
    assert [path for path in hostile.cwd.rglob("*") if not path.is_dir()] == []


def test_a_flood_past_its_credit_is_cut_off_while_nobody_reads(hostile):
    process = hostile.start("run", "-q", "-l", "sh", "-c", "data flood")
    assert fits(wait_with_peak_mb(process), 48)
    assert process.returncode == 125
    assert b"more data than it had credit for" in process.stderr.read()


def test_the_host_enforces_the_deadline_itself(hostile):
    result = hostile.result("silence", "-t", "0.5", language="shell")
    assert (result["status"], result["exit_code"]) == ("timeout", 124)
    assert "was killed" in result["warnings"][0]
