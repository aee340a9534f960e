"""Does another key's work in the background slow a run? Run `./dev python bench/sharing.py`.

A program of about a second runs on a server with two keys: alone, and beside the other key's 8
spinning and 25 idle sessions. The two take turns, so that a noisy host slows both alike.
"""

import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cloche
from host import BINARY, describe_host

SPINNING, IDLE = 8, 25
ROUNDS, RUNS = 3, 5
SETTINGS = 'audit_log = ""\n[keys.ours]\nsecret = "ours"\n[keys.theirs]\nsecret = "theirs"\n'


@contextmanager
def server() -> Iterator[str]:
    """Yields its URL."""
    with tempfile.TemporaryDirectory() as folder:
        (settings := Path(folder, "cloche.toml")).write_text(SETTINGS)
        command = [str(BINARY), "serve", "--listen", "127.0.0.1:0"]
        env = os.environ | {"CLOCHE_CONFIG": str(settings)}
        with (log := Path(folder, "log")).open("w") as file:
            process = subprocess.Popen(command, env=env, stderr=file)
        try:
            while not (found := re.search("listening on (.*)\n", log.read_text())):
                if process.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.05)
            yield found[1]
        finally:
            process.terminate()
            process.wait()


def run(client: cloche.Client, steps: int) -> tuple[float, float]:
    """The time from the call to the result, and `cpu_ms`."""
    client.wait_ready()
    began = time.perf_counter()
    result = client.exec(f"n = 0\nwhile n < {steps}: n += 1\nprint(n)", timeout=600)
    if result.stdout != f"{steps}\n":
        raise SystemExit(f"the program failed: {result.to_text()}")
    return (time.perf_counter() - began) * 1000, result.usage.cpu_ms


def main() -> None:
    print(describe_host())
    alone, beside = [], []
    with (
        server() as url,
        cloche.Client(url, api_key="ours") as ours,
        cloche.Client(url, api_key="theirs") as theirs,
    ):
        steps = int(1e6 * 1000 / run(ours, 10**6)[0])
        steps = int(steps * 1000 / run(ours, steps)[0])
        for _ in range(ROUNDS):
            alone += [run(ours, steps) for _ in range(RUNS)]
            with ExitStack() as stack:
                for code in ["x=1"] * IDLE + ["while :; do :; done &"] * SPINNING:
                    stack.enter_context(theirs.session(language="shell")).exec(code, timeout=600)
                beside += [run(ours, steps) for _ in range(RUNS)]
    for column, name in enumerate(["from the call to the result", "cpu_ms"]):
        quiet, busy = (statistics.median(it[column] for it in runs) for runs in (alone, beside))
        print(f"{name}: {quiet:.0f} ms alone, and {busy:.0f} ms beside them: {busy / quiet:.2f}")


if __name__ == "__main__":
    main()
