"""Compare a whole `cloche run` with and without packages, once their layer and snapshot exist.

The runs alternate, so that a noisy host slows all alike. None imports the packages, so that what is
timed is the start. It then times, inside a guest, the refusal of a name that is not allowed.
"""

import argparse
import functools
import json
import statistics
import subprocess
from pathlib import Path

from host import BINARY, describe_host, timed

PAIRS = {
    "python": ("print(1)", ["-p", "polars", "-p", "requests"]),
    "javascript": ("console.log(1)", ["-p", "lodash"]),
}
REFUSALS = """
import socket, time
for number in range(20):
    began = time.perf_counter()
    try:
        socket.create_connection((f"denied{number}.test", 443))
    except ConnectionRefusedError:
        print((time.perf_counter() - began) * 1000)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cloche", type=Path, default=BINARY)
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()

    def run(arguments: list[str]) -> None:
        result = json.loads(subprocess.check_output([args.cloche, "run", "--json", *arguments]))
        if (result["stdout"], result["start"]) != ("1\n", "snapshot"):
            raise SystemExit(f"this is not the run that was meant to be timed: {result}")

    print(describe_host(args.cloche))
    for language, (code, packages) in PAIRS.items():
        plain: list[float] = []
        layered: list[float] = []
        for flags in [], packages:
            subprocess.check_call([args.cloche, "prefetch", "-q", "-l", language, *flags])
        for _ in range(args.rounds):
            for times, flags in (plain, []), (layered, packages):
                times.append(timed(functools.partial(run, ["-l", language, "-c", code, *flags])))
        without, having = statistics.median(plain), statistics.median(layered)
        print(
            f"{language:10} median {without:.0f} ms without, {having:.0f} ms with "
            f"{' '.join(packages)}: {having / without:.2f} times"
        )

    command = [args.cloche, "run", "--json", "--allow-domain", "allowed.test", "-c", REFUSALS]
    waits = list(map(float, json.loads(subprocess.check_output(command))["stdout"].split()))
    print(f"{len(waits)} refusals: median {statistics.median(waits):.0f} ms, most {max(waits):.0f}")


if __name__ == "__main__":
    main()
