"""Measure the CPU time that the server's event loop spends on a run and on a cell.

Run it as `./dev python bench/event_loop.py`. The loop is one thread, so that time bounds the rate
of a host, however many cores it has. A run's share includes the start and the end of its sandbox.
"""

import argparse
import os
import resource
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

import cloche
from host import children_of, describe_host

ROUNDS = 5


def loop_cpu_ms() -> float:
    [server] = children_of(os.getpid())
    return int(Path(f"/proc/{server}/task/{server}/schedstat").read_text().split()[0]) / 1e6


def children_cpu_ms() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1000


def cost_of(work: Callable[[], object], count: int, clock: Callable[[], float]) -> float:
    before = clock()
    for _ in range(count):
        work()
    return (clock() - before) / count


def check(result: cloche.ExecResult) -> None:
    if result.stdout != "1\n":
        raise SystemExit(f"the code did not print 1: {result}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="/usr/bin/python3", help="the bare interpreter")
    parser.add_argument("--runs", type=int, default=40, help="in each of five rounds")
    parser.add_argument("--cells", type=int, default=400, help="in each of five rounds")
    args = parser.parse_args()

    print(describe_host())
    costs: dict[str, list[float]] = {"bare python3": [], "run": [], "cell": []}
    with cloche.Client() as client:
        check(client.exec("print(1)", timeout=600))
        for _ in range(ROUNDS):
            bare = cost_of(
                lambda: subprocess.check_call([args.python, "-c", ""]), 10, children_cpu_ms
            )
            costs["bare python3"].append(bare)
            client.wait_ready()
            costs["run"].append(
                cost_of(lambda: check(client.exec("print(1)")), args.runs, loop_cpu_ms)
            )
            with client.session() as session:
                client.wait_ready()
                costs["cell"].append(
                    cost_of(lambda: check(session.exec("print(1)")), args.cells, loop_cpu_ms)
                )

    baseline = statistics.median(costs["bare python3"])
    for name, values in costs.items():
        median = statistics.median(values)
        print(f"{name:12} {median:5.2f} ms of CPU, {median / baseline:.3f} of bare")


if __name__ == "__main__":
    main()
