"""Connections out of a sandbox, to the servers of the fake internet."""

import select
import socket
from contextlib import suppress

import pytest

import cloche as sdk
from harness import HANG_TIMEOUT, assert_refused, in_own_mounts
from service import KEY, Server

pytestmark = pytest.mark.on("gvisor", "qemu", "container")
ALLOWED = ("--allow-domain", "allowed.test")
# Each client fetches a page, and then follows a redirect to a denied name.
CLIENTS = r"""
good=https://allowed.test/page hop=https://allowed.test/to/https/denied.test
python3 - $good $hop/python <<'END'
import sys, urllib.request, requests
for get in (lambda u: urllib.request.urlopen(u).read().decode(), lambda u: requests.get(u).text):
    print(get(sys.argv[1]))
    try:
        get(sys.argv[2])
    except OSError as error:
        print("refused" in str(error))
END
node - $good $hop/node <<'END'
const [good, hop] = process.argv.slice(2);
fetch(good).then((reply) => reply.text()).then(console.log)
  .then(() => fetch(hop)).catch((error) => console.log(error.cause.code));
END
curl -s $good; echo
curl -sL $hop:1/curl; echo $?
git clone -q https://allowed.test/repository && cat repository/file
git clone -q $hop:2/git 2>&1 | grep -c 'Failed to connect to denied.test'
env | grep -ci proxy || true
"""
DIAL = """
import socket, sys
for target in sys.argv[1:]:
    host, port = target.rsplit(":", 1)
    try:
        with socket.create_connection((host, int(port))) as line:
            print(line.recv(9).decode().strip())
    except OSError as error:
        print(type(error).__name__)
"""
REFUSED = "ConnectionRefusedError"


@pytest.fixture(scope="module", autouse=True)
def site(internet):
    (internet.site / "page").write_text("a page")
    internet.publish_repository("repository")


def dial(cloche, flags, *targets):
    result = cloche.result(DIAL, *flags, "--", *targets)
    return result["stdout"].split(), {
        f"{d['host']}:{d['port']}": d["reason"] for d in result["denied"]
    }


@pytest.fixture
def client(networked):
    with (
        Server(networked, listen=f"unix:{networked.cwd}/socket", pool=1) as server,
        server.client() as connected,
    ):
        connected.wait_ready()
        yield connected


@pytest.mark.parametrize("start", ["boot", "pool"])
def test_the_network_works_however_the_sandbox_starts(networked, start):
    socket = f"unix:{networked.cwd}/socket"
    code = "curl -s https://allowed.test/page; curl -s https://denied.test; echo $?"
    with (
        Server(networked, listen=socket, pool=int(start == "pool"), pool_languages="sh"),
        sdk.Client(socket, api_key=KEY) as client,
    ):
        client.wait_ready()
        options = {"language": "sh", "timeout": 250, "cold": start == "boot"}
        result = client.exec(code, allowed_domains=["allowed.test"], **options)
    assert (result.start, result.stdout) == (start, "a page7\n")
    assert [denial.host for denial in result.denied] == ["denied.test"]


def test_every_client_reaches_an_allowed_name_and_no_other(internet, client):
    result = client.exec(CLIENTS, allowed_domains=["Allowed.Test."], language="sh", timeout=250)
    assert result.stderr == ""
    assert result.stdout.splitlines() == [
        *("a page", "True", "a page", "True", "a page", "ECONNREFUSED"),
        *("a page", "7", "cloned", "1", "0"),
    ]
    reason = "it is not in allowed_domains"
    assert result.denied == [sdk.Denial("denied.test", port, reason) for port in (443, 1, 2)]
    assert "denied.test:443: it is not in" in result.to_text()
    assert {*internet.seen("dns"), *internet.seen("tls")} == {"allowed.test"}
    assert {request.partition("/")[0] for request in internet.seen("http")} == {"allowed.test"}


def test_the_network_is_off_by_default_and_with_an_empty_list(internet, client):
    targets = {"args": ["allowed.test:7", "11.22.33.44:7"], "timeout": 200}
    assert client.exec(DIAL, **targets).stdout.split() == ["gaierror", "OSError"]
    assert client.exec(DIAL, allowed_domains=[], **targets).stdout.split() == [REFUSED] * 2
    assert internet.seen("dns") + internet.seen("tcp") == []
    with pytest.raises(sdk.InvalidRequestError, match="allow_network is false"):
        client.exec("1", allowed_domains=["allowed.test"], allow_network=False)


def test_a_connection_that_is_reset_at_once_does_not_seem_to_end_well(networked):
    """The reset can overtake the guest's handshake. If it overtakes the host's, it is a refusal."""
    answers, _ = dial(networked, ["--network"], *["any.test:8"] * 20)
    assert (len(answers), set(answers) - {REFUSED}) == (20, {"ConnectionResetError"})


def test_special_ranges_are_refused_on_the_address_that_is_dialled(internet, networked):
    kinds = {"private.test:7": "private", "loopback.test:7": "loopback", "10.9.0.2:7": "private"}
    kinds |= {"link.test:7": "link-local", "own.test:7": "own", "::ffff:10.9.0.3:7": "private"}
    kinds |= {"fd00::9:7": "private"}
    others = "any.test:7", "11.22.33.5:7", "any.test:9", "missing.test:7"
    answers, denied = dial(networked, ["--network"], *kinds, *others)
    assert answers == [REFUSED] * len(kinds) + ["hello", "hello", REFUSED, "gaierror"]
    assert [kind in why for kind, why in zip(kinds.values(), denied.values(), strict=True)] == [
        True
    ] * len(kinds)
    assert internet.seen("tcp") == ["11.22.33.44", "11.22.33.5"]


@pytest.mark.on("gvisor")
def test_the_operator_can_open_a_range(internet, cloche):
    opened = internet.host(cloche, CLOCHE_ALLOWED_RANGES="10.9.0.0/24")
    answers, _ = dial(opened, ["--network"], "private.test:7", "10.9.1.1:7")
    assert answers == ["hello", REFUSED]


@pytest.mark.on("gvisor")
def test_an_allowlist_has_wildcards_ports_and_no_addresses(networked):
    names = "*.allowed.test", "port.test:7", "other.test:80", "BÜCHER.test", "private.test"
    good = "a.b.ALLOWED.test.:7", "port.test:7", "bücher.test:7"
    bad = "allowed.test:7", "other.test:7", "11.22.33.44:7", "private.test:7"
    answers, denied = dial(networked, [f"--allow-domain={name}" for name in names], *good, *bad)
    assert (answers, list(denied)) == (["hello"] * 3 + [REFUSED] * 4, list(bad))


@pytest.mark.on("gvisor")
def test_an_allowed_address_is_no_way_to_a_denied_site(internet, networked):
    script = """
    curl -s --connect-to denied.test:443:allowed.test:443 https://denied.test/page; echo
    curl -s -H 'Host: denied.test' http://allowed.test/page; echo
    curl -s http://allowed.test/page --next -s -H 'Host: second.test' http://allowed.test/page
    """
    result = networked.result(script, *ALLOWED, language="shell")
    assert result["stdout"] == "\n\na page"
    assert [(d["host"], d["reason"].partition("(")[2]) for d in result["denied"]] == [
        ("denied.test", "TLS server name)"),
        ("denied.test", "HTTP Host)"),
        ("second.test", "HTTP Host)"),
    ]
    assert (internet.seen("tls"), internet.seen("http")) == ([], ["allowed.test/page"])


def test_streams_keep_their_bytes_and_their_half_close(networked):
    code = """
import os, socket
from concurrent.futures import ThreadPoolExecutor
def echo(size):
    data = os.urandom(size)
    with socket.create_connection(("allowed.test", 7)) as line, ThreadPoolExecutor() as pool:
        pool.submit(lambda: (line.sendall(data), line.shutdown(socket.SHUT_WR)))
        return line.makefile("rb").read() == b"hello\\n" + data + b"bye\\n"
print(all(ThreadPoolExecutor(20).map(echo, [2**23, *range(40)])))
"""
    assert networked.out(code, "--network") == "True\n"


def test_connections_are_limited(networked):
    code = "import socket\nheld = [socket.create_connection(('a.test', 7)) for _ in range(3)]"
    result = networked.result(code, "--network", "--limit", "connections=2")
    assert result["exception"]["name"] == REFUSED
    assert "2 connections are open" in result["denied"][0]["reason"]
    run = networked("run", "1", "--limit", "connections=2000")
    assert_refused(run, "2000", "1024", "max_guest_connections")


@pytest.mark.on("quick")
def test_a_sandbox_has_only_sixteen_lookups_at_once(internet, cloche):
    code = r"""
import re, socket
line = socket.socket(type=socket.SOCK_DGRAM)
line.connect((re.search(r"nameserver (\S+)", open("/etc/resolv.conf").read())[1], 53))
for n in range(24):
    line.send(b"%02d\1\0\0\1\0\0\0\0\0\0\3n%02d\4test\0\0\1\0\1" % (n, n))
print(len({line.recv(512)[:2] for _ in range(24)}))"""
    (cloche.cwd / "resolv.conf").write_text("nameserver 127.0.0.2\noptions timeout:30 attempts:5")
    own_resolver = in_own_mounts("mount --bind resolv.conf /etc/resolv.conf")
    with internet.entered(), socket.socket(type=socket.SOCK_DGRAM) as dns:
        dns.bind(("127.0.0.2", 53))
        run = cloche.but(prefix=own_resolver).start("run", "-q", "-t200", "--network", "-c", code)
        waiting, most = {}, 0
        for left in range(24, 0, -1):
            # A lookup asks for both kinds of address, and lasts until both are answered.
            while True:
                is_full = sum(len(it) == 2 for it in waiting.values()) >= min(left, 16)
                if not select.select([dns], [], [], 0 if is_full else HANG_TIMEOUT)[0]:
                    break
                query, sender = dns.recvfrom(512)
                waiting.setdefault(query[12:-4], {})[query[-4:]] = query, sender
            assert is_full
            most = max(most, len(waiting))
            name = next(name for name, queries in waiting.items() if len(queries) == 2)
            for kind, (query, sender) in waiting.pop(name).items():
                is_a = kind == b"\0\1\0\1"
                head = query[:2] + bytes([0x81, 0x80, 0, 1, 0, is_a, 0, 0, 0, 0])
                record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton("11.22.33.44")
                dns.sendto(head + query[12:] + record * is_a, sender)
        assert (most, *run.communicate(timeout=HANG_TIMEOUT)) == (16, b"24\n", b"")


def test_many_refusals_cost_nothing_later(networked):
    code = """
import socket
for port in range(100, 500):
    socket.socket().connect_ex(("denied.test", port))
print(socket.create_connection(("allowed.test", 7)).recv(5))
"""
    result = networked.result(code, *ALLOWED)
    assert (result["stdout"], len(result["denied"])) == ("b'hello'\n", 100)
    assert "denied is incomplete" in result["warnings"][0]


@pytest.mark.on("gvisor")
def test_the_hosts_proxy_is_used_and_stays_secret(internet, cloche):
    internet.forget()
    proxied = internet.host(cloche, HTTPS_PROXY="http://reader:hunter2@loopback.test:3128")
    script = "curl -s https://allowed.test/page http://private.test/; env | grep hunter2"
    result = proxied.result(script, "--network", language="shell")
    assert (result["stdout"], internet.seen("proxy")) == ("a page", ["allowed.test:443"])
    assert [denial["host"] for denial in result["denied"]] == ["private.test"]

    wrong = internet.host(cloche, HTTPS_PROXY="http://reader:guess@loopback.test:3128")
    _, denied = dial(wrong, ["--network"], "allowed.test:7")
    assert denied == {"allowed.test:7": "the host's proxy answered with HTTP 407"}


def test_a_session_reports_each_steps_denials(client):
    with client.session(allowed_domains="allowed.test", timeout=200) as session:
        session.exec("import socket; line = socket.create_connection(('allowed.test', 7))")
        refused = session.command(["curl", "-s", "http://denied.test"])
        assert [denial.host for denial in refused.denied] == ["denied.test"]
        later = session.exec("line.recv(9)")
        assert (later.value, later.denied) == (r"b'hello\n'", [])


def test_udp_is_refused_at_once_and_ipv6_is_carried(networked):
    code = """
import socket
for family, address in (socket.AF_INET, "11.22.33.44"), (socket.AF_INET6, "fd00::9"):
    with socket.socket(family, socket.SOCK_DGRAM) as line:
        line.settimeout(60)
        line.connect((address, 53))
        line.send(b"?")
        try: line.recv(1)
        except OSError as error: print(type(error).__name__)
print(socket.create_connection(("fd00::9", 7)).recv(5))"""
    opened = networked.but(env={"CLOCHE_ALLOWED_RANGES": "fd00::/64"})
    assert opened.out(code, "--network").split() == [REFUSED, REFUSED, "b'hello'"]


@pytest.mark.on("gvisor", "qemu")
def test_a_checkpoint_keeps_connections_and_a_copy_loses_them_but_can_dial(client):
    set_up = """
import socket
def dial(host):
    line = socket.create_connection((host, 7), timeout=100)
    assert line.recv(6) == b"hello\\n"
    return line
def echoes(line):
    try: return line.send(b"x") and line.recv(1) == b"x"
    except ConnectionError: return False
lines = [dial("allowed.test"), dial("11.22.33.44")]
route = socket.socket(type=socket.SOCK_DGRAM); route.connect(("11.22.33.44", 53))"""
    check = "[echoes(line) for line in [*lines, dial('allowed.test'), dial('11.22.33.5')]]"
    with client.session(allow_network=True, timeout=200) as session:
        assert session.exec(set_up).ok
        mark = session.checkpoint()
        assert session.exec(check).value == "[True, True, True, True]"
        [fork] = session.fork()
        assert fork.exec(check).value == "[False, False, True, True]"
        session.rollback(mark)
        assert session.exec(check).value == "[False, False, True, True]"
        session.exec("lines = [dial('allowed.test')]")
        session.pause()
        assert session.exec(check).value == "[False, True, True]"


@pytest.mark.on("gvisor", "qemu")
def test_after_a_pause_a_reader_sees_the_reset_and_loopback_connections_still_work(client):
    set_up = """
import socket
def pair(address):
    with socket.create_server((address, 0)) as listener:
        return socket.create_connection(listener.getsockname(), 20), listener.accept()[0]
def answers(near, far): return far.send(b"x") and near.recv(1) == b"x"
def is_reset(line):
    try: line.recv(1)
    except ConnectionResetError: return True
pairs = [pair(f"127.0.0.{number}") for number in range(1, 9)]
lines = [socket.create_connection(("allowed.test", 7), 20) for _ in range(8)]
for line in lines: line.recv(6)"""
    with client.session(allow_network=True, timeout=200) as session:
        assert session.exec(set_up).ok
        session.pause()
        assert session.exec("all(map(is_reset, lines))").value == "True"
        assert session.exec("all(answers(*pair) for pair in pairs)").value == "True"


@pytest.mark.on("gvisor")
def test_a_session_that_is_always_dialling_can_be_saved_and_restored(client):
    code = """
import socket, threading
answered = set()
def dial_for_ever(number):
    while True:
        try:
            with socket.create_connection(("allowed.test", 7)) as line:
                if line.recv(5) == b"hello": answered.add(number)
        except OSError: pass
for n in range(4): threading.Thread(target=dial_for_ever, args=[n], daemon=True).start()"""
    with client.session(allow_network=True, timeout=60) as session:
        session.exec(code)
        for _ in range(6):
            session.pause()
            assert session.exec("answered.clear()\nwhile len(answered) < 4: pass").ok


@pytest.mark.on("gvisor")
def test_a_session_is_never_saved_in_a_state_that_cannot_be_restored(client):
    code = """
import socket
listener = socket.create_server(("127.0.0.1", 9000), backlog=0)
lines = [socket.socket() for _ in range(8)]
for line in lines:
    line.setblocking(False)
    line.connect_ex(("127.0.0.1", 9000))  # Past the backlog, a connection stays half open.
later = socket.create_server(("127.0.0.1", 9001))"""
    with client.session(timeout=60) as session:
        session.exec(code)
        with suppress(sdk.BusyError):  # A runsc of 2024 cannot restore it.
            session.pause()
        assert session.exec("for line in lines: line.close()").ok
        session.pause()
        assert session.exec("len(lines)").value == "8"


@pytest.mark.on("gvisor")
def test_a_key_can_be_kept_off_the_network(networked):
    config = '[keys.closed]\nsecret = "another-secret-for-tests"\nallow_network = false'
    socket = f"unix:{networked.cwd}/socket"
    with Server(networked, config=config, listen=socket) as server:
        remote = networked.but(env={"CLOCHE_URL": socket, "CLOCHE_API_KEY": KEY})
        run = remote("run", "-l", "sh", "-c", "curl -s denied.test", *ALLOWED)
        assert b"denied.test:80" in run.stderr
        assert (server.audit(1)[0]["network"], len(server.audit(1)[0]["denied"])) == (
            "allowlist",
            1,
        )
        remote.env["CLOCHE_API_KEY"] = "another-secret-for-tests"
        assert_refused(remote("run", "1", "--network"), "the network is forbidden")
