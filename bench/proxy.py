"""Time a download over HTTPS through the proxy, against the same download through the plain relay.

Run it as root: `./dev python bench/proxy.py`. Its server is in a network namespace of its own. The
two downloads alternate, so that a noisy host slows both.
"""

import argparse
import os
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cloche
from host import describe_host

MEGABYTES = 200
SET_UP = """
ip link set lo up
echo 127.0.0.1 files.test > hosts
mount --bind hosts /etc/hosts
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=files.test \\
  -addext subjectAltName=DNS:files.test -keyout key.pem -out certificate.pem 2> /dev/null
"""
DOWNLOAD = "curl -sSf -o /dev/null -w '%{size_download} %{time_total}' https://files.test"


class Download(BaseHTTPRequestHandler):
    megabyte = os.urandom(10**6)

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d000000\r\n\r\n" % MEGABYTES)
        for _ in range(MEGABYTES):
            self.wfile.write(self.megabyte)


def start_server(folder: Path) -> None:
    subprocess.run(["sh", "-ec", SET_UP], cwd=folder, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "certificate.pem", folder / "key.pem")
    server = ThreadingHTTPServer(("127.0.0.1", 443), Download)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ["CLOCHE_EXTRA_CA"] = str(folder / "certificate.pem")
    os.environ |= {"CLOCHE_ALLOWED_RANGES": "127.0.0.0/8", "CLOCHE_PROXY": "none"}


def download(client: cloche.Client, options: cloche.Options) -> float:
    usual: cloche.Options = {"language": "shell", "timeout": 300}
    result = client.exec(DOWNLOAD, **usual | options)
    if not result.stdout.startswith(f"{MEGABYTES}000000 "):
        raise SystemExit(f"the download went wrong: {result}")
    return float(result.stdout.split()[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    if os.readlink("/proc/self/ns/mnt") == os.readlink(f"/proc/{os.getppid()}/ns/mnt"):
        print(describe_host(), flush=True)
        os.execvp("unshare", ["unshare", "--net", "--mount", sys.executable, *sys.argv])
    relay: cloche.Options = {"allowed_domains": ["files.test"]}
    proxy: cloche.Options = {"secrets": {"TOKEN": {"value": "a-token", "hosts": ["files.test"]}}}
    with tempfile.TemporaryDirectory() as folder:
        start_server(Path(folder))
        with cloche.Client(pool=0) as client:
            pairs = [(download(client, relay), download(client, proxy)) for _ in range(args.rounds)]
    relayed, proxied = map(statistics.median, zip(*pairs, strict=True))
    print(f"relay {relayed:.2f} s, proxy {proxied:.2f} s: {proxied / relayed:.2f}")


if __name__ == "__main__":
    main()
