"""Time a new sandbox and its first cell through E2B's SDK, against the same through Cloche's own.

Run it as root, after `./dev test e2e --collect-only` has installed E2B's SDK:
`CLOCHE_BINARY=build/cloche PYTHONPATH=python build/venv/bin/python bench/e2b_client.py`.
It runs in a network namespace of its own. The two clients alternate, so that a noisy host slows
both. Each client's own CPU time is left out.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from e2b_code_interpreter import Sandbox

import cloche
from host import BINARY, describe_host

URL, KEY = "http://127.0.0.1:8092", "a-key-for-the-benchmark"
Close = Callable[[], object]


def through_e2b(_client: cloche.Client) -> tuple[str | None, Close]:
    sandbox = Sandbox.create()
    return sandbox.run_code("1").text, sandbox.kill


def through_cloche(client: cloche.Client) -> tuple[str | None, Close]:
    session = client.session(root=True, memory_mb=1024, disk_mb=2048, detached=True)
    return session.exec("1").value, session.close


def measure(
    client: cloche.Client, way: Callable[[cloche.Client], tuple[str | None, Close]]
) -> tuple[float, float]:
    """In milliseconds: the whole time, and that without the client's CPU time."""
    client.wait_ready()
    time.sleep(0.2)  # For the last sandbox to be torn down.
    began, cpu_before = time.perf_counter(), time.process_time()
    value, close = way(client)
    whole, own = time.perf_counter() - began, time.process_time() - cpu_before
    close()
    if value != "1":
        raise SystemExit(f"the cell's value is {value!r}")
    return whole * 1000, (whole - own) * 1000


def compare(rounds: int) -> None:
    with cloche.Client(URL, api_key=KEY) as client:
        ways = through_cloche, through_e2b
        results = [[measure(client, way) for way in ways] for _ in range(rounds + 2)][2:]
    for index, name in enumerate(("whole", "without the client's CPU time")):
        ours, theirs = (statistics.median(row[way][index] for row in results) for way in (0, 1))
        print(f"{name}: Cloche's SDK {ours:.1f} ms, E2B's {theirs:.1f} ms: {theirs / ours:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()
    if os.readlink("/proc/self/ns/net") == os.readlink(f"/proc/{os.getppid()}/ns/net"):
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    binary = BINARY
    print(describe_host(binary))
    os.environ |= {"E2B_API_URL": URL, "E2B_SANDBOX_URL": URL, "E2B_API_KEY": KEY, "no_proxy": "*"}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as data:
        settings = {"CLOCHE_API_KEY": KEY, "CLOCHE_AUDIT_LOG": os.devnull, "CLOCHE_DATA_DIR": data}
        with subprocess.Popen(
            [binary, "serve"], env=os.environ | settings, stderr=subprocess.PIPE
        ) as server:
            try:
                if not (server.stderr and b"listening" in server.stderr.readline()):
                    raise SystemExit("the server did not start")
                compare(args.rounds)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
