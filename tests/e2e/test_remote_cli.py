"""With CLOCHE_URL, `cloche run` behaves as it does by itself."""

import signal
import socket
import subprocess

import pytest

from harness import assert_refused, eventually
from service import KEY, Server

pytestmark = pytest.mark.on("quick")


@pytest.fixture
def remote(cloche, server):
    env = {"CLOCHE_URL": server.url, "CLOCHE_API_KEY": KEY, "CLOCHE_QEMU": "/absent"}
    return cloche.but(env=env, cache=cloche.cwd / "unused")


@pytest.mark.parametrize(
    "args",
    [
        ["-c", r"printf 'caf\351\0'; cat; printf e >&2; exit 3"],
        ["-c", "eval echo $V $1; sleep 99", "-t", "2.5", "-e", "V=é", "--", "arg"],
        ["-c", "seq 9999", "--limit", "max_stdout=200"],
        ["-c", "cat", "-c", "wc -c; false", "--download", "absent"],
    ],
)
def test_the_outcome_is_the_same(cloche, remote, args):
    here, there = (c("run", "-l", "sh", *args, stdin=b"in\xff") for c in (cloche, remote))
    assert (there.returncode, there.stdout, there.stderr) == (
        here.returncode,
        here.stdout,
        here.stderr,
    )
    assert not remote.cache.exists()


def test_the_json_has_the_same_fields(cloche, remote):
    assert list(remote.result("1")) == list(cloche.result("1"))


def test_stdin_streams_and_is_not_bounded_by_the_request_size(remote):
    silent = remote.start("run", "print(1)", stdin=subprocess.PIPE)
    assert (silent.stdout.read(), silent.wait()) == (b"1\n", 0)
    assert remote.sh("wc -c", stdin=b"\xff" * (6 << 20)) == f"{6 << 20}\n"
    assert remote.sh("echo unread", stdin=b"x" * (6 << 20)) == "unread\n"


def test_files_go_both_ways(remote):
    (remote.cwd / "in/empty").mkdir(parents=True)
    (remote.cwd / "in/go").write_text("#!/bin/sh\nhead -c 6000000 /dev/zero > in/big")
    (remote.cwd / "in/go").chmod(0o755)
    (remote.cwd / "in/link").symlink_to("go")
    remote.sh("in/link; rm in/link", "--upload", "in", "--download", "in:out")
    assert sorted(path.name for path in (remote.cwd / "out").iterdir()) == ["big", "empty", "go"]
    assert (remote.cwd / "out/big").read_bytes() == bytes(6_000_000)
    assert (remote.cwd / "out/go").stat().st_mode & 0o100


def test_ctrl_c_stops_the_code(remote, server):
    process = remote.start("run", "-t", "999", "-l", "sh", "echo up; sleep 999")
    assert process.stdout.readline() == b"up\n"
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    eventually(lambda: server.load() == 0)


def test_refusals_keep_their_message(remote):
    def but(**env):
        return remote.but(env=remote.env | env)

    assert_refused(but(CLOCHE_API_KEY="wrong")("run", "1"), "CLOCHE_API_KEY", status=125)
    assert_refused(but(CLOCHE_URL="ftp://host")("run", "1"), "CLOCHE_URL", "ftp")
    assert_refused(remote("run", "1", "-m", "9000"), "9000", "8192")
    (remote.cwd / "big").write_bytes(bytes(5 << 20))
    assert_refused(remote("run", "1", "--upload", "big"), "max_request_mb")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{closed.getsockname()[1]}"
        assert_refused(but(CLOCHE_URL=url)("run", "1"), "cannot reach", url, status=125)


def test_a_servers_ceilings_hold_and_a_busy_one_is_asked_again(cloche):
    with Server(cloche, capacity=1, max_queue=0, max_timeout=20) as server:
        remote = server.reached_by(cloche)
        assert_refused(remote("run", "1", "-t", "30"), "30", "max_timeout")
        assert remote("run", "-q", "print(1)", "print(2)", "print(3)").stdout == b"1\n2\n3\n"
        assert server.metrics()["cloche_errors_total", "busy"] > 0


def test_mutual_tls(cloche, tls_server, certificates):
    files = {"CA": "ca.pem", "CERT": "alice.pem", "CERT_KEY": "alice.key"}
    env = {f"CLOCHE_{name}": certificates / file for name, file in files.items()}
    env["CLOCHE_URL"] = tls_server.url
    assert cloche.but(env=env).sh("wc -c", stdin=bytes(999_999)) == "999999\n"
    for mistake in (
        {"CLOCHE_CA": certificates / "other-ca.pem"},
        {"CLOCHE_URL": tls_server.url.replace("127.0.0.1", "localhost")},
    ):
        assert_refused(cloche.but(env=env | mistake)("run", "1"), "TLS", status=125)


def test_a_server_that_is_not_http(remote):
    with socket.create_server(("127.0.0.1", 0)) as other:
        url = f"127.0.0.1:{other.getsockname()[1]}"
        process = remote.but(env=remote.env | {"CLOCHE_URL": url}).start("run", "1")
        with other.accept()[0] as line:
            line.sendall(b"SSH-2.0-OpenSSH\r\n\r\n")
            assert b"its answer is not HTTP" in process.communicate()[1]
    assert process.returncode == 125


@pytest.mark.slow
def test_ps_gives_up_on_a_server_that_never_answers(remote):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"127.0.0.1:{silent.getsockname()[1]}"
        run = remote.but(env=remote.env | {"CLOCHE_URL": url})("ps")
    assert_refused(run, url, "silent for 60 s", status=125)
