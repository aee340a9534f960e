"""Code uses credentials that it never has."""

import base64
import hashlib
import json
import subprocess
from pathlib import Path

import h11
import httpcore
import httpx
import pytest
import websockets

import cloche as sdk
from harness import assert_refused, fits, status_mb
from service import KEY, Server

VALUE = "sk-live-4f9a7c1e0b8d"
STARS = "*" * len(VALUE)
TOKEN = {"TOKEN": {"value": VALUE, "hosts": ["allowed.test"]}}
ASK = 'curl -sS -H "Authorization: Bearer $TOKEN" https://allowed.test/echo'
CLIENTS = r"""
url=https://allowed.test/echo
curl -sS --compressed -H "Authorization: Bearer $TOKEN" $url; echo
curl -sS -H "X-Api-Key: $TOKEN" -o /dev/null -w '%header{x-echo}\n' $url
curl -sS -u "me:$TOKEN" $url; echo
git clone -q https://reader:$PASSWORD@allowed.test/private/repository && cat repository/file
python3 - $url <<'END'
import os, sys, httpx, requests
for library in requests, httpx:
    print(library.get(sys.argv[1], headers={"Authorization": "Bearer " + os.environ["TOKEN"]}).text)
END
node -e 'fetch(process.argv[1], {headers: {"X-Api-Key": process.env.TOKEN}})
  .then((reply) => reply.text()).then(console.log)' $url
"""


@pytest.fixture(scope="module", autouse=True)
def site(internet):
    internet.publish_repository("private/repository")


def sh(client, script, **options):
    return client.exec(script, **{"language": "shell", "timeout": 250, "secrets": TOKEN} | options)


@pytest.mark.on("gvisor", pytest.param("qemu", marks=pytest.mark.slow), "container")
def test_every_client_authenticates_and_gets_nothing_back(internet, online, online_client):
    password = {"PASSWORD": {"value": "hunter2", "hosts": ["allowed.test"]}}
    with online_client.session(secrets=TOKEN | password, timeout=250) as session:
        for library in httpx, httpcore, h11:
            session.upload(Path(library.__file__).parent, "./")
        result = session.exec(CLIENTS, language="shell")
    basic = base64.b64encode(f"me:{VALUE}".encode()).decode()
    assert (result.stderr, result.denied) == ("", [])
    assert result.stdout.splitlines() == [
        *(f"<Bearer {STARS}>", STARS, f"<Basic {'*' * len(basic)}>", "cloned"),
        *(f"<Bearer {STARS}>", f"<Bearer {STARS}>", f"<{STARS}>"),
    ]
    sent = [line.partition(" ")[2] for line in internet.seen("credentials")]
    bearer = f"Bearer {VALUE}"
    assert sent[:3] + sent[-3:] == [bearer, VALUE, f"Basic {basic}", bearer, bearer, VALUE]
    assert online.audit(1)[-1]["secrets"] == ["PASSWORD", "TOKEN"]
    assert VALUE not in (online.folder / "audit").read_text() + online.log


@pytest.mark.on("quick")
def test_a_value_goes_only_to_its_own_hosts_and_only_over_tls(internet, online_client):
    script = """ask() { curl -sS -H "Authorization: $TOKEN" "$@" > /dev/null; }
    ask --location-trusted https://allowed.test/to/https/denied.test/echo
    ask http://allowed.test/echo
    ask -H 'Host: denied.test' https://allowed.test/echo
    ask --request-target https://denied.test/echo https://allowed.test
    ask "https://allowed.test/$TOKEN?$TOKEN"
    echo -n $TOKEN"""
    result = sh(online_client, script, allow_network=True)
    placeholder = result.stdout
    assert internet.seen("credentials") == [
        *(f"allowed.test {VALUE}", f"denied.test {placeholder}", f"allowed.test {placeholder}"),
        f"allowed.test {VALUE}",
    ]
    assert internet.seen("http")[-1] == f"allowed.test/{placeholder}?{placeholder}"
    assert [denial.reason for denial in result.denied] == [
        "its HTTP Host names another site",
        "its request is one for a proxy",
    ]


@pytest.mark.on("quick")
def test_a_secret_opens_nothing_but_its_hosts(internet, online_client):
    result = sh(online_client, "curl -s https://denied.test http://allowed.test")
    assert [(it.host, it.port) for it in result.denied] == [
        ("denied.test", 443),
        ("allowed.test", 80),
    ]
    assert internet.seen("http") == []


@pytest.mark.on("quick")
def test_a_server_with_a_bad_certificate_is_refused(internet, online_client):
    secrets = {"TOKEN": {"value": VALUE, "hosts": ["other.test"]}}
    result = sh(online_client, ASK.replace("allowed", "other") + " -k", secrets=secrets)
    assert (result.ok, internet.seen("http")) == (False, [])
    assert "its TLS cannot be trusted" in result.denied[0].reason


@pytest.mark.on("quick")
def test_a_response_that_breaks_off_does_not_seem_to_end_well(online_client):
    """In HTTP/1.0, only the close of the connection marks the end of a body."""
    code = r"""
import socket, ssl
def ending(path):
    line = socket.create_connection(("allowed.test", 443), 60)
    line = ssl.create_default_context().wrap_socket(line, server_hostname="allowed.test")
    try:
        line.sendall(f"GET {path} HTTP/1.0\r\nHost: allowed.test\r\n\r\n".encode())
        return line.makefile().read().split()[-1]
    except OSError as error:
        return type(error).__name__
print(ending("/echo"), ending("/cut"))"""
    assert sh(online_client, code, language="python").stdout == "<nothing> ConnectionResetError\n"


@pytest.mark.on("quick")
def test_streams_large_bodies_and_websockets_pass_with_flat_memory(internet, online, online_client):
    talk = """
import os
from websockets.sync.client import connect
headers = {"Authorization": os.environ["TOKEN"]}
with connect("wss://allowed.test:8443", additional_headers=headers, max_size=None) as line:
    print(line.recv())
    for message in ("sk-live", os.urandom(3 << 20)):
        line.send(message)
        assert line.recv() == message"""
    secrets = {"TOKEN": {"value": VALUE, "hosts": ["allowed.test", "allowed.test:8443"]}}
    with online_client.session(secrets=secrets, timeout=250) as session:
        events = session.command(["curl", "-sSN", "https://allowed.test/events"], background=True)
        assert events.read().stdout == "first\n"
        (internet.site / "go").touch()
        assert events.wait().stdout == "first\nsecond\n"

        session.upload(Path(websockets.__file__).parent, "./")
        assert session.exec(talk).stdout == f"{STARS}\n"
        assert f"websocket {VALUE}" in internet.seen("credentials")

        Path(f"/proc/{online.pid}/clear_refs").write_text("5")  # This resets the peak.
        before = status_mb(online.pid, "VmHWM")
        script = """curl -sS https://allowed.test/zeros/150 | (sleep 1; wc -c)
        head -c 150M /dev/zero | curl -sS -T - https://allowed.test/upload"""
        moved = session.exec(script, language="shell").stdout.split()
        assert moved == [str(150 << 20), hashlib.sha256(bytes(150 << 20)).hexdigest()]
        assert fits(status_mb(online.pid, "VmHWM") - before, 20)


def files_with(text, *folders):
    """A save's parts may be compressed. Its image is a link to the cache's, and so is left out."""
    script = 'zstd -dcfq -- "$1" 2> /dev/null | grep -acF -- "$0" > /dev/null && echo "$1"'
    command = [
        "find",
        *folders,
        "-type",
        "f",
        "-links",
        "1",
        "-exec",
        "sh",
        "-c",
        script,
        text,
        "{}",
        ";",
    ]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split("\n")[
        :-1
    ]


@pytest.mark.on("gvisor", pytest.param("qemu", marks=pytest.mark.slow))
def test_a_value_is_not_in_the_guests_memory_or_disk_and_attach_takes_it_again(internet, networked):
    socket = f"unix:{networked.cwd}/socket"
    options = {"language": "shell", "timeout": 250, "memory_mb": 256, "disk_mb": 64}
    with Server(networked, listen=socket) as server, server.client() as client:
        session = client.session(secrets=TOKEN, detached=True, **options)
        kept = session.exec(
            f'reply=$({ASK}); echo "$reply" | tee on-disk; kept=in-memory-$$; echo $kept'
        ).stdout
        assert internet.seen("credentials") == [f"allowed.test Bearer {VALUE}"]
    saves = networked.cwd / "data"
    for text in kept.splitlines():
        assert files_with(text, saves), "the search must find what the guest does have"
    assert files_with(VALUE, saves, server.folder) == []

    with Server(networked, listen=socket) as server, server.client() as client:
        again = client.attach(session.id)
        assert again.info().secrets == {"TOKEN": {"hosts": ["allowed.test"], "has_value": False}}
        assert "pass it to `attach`" in again.exec(ASK).denied[0].reason
        again = client.attach(session.id, secrets=TOKEN)
        [fork] = again.fork()
        for each in again, fork:
            assert each.exec(f"{ASK}; echo $reply").stdout == f"<Bearer {STARS}>" * 2 + "\n"
            each.close()
    assert internet.seen("credentials") == [f"allowed.test Bearer {VALUE}"] * 3


@pytest.mark.on("quick")
def test_an_operator_gives_a_key_a_secret_and_can_change_it(internet, networked):
    team = '[keys.team]\nsecret = "the-secret-of-the-team"\n'
    config = team + '[keys.team.secrets.TOKEN]\nhosts = ["allowed.test"]\n'
    (file := networked.cwd / "token").write_bytes(b"\xef\xbb\xbf" + VALUE.encode() + b"\r\n")
    from_file = f"{config}value_file = {json.dumps(str(file), ensure_ascii=False)}"
    with (
        Server(networked, config=from_file, listen=f"unix:{networked.cwd}/socket") as server,
        server.client("the-secret-of-the-team") as client,
        server.client() as stranger,
    ):
        with pytest.raises(sdk.InvalidRequestError, match="no secret TOKEN for this caller"):
            sh(stranger, ASK, secrets=["TOKEN"])
        with pytest.raises(sdk.InvalidRequestError, match="TOKEN has no value"):
            sh(client, ASK, secrets={"TOKEN": {"hosts": ["denied.test"]}})
        with client.session(secrets=["TOKEN"], language="shell", timeout=200) as session:
            assert "$TOKEN is a credential" in session.describe()
            assert session.exec(ASK).stdout == f"<Bearer {STARS}>"
            server.reload(config + 'value = "the-next-value"')
            session.exec(ASK)
            server.reload(team)
            assert "any more" in session.exec(ASK).denied[0].reason
    sent = [line.split()[-1] for line in internet.seen("credentials")]
    assert sent == [VALUE, "the-next-value"]


@pytest.mark.on("quick")
def test_the_cli_takes_a_value_from_its_own_variable(internet, networked, online):
    local = networked.but(env={"TOKEN": VALUE})
    remote = networked.but(env={"TOKEN": VALUE, "CLOCHE_URL": online.url, "CLOCHE_API_KEY": KEY})
    for cloche in local, remote:
        assert cloche.sh(ASK, "--secret", "TOKEN@allowed.test") == f"<Bearer {STARS}>"
    assert internet.seen("credentials") == [f"allowed.test Bearer {VALUE}"] * 2
    assert_refused(local("run", "1", "--secret", "ABSENT@a.test"), "ABSENT", "export it")
    mistaken = local("run", "1", "--secret", f"TOKEN={VALUE}@a.test")
    assert_refused(mistaken, "NAME@HOST")
    assert VALUE.encode() not in mistaken.stderr


@pytest.mark.on("quick")
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"secrets": {"TOKEN": VALUE}}, "malformed"),
        ({"secrets": {VALUE: {}}}, "not a variable name"),
        ({"secrets": VALUE}, "not a variable name"),
        ({"secrets": {"TOKEN": {"value": VALUE}}}, "0 hosts"),
        ({"secrets": {"TOKEN": {"value": f"{VALUE}\r\nA: b", "hosts": ["a.test"]}}}, "line break"),
        ({"secrets": {"TOKEN": {"value": VALUE, "hosts": ["https://a.test"]}}}, "secret TOKEN"),
        ({"env_vars": {"TOKEN": "x"}}, "both a secret and in env_vars"),
    ],
)
def test_a_bad_secret_is_refused_and_not_quoted(online, online_client, options, cause):
    with pytest.raises(sdk.InvalidRequestError, match=cause) as refusal:
        sh(online_client, "true", **options)
    assert VALUE not in str(refusal.value) + (online.folder / "audit").read_text()
