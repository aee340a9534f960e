"""Changing the network policy of a live session."""

import pytest

import cloche as sdk
from service import KEY, Server

SET_UP = """
import os, socket, urllib.request
def dial(host):
    try: line = socket.create_connection((host, 7), timeout=100)
    except OSError: return None
    assert line.recv(6) == b"hello\\n"
    return line
def echoes(line):
    try: return bool(line) and line.send(b"x") and line.recv(1) == b"x"
    except ConnectionError: return False
def reached(): return [host for host in ("a.test", "b.test") if dial(host)]"""
TOKEN = {"TOKEN": {"value": "a-late-value", "hosts": ["allowed.test"]}}


@pytest.mark.on("gvisor", "qemu", "container")
def test_a_new_policy_cuts_the_connections_that_it_forbids(online_client):
    with online_client.session(allow_network=True, timeout=200) as session:
        session.exec(f"{SET_UP}\nlines = dial('a.test'), dial('b.test'), dial('11.22.33.5')")
        check = "[*map(echoes, lines), *reached()]"
        session.set_network(allowed_domains=["a.test", "b.test"])
        assert session.exec(check).value == "[False, False, False, 'a.test', 'b.test']"
        session.exec("lines = dial('a.test'), dial('b.test')")
        session.set_network(allowed_domains=["a.test"])
        assert session.exec(check).value == "[True, False, 'a.test']"
        assert session.info().allowed_domains == ["a.test"]
        session.set_network()
        sealed = session.exec(check)
        assert sealed.value == "[False, False]"
        assert sealed.denied[-1] == sdk.Denial("b.test", 7, "the network is off")
        session.set_network(allow_network=True)
        assert session.exec("reached()").value == "['a.test', 'b.test']"


@pytest.mark.on("gvisor", "qemu")
def test_a_closed_session_gets_a_network_and_no_rollback_undoes_a_change(internet, online_client):
    ask = """urllib.request.urlopen(urllib.request.Request(
        "https://allowed.test/echo", headers={"X-Api-Key": os.environ["TOKEN"]})).read()"""
    with online_client.session(timeout=200) as session:
        session.exec(SET_UP)
        closed = session.checkpoint()
        session.pause()
        session.set_network(allowed_domains=["b.test"], secrets=TOKEN)
        assert session.info().paused
        assert session.exec(f"reached(), {ask}").value == "(['b.test'], b'<************>')"
        opened = session.checkpoint()
        [fork] = session.fork(checkpoint=closed)
        assert fork.exec(f"reached(), {ask}").value == "(['b.test'], b'<************>')"
        session.set_network()
        session.rollback(opened)
        assert session.exec("reached()").value == "[]"
        assert fork.exec("reached()").value == "['b.test']"
        fork.close()
    assert internet.seen("credentials") == ["allowed.test a-late-value"] * 2


@pytest.mark.on("container")
def test_a_container_says_how_to_get_a_network_later(online_client):
    with (
        online_client.session(timeout=200) as session,
        pytest.raises(sdk.InvalidRequestError, match=r"allowed_domains=\[\]"),
    ):
        session.set_network(allow_network=True)
    with online_client.session(timeout=200, allowed_domains=[]) as session:
        session.set_network(allowed_domains="a.test")
        assert session.exec(f"{SET_UP}\nreached()").value == "['a.test']"


@pytest.mark.on("gvisor")
def test_a_crash_does_not_reopen_a_network_that_was_closed(networked):
    socket = f"unix:{networked.cwd}/socket"
    remote = networked.but(env={"CLOCHE_URL": socket, "CLOCHE_API_KEY": KEY})
    with Server(networked, listen=socket) as server, server.client() as client:
        session = client.session(detached=True, allow_network=True, timeout=200)
        session.exec(SET_UP)
        session.pause()
        assert session.exec("reached()").value == "['a.test', 'b.test']"
        assert remote("network", session.id, "--allow-domain", "b.test").returncode == 0
        change = server.audit(2, version=2)[-1]
        assert (change["event"], change["network"]) == ("session_changed", "allowlist")
        server.kill()
    with Server(networked, listen=socket) as server, server.client() as client:
        assert client.attach(session.id).exec("reached()").value == "['b.test']"


@pytest.mark.on("quick")
def test_it_obeys_the_operators_settings(cloche):
    with (
        Server(cloche, allow_network=False) as server,
        server.client() as client,
        client.session(language="shell") as session,
    ):
        for options in {"allow_network": True}, {"secrets": TOKEN}, {"allow_registries": True}:
            with pytest.raises(sdk.InvalidRequestError, match="forbidden"):
                session.set_network(**options)
        with pytest.raises(sdk.InvalidRequestError, match="allow_ports"):
            session.expose(80)
        with pytest.raises(sdk.InvalidRequestError, match="allow_ports"):
            session.port_url(80)
