"""Connections into a sandbox, from this host's loopback."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

import cloche as sdk
from cloche.compat import exec_sandbox
from harness import HANG_TIMEOUT, assert_refused, eventually, is_alive, only_vmm_of
from service import KEY, LINES, Server

pytestmark = pytest.mark.on("gvisor", "qemu")
# Answers once on each of three sockets.
SERVERS = """
import socket
four = socket.create_server(("127.0.0.1", 8004))
six = socket.create_server(("::1", 8006), family=socket.AF_INET6)
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("127.0.0.1", 8004))
for server in four, six:
    with server.accept()[0] as line:
        line.sendall(line.makefile("rb").read().upper())
data, sender = datagrams.recvfrom(2**16)
datagrams.sendto(data.upper(), sender)
"""


def ask(port, data=b"hello"):
    with socket.create_connection(("127.0.0.1", port), HANG_TIMEOUT) as line:
        line.sendall(data)
        line.shutdown(socket.SHUT_WR)
        return line.makefile("rb").read()


def is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("start", ["boot", "snapshot", "pool"])
def test_ports_answer_with_the_network_off(cloche, start):
    ports = "--expose=8004", "--expose=8006", "--expose=8004/udp"
    with Server(cloche, pool=int(start == "pool"), allow_ports=1) as server:
        server.wait_for_pool()
        remote = server.reached_by(cloche)
        flags = ["-t200", *ports, *["--cold"] * (start == "boot")]
        with remote.start("run", "-c", SERVERS, *flags) as run:
            lines = [run.stderr.readline().decode() for _ in ports]
            four, six, udp = (int(re.search(r"//127.0.0.1:(\d+)", line)[1]) for line in lines)
            assert ask(four, b"x" * 2**20) == b"X" * 2**20
            assert ask(six) == b"HELLO"
            with socket.socket(type=socket.SOCK_DGRAM) as line:
                line.settimeout(HANG_TIMEOUT)
                line.sendto(b"y" * 9000, ("127.0.0.1", udp))
                assert line.recv(2**16) == b"Y" * 9000
            assert run.wait() == 0
        assert server.audit(1)[0]["start"] == start
        assert is_free(four)


def test_the_url_comes_while_the_code_runs(environment):
    code = "require('http').createServer(function (_, r) { r.end('hi'); this.close() }).listen(80)"
    replies = []

    def visit(ports):
        replies.append((ports, ask(ports[0].external, b"GET / HTTP/1.0\r\n\r\n")))

    with sdk.Client(pool=0) as client:
        result = client.exec(code, language="js", expose_ports=80, on_ports=visit, timeout=200)
    [(ports, reply)] = replies
    assert (result.ok, result.exposed_ports, reply[-2:]) == (True, ports, b"hi")
    assert ports[0].url == f"http://127.0.0.1:{ports[0].external}"


@pytest.mark.on("gvisor")
def test_a_port_that_the_code_never_opens_is_a_warning(cloche):
    with cloche.start("run", "-t200", "-c", "input()", "--expose=81", stdin=subprocess.PIPE) as run:
        port = int(run.stderr.readline().rpartition(b":")[2])
        with socket.create_connection(("127.0.0.1", port)):
            assert b"port 81 had a client" in run.communicate(b"\n")[1]


@pytest.mark.on("gvisor")
def test_a_port_in_use(cloche):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        run = cloche("run", "1", f"--expose=80:{port}")
    assert_refused(run, f"127.0.0.1:{port}", "in use", "choose another", status=125)


@pytest.mark.on("gvisor")
def test_a_tcp_server_exposes_nothing_unless_it_is_told_to(cloche):
    request = {"code": "1", "expose_ports": [{"internal": 80}]}
    with Server(cloche) as server:
        server.post(request).assert_refused(400, "invalid_request", "allow_ports")
    with Server(cloche, allow_ports=1) as server:
        *_, ports, result = server.post(request, Accept=LINES).events
        assert ports["exposed_ports"] == result["exposed_ports"] != []


@pytest.mark.on("gvisor", "qemu", "container")
def test_a_live_session_exposes_and_unexposes(environment):
    with sdk.Client(pool=0) as client, client.session(timeout=200) as session:
        session.command(["python3", "-c", SERVERS], background=True)
        four, six = session.expose(8004), session.expose("8006")
        assert (session.expose(8004), session.info().exposed_ports) == (four, [four, six])
        assert ask(four.external) == b"HELLO"
        with socket.create_connection(("127.0.0.1", six.external), HANG_TIMEOUT) as held:
            session.unexpose(8006)
            with suppress(ConnectionResetError):
                assert held.recv(1) == b""
        eventually(lambda: is_free(six.external))
        assert session.exposed_ports == [four]
        with pytest.raises(sdk.SandboxError, match="does not expose the port 8006"):
            session.unexpose(six)


@pytest.mark.parametrize("victim", ["client", "server"])
def test_sigkill_frees_a_sessions_ports(cloche, environment, victim):
    script = """
import cloche, sys
session = cloche.session(expose_ports=[8004], timeout=200)
session.command(["python3", "-c", sys.argv[1]], background=True)
print(session.exposed_ports[0].external, flush=True)
input()
"""
    server = Server(cloche, allow_ports=1)
    env = os.environ | {"CLOCHE_URL": server.url, "CLOCHE_API_KEY": KEY}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, SERVERS], env=env, **pipes) as client:
        try:
            port = int(client.stdout.readline())
            assert ask(port) == b"HELLO"
            vmm = only_vmm_of(server.pid)
            os.kill({"client": client, "server": server}[victim].pid, signal.SIGKILL)
            eventually(lambda: is_free(port) and not is_alive(vmm))
        finally:
            client.kill()
            server.process.terminate()
            server.process.wait()


@pytest.mark.on("gvisor")
def test_through_the_exec_sandbox_layer(environment):
    async def main():
        async with exec_sandbox.Scheduler() as scheduler:
            options = {"expose_ports": [exec_sandbox.PortMapping(8004)], "timeout_seconds": 200}
            async with await scheduler.session(**options) as session:
                [port] = session.exposed_ports
                await session.exec(
                    f"import subprocess; subprocess.Popen(['python3', '-c', {SERVERS!r}])"
                )
                assert await asyncio.to_thread(ask, port.external) == b"HELLO"
                taken = exec_sandbox.PortMapping(1, port.external)
                with pytest.raises(exec_sandbox.VmError, match="in use"):
                    await scheduler.run("1", expose_ports=[taken])
            assert is_free(port.external)
            code = "import socket; socket.create_connection(('b.test', 80))"
            result = await scheduler.run(code, allow_network=True, allowed_domains=["a.test"])
            assert [denial.host for denial in result.denied] == ["b.test"]

    asyncio.run(main())
