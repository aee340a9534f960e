"""Compare a whole `cloche run 'print(1)'` from a snapshot with the same run under `--cold`.

The two alternate, so that a noisy host slows both alike. Each is timed from the start of the
process to its end, with teardown included.
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

from host import DEFAULT_BINARY, describe_host

WARM_RUNS_PER_ROUND = 5


def time_run(cloche: Path, start: str) -> float:
    command = [str(cloche), "run", "--json", "print(1)", *(["--cold"] if start == "boot" else [])]
    began = time.perf_counter()
    output = subprocess.check_output(command, stdin=subprocess.DEVNULL)
    milliseconds = (time.perf_counter() - began) * 1000
    result = json.loads(output)
    if (result["stdout"], result["start"]) != ("1\n", start):
        raise SystemExit(f"this is not the run that was meant to be timed: {result}")
    return milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cloche", type=Path, default=DEFAULT_BINARY)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    subprocess.check_call([args.cloche, "prefetch", "-q", "-l", "python"])

    times: dict[str, list[float]] = {"boot": [], "snapshot": []}
    for _ in range(args.rounds):
        times["boot"].append(time_run(args.cloche, "boot"))
        times["snapshot"] += [time_run(args.cloche, "snapshot") for _ in range(WARM_RUNS_PER_ROUND)]

    print(describe_host(args.cloche))
    for start, values in times.items():
        print(
            f"{start:9} median {statistics.median(values):6.0f} ms"
            f"  ({min(values):.0f} to {max(values):.0f}, {len(values)} runs)"
        )
    ratio = statistics.median(times["boot"]) / statistics.median(times["snapshot"])
    print(f"a run from a snapshot takes 1/{ratio:.1f} of a cold one")


if __name__ == "__main__":
    main()
