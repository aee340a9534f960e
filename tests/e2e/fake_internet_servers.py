"""Runs as the root of new network and mount namespaces, until its stdin closes.

Every address here belongs to this namespace, so that none leads anywhere else.
"""

import base64
import gzip
import hashlib
import json
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from websockets.sync.server import serve

PUBLIC, OWN = "11.22.33.44", "11.22.34.1"
SET_UP = f"""
ip link set lo up
ip address add {OWN} dev lo
ip route add local 11.22.33.0/24 dev lo
ip route add local 10.9.0.0/16 dev lo
ip route add local 169.254.9.0/24 dev lo
ip route add local fd00::/64 dev lo
touch seen hosts
echo nameserver 127.0.0.1 > resolv.conf
mount --bind resolv.conf /etc/resolv.conf
mount --bind hosts /etc/hosts
"""
ADDRESSES = {
    "private.test": "10.9.0.1",
    "loopback.test": "127.0.0.1",
    "link.test": "169.254.9.9",
    "own.test": OWN,
}


def note(server, text):
    with open("seen", "a") as log:
        log.write(json.dumps([server, text]) + "\n")


class Dns(socketserver.BaseRequestHandler):
    def handle(self):
        packet, line = self.request
        labels, at = [], 12
        while size := packet[at]:
            labels.append(packet[at + 1 : at + 1 + size].decode())
            at += size + 1
        name, question = ".".join(labels), packet[12 : at + 5]
        note("dns", name)
        exists = name.endswith(".test") and name != "missing.test"
        has_answer = exists and question.endswith(b"\0\1\0\1")
        head = packet[:2] + bytes([0x81, 0x80 if exists else 0x83, 0, 1, 0, has_answer, 0, 0, 0, 0])
        record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(ADDRESSES.get(name, PUBLIC))
        line.sendto(head + question + record * has_answer, self.client_address)


class Web(SimpleHTTPRequestHandler):
    """Serves site/. /to/URL redirects, and what is under /private needs a password.

    /echo sends back the request's credentials, /zeros/N sends N megabytes, and /events sends its
    second line once site/go exists. /cut breaks off after its first line. A POST or a PUT gets the
    digest of its body.
    """

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        note("http", f"{self.headers['Host']}{self.path}")
        sent = self.headers["Authorization"] or self.headers["X-Api-Key"] or "nothing"
        note("credentials", f"{self.headers['Host']} {sent}")
        if self.path.startswith("/to/"):
            return self.reply(302, "Location", self.path[4:].replace("/", "://", 1))
        if self.path.endswith("/echo"):
            return self.echo(sent)
        if self.path.startswith("/zeros/"):
            return self.stream(bytes(2**20) for _ in range(int(self.path[7:])))
        if self.path == "/events":
            return self.stream(events())
        if self.path == "/cut":
            return self.stream(cut_short())
        if self.path.startswith("/private/") and not is_reader(self.headers["Authorization"]):
            return self.reply(401, "WWW-Authenticate", "Basic")
        return super().do_GET()

    def do_POST(self):
        note("upload", self.path)
        digest, left = hashlib.sha256(), int(self.headers["Content-Length"] or 0)
        while left and (data := self.rfile.read1(min(left, 2**20))):
            digest.update(data)
            left -= len(data)
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            digest.update(self.rfile.read(size + 2)[:-2])
        self.close_connection = True
        self.stream([digest.hexdigest().encode()])

    def do_PUT(self):
        self.do_POST()

    def echo(self, sent):
        """Each byte is a chunk, and it compresses if it may."""
        body = f"<{sent}>".encode()
        if "gzip" in (self.headers["Accept-Encoding"] or ""):
            return self.stream([gzip.compress(body)], ("Content-Encoding", "gzip"))
        return self.stream((bytes([byte]) for byte in body), ("X-Echo", sent))

    def stream(self, chunks, *headers):
        self.send_response(200)
        for header in (*headers, ("Transfer-Encoding", "chunked")):
            self.send_header(*header)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def translate_path(self, path):
        return str(Path("site").absolute()) + unquote(path.partition("?")[0])

    def reply(self, status, *header):
        self.send_response(status)
        self.send_header(*header)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class SecureWeb(Web):
    def setup(self):
        self.request = tls.wrap_socket(self.request, server_side=True)
        super().setup()


class Echo(socketserver.BaseRequestHandler):
    """Sends a banner, echoes, and sends a final message after the client's half-close."""

    def handle(self):
        note("tcp", self.request.getsockname()[0])
        self.request.sendall(b"hello\n")
        pump(self.request, self.request, b"bye\n")


class Reset(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.request.close()


class Proxy(Web):
    def do_CONNECT(self):
        if not is_reader(self.headers["Proxy-Authorization"]):
            return self.reply(407, "Proxy-Authenticate", "Basic")
        note("proxy", self.path)
        with socket.create_connection((PUBLIC, int(self.path.rpartition(":")[2]))) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pump, args=(self.request, server), daemon=True).start()
            pump(server, self.request)
        self.close_connection = True
        return None


def events():
    yield b"first\n"
    deadline = time.monotonic() + 300
    while not Path("site/go").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    yield b"second\n"


def cut_short():
    yield b"first\n"
    raise ConnectionAbortedError


def echo_messages(client):
    note("credentials", f"websocket {client.request.headers['Authorization']}")
    client.send(client.request.headers["Authorization"])
    for message in client:
        client.send(message)


def is_reader(credentials):
    return credentials == "Basic " + base64.b64encode(b"reader:hunter2").decode()


def pump(source, sink, last=b""):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
        sink.sendall(last)
        sink.shutdown(socket.SHUT_WR)


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # Without looking up its own name.

    def handle_error(self, *_):
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(*_)


class Ipv6Server(Server):
    address_family = socket.AF_INET6

    def server_bind(self):
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        super().server_bind()


assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
subprocess.run(["bash", "-ec", SET_UP], check=True)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(f"{sys.argv[1]}/server.pem", f"{sys.argv[1]}/server.key")
tls.sni_callback = lambda _socket, name, _context: note("tls", name)
ports = {80: Web, 443: SecureWeb, 7: Echo, 8: Reset, 3128: Proxy}
servers = [Server(("", port), handler) for port, handler in ports.items()]
servers.append(Ipv6Server(("::", 7), Echo))
servers.append(serve(echo_messages, "", 8443, ssl=tls, max_size=None))
for server in (*servers, socketserver.UDPServer(("127.0.0.1", 53), Dns)):
    threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
