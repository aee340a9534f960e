"""Compare Cloche with no sandbox, bubblewrap and gVisor, in one run. Start it as `./dev bench`.

Each program is timed from the call to the result, and its output is checked. The contenders take
turns, so that a noisy host slows all alike. docs/performance.md explains the figures.
"""

import argparse
import json
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import chart
import cloche
import humaneval
import undo
from contenders import Contender, in_cloche, on_the_host
from host import DEFAULT_BINARY, describe_host, held_by_children, timed
from hosted import not_vms


class Workload(NamedTuple):
    language: str
    code: str
    prints: str


WORKLOADS = {
    "print(1)": Workload("python", "print(1)", "1"),
    "pandas": Workload(
        "python", "import pandas as pd\nprint(pd.Series(range(99)).describe()['mean'])", "49.0"
    ),
    "plot": Workload(
        "python",
        "import io\nimport matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\n"
        "plt.savefig(png := io.BytesIO())\nprint(png.getvalue()[1:4].decode())",
        "PNG",
    ),
    "JavaScript": Workload("javascript", "console.log(1)", "1"),
    "shell": Workload("shell", "echo 1", "1"),
    "CPU loop": Workload("python", "print(sum(n * n % 7 for n in range(3_000_000)))", "5999999"),
}
LEAST_ROUNDS = 3
ROUNDS_PER_BOOT = 10
BATCH = 20


def summary_of(times: list[float]) -> dict[str, float]:
    """With fewer than a hundred runs, p99 is the slowest."""
    p99 = sorted(times)[math.ceil(len(times) * 0.99) - 1]
    return {"median_ms": statistics.median(times), "p99_ms": p99, "runs": len(times)}


def time_of(contender: Contender, workload: Workload) -> float:
    def run() -> None:
        if (printed := contender(workload.language, workload.code).strip()) != workload.prints:
            raise SystemExit(f"{workload.code!r} printed {printed!r}")

    return timed(run)


def latency(
    contenders: dict[str, Contender], workload: Workload, seconds: float, settle: Callable[[], None]
) -> dict[str, Any]:
    for name in contenders.keys() - {"boot", "snapshot", "pool"}:
        settle()
        time_of(contenders[name], workload)  # It fills the host's caches.
    times: dict[str, list[float]] = {name: [] for name in contenders}
    deadline, rounds = time.monotonic() + seconds, 0
    while rounds < LEAST_ROUNDS or time.monotonic() < deadline:
        for name, contender in contenders.items():
            if name != "boot" or rounds % ROUNDS_PER_BOOT == 0:
                settle()
                times[name].append(time_of(contender, workload))
        rounds += 1
    return {name: summary_of(values) for name, values in times.items()}


def runs_a_second(
    contenders: dict[str, Contender], programs: list[str], settle: Callable[[], None]
) -> dict[str, float]:
    """With as many at once as there are cores. A batch ends when the pool is full again."""
    seconds = dict.fromkeys(contenders, 0.0)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        for start in range(0, len(programs), BATCH):
            batch = programs[start : start + BATCH]
            for name, contender in contenders.items():
                began = time.perf_counter()
                list(threads.map(contender, ["python"] * len(batch), batch))
                settle()
                seconds[name] += time.perf_counter() - began
    return {name: len(programs) / total for name, total in seconds.items()}


def while_idle(counts: list[int]) -> dict[str, Any]:
    """Sessions that have run one cell: their memory, and what they cost a run from a snapshot."""
    # Admission reserves all that a session may use, and these use little of it.
    os.environ["CLOCHE_CAPACITY_MEMORY_MB"] = str(1024 * (max(counts) + 2))
    report = {}
    with cloche.Client(pool=0) as client, ExitStack() as stack:
        run, opened = in_cloche(client, "snapshot"), 0
        for count in 0, *sorted(counts):
            for _ in range(count - opened):
                stack.enter_context(client.session()).exec("x = 1", timeout=600)
            opened = count
            time.sleep(2)
            held = held_by_children() if count else 0
            times = [time_of(run, WORKLOADS["print(1)"]) for _ in range(30)]
            report[str(count)] = {"mb_each": held / max(count, 1), **summary_of(times)}
    return report


def measure(args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    host = describe_host(Path(os.environ.get("CLOCHE_BINARY", DEFAULT_BINARY)))
    print(host)
    report: dict[str, Any] = {"version": 1, "host": host, "latency": {}}
    with cloche.Client(pool=2) as pooled, cloche.Client(pool=0) as plain:

        def settle() -> None:
            pooled.wait_ready()
            time.sleep(0.05)  # A VM is ended after its reply.

        others = on_the_host(scratch)
        contenders = others | {start: in_cloche(plain, start) for start in ("boot", "snapshot")}
        contenders["pool"] = in_cloche(pooled, "pool")
        for name, workload in WORKLOADS.items():
            # It makes the snapshots, and a pool.
            pooled.exec(workload.code, language=workload.language, timeout=600)
            found = report["latency"][name] = latency(contenders, workload, args.seconds, settle)
            print(f"{name:11}", *(f"{who} {it['median_ms']:.0f} ms;" for who, it in found.items()))
        if args.humaneval:
            programs = list(map(humaneval.program_of, humaneval.read(args.humaneval)))
            ways = others | {"snapshot": contenders["snapshot"], "pool": in_cloche(pooled)}
            rates = report["runs_a_second"] = runs_a_second(ways, programs, settle)
            print("runs a second:", *(f"{who} {rate:.1f};" for who, rate in rates.items()))
    with not_vms() as (contenders, clients):

        def settle_all() -> None:
            for client in clients:
                client.wait_ready()
            time.sleep(0.05)

        workload = WORKLOADS["print(1)"]
        found = report["not_vms"] = latency(others | contenders, workload, args.seconds, settle_all)
        print("not VMs    ", *(f"{who} {it['median_ms']:.1f} ms;" for who, it in found.items()))
    report["idle_sessions"] = while_idle(args.idle)
    for count, it in report["idle_sessions"].items():
        print(f"{count:>3} idle: {it['mb_each']:.0f} MB each; a run takes {it['median_ms']:.0f} ms")
    report["undo"] = undo.measure()
    print(*(f"{name} {value:.0f};" for name, value in report["undo"].items()))
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=DEFAULT_BINARY.parent / "bench", help="a folder")
    add("--seconds", type=float, default=60, help="for each program, past three rounds")
    add("--humaneval", type=Path, help="HumanEval.jsonl.gz, to measure runs a second")
    add("--idle", type=int, nargs="+", default=[10, 100], help="how many idle sessions")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.out.absolute()) as scratch:
        report = measure(args, Path(scratch))
    (args.out / "bench.json").write_text(json.dumps(report, indent=1) + "\n")
    chart.draw(report, args.out / "latency.svg")
    print(f"wrote bench.json and latency.svg in {args.out}")


if __name__ == "__main__":
    main()
