"""Time runs with root against runs without, from a snapshot and from the pool.

Run it as `./dev python bench/with_root.py`. The two alternate, so that a noisy host slows both.
"""

import argparse
import functools
import os
import statistics
import time

import cloche
from host import describe_host, timed

PROGRAMS = {"print(1)": "print(1)", "pandas": "import pandas; print(len(pandas.Series([0])))"}


def run(client: cloche.Client, code: str, root: bool, start: str) -> None:
    result = client.exec(code, root=root, timeout=200)
    if (result.stdout, result.start) != ("1\n", start):
        raise SystemExit(f"a run from the {start} went wrong: {result}")


def compare(client: cloche.Client, code: str, start: str, rounds: int) -> str:
    times: dict[bool, list[float]] = {False: [], True: []}
    for root in times:
        client.exec(code, root=root, timeout=200)  # It makes the snapshots.
    for _ in range(rounds):
        for root, values in times.items():
            client.wait_ready()
            time.sleep(0.1)  # For the last sandbox to be torn down.
            values.append(timed(functools.partial(run, client, code, root, start)))
    plain, rooted = map(statistics.median, times.values())
    return f"{plain:.1f} ms, and {rooted:.1f} ms with root: {rooted / plain:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()
    print(describe_host())
    os.environ["CLOCHE_POOL_EXTRA"] = "0"
    for start, pool in ("snapshot", 0), ("pool", 1):
        with cloche.Client(pool=pool) as client:
            for name, code in PROGRAMS.items():
                print(f"{name} from the {start}: {compare(client, code, start, args.rounds)}")


if __name__ == "__main__":
    main()
