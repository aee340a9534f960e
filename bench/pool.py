"""Compare `client.exec("print(1)")` from a full pool with a bare `python3 -c 'print(1)'`.

Run it as `./dev python bench/pool.py`. The two alternate, so that a noisy host slows both alike.
Each is timed from the call to the result. A second call follows the first after a pause, while the
pool is being refilled.
"""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path

import cloche
from host import DEFAULT_BINARY, describe_host, timed

CODE = "print(1)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="/usr/bin/python3", help="the bare interpreter")
    parser.add_argument("--rounds", type=int, default=60)
    args = parser.parse_args()

    def bare() -> None:
        if subprocess.check_output([args.python, "-c", CODE]) != b"1\n":
            raise SystemExit(f"{args.python} did not print 1")

    def pooled() -> None:
        result = client.exec(CODE)
        if (result.stdout, result.start) != ("1\n", "pool"):
            raise SystemExit(f"this is not the run that was meant to be timed: {result}")

    times: dict[str, list[float]] = {"bare python3": [], "full pool": [], "while refilling": []}
    with cloche.Client(pool=2) as client:
        for _ in range(args.rounds):
            client.wait_ready()
            times["bare python3"].append(timed(bare))
            times["full pool"].append(timed(pooled))
            time.sleep(0.2)
            times["while refilling"].append(timed(pooled))

    print(describe_host(Path(os.environ.get("CLOCHE_BINARY", DEFAULT_BINARY))))
    baseline = statistics.median(times["bare python3"])
    for name, values in times.items():
        median = statistics.median(values)
        print(
            f"{name:16} median {median:5.1f} ms, {median / baseline:.2f} of bare"
            f"  ({min(values):.1f} to {max(values):.1f}, {len(values)} runs)"
        )


if __name__ == "__main__":
    main()
