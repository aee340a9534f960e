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
from typing import Any

import chart
import cloche
import humaneval
import undo
from contenders import Contender, client_of, in_cloche, on_the_host
from host import BUILD, describe_host, held_by_children, timed
from programs import HEAVY, SHORT, Workload

LEAST_ROUNDS = 5
ROUNDS_PER_BOOT = 10
BATCH = 20
RUNS_FOR_A_RATE = 200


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
        time_of(contenders[name], workload)  # It fills the host's caches, and makes snapshots.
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
    # With little disk each, so that none is paused to make room.
    report = {}
    with cloche.Client(pool=0) as client, ExitStack() as stack:
        run, opened = in_cloche(client, "snapshot"), 0
        for count in 0, *sorted(counts):
            for _ in range(count - opened):
                stack.enter_context(client.session(disk_mb=64)).exec("x = 1", timeout=600)
            opened = count
            time.sleep(2)
            held = held_by_children() if count else 0
            times = [time_of(run, SHORT["print(1)"]) for _ in range(30)]
            report[str(count)] = {"mb_each": held / max(count, 1), **summary_of(times)}
    return report


def show(label: str, found: dict[str, Any]) -> None:
    print(f"{label:16}", *(f"{who} {it['median_ms']:.1f} ms;" for who, it in found.items()))


def after(*pooled: cloche.Client) -> Callable[[], None]:
    """Returns a function that waits until the clients' pools are full and no sandbox is ending."""

    def settle() -> None:
        for client in pooled:
            client.wait_ready()
        time.sleep(0.05)

    return settle


def short_programs(args: argparse.Namespace, others: dict[str, Contender]) -> dict[str, Any]:
    report: dict[str, Any] = {"latency": {}, "runs_a_second": {}}
    with cloche.Client(pool=2) as pooled, cloche.Client(pool=0) as plain:
        contenders = others | {start: in_cloche(plain, start) for start in ("boot", "snapshot")}
        contenders["pool"] = in_cloche(pooled, "pool")
        for name, workload in SHORT.items():
            # It makes the snapshots, and a pool.
            pooled.exec(workload.code, language=workload.language, timeout=600)
            report["latency"][name] = latency(contenders, workload, args.seconds, after(pooled))
            show(name, report["latency"][name])
        batches = {"print(1)": ["print(1)"] * RUNS_FOR_A_RATE}
        if args.humaneval:
            batches["HumanEval"] = list(map(humaneval.program_of, humaneval.read(args.humaneval)))
        ways = others | {"snapshot": contenders["snapshot"], "pool": in_cloche(pooled)}
        for name, programs in batches.items():
            rates = runs_a_second(ways, programs, after(pooled))
            report["runs_a_second"][name] = rates
            print(f"{name} a second:", *(f"{who} {rate:.1f};" for who, rate in rates.items()))
    return report


def heavy_programs(seconds: float) -> dict[str, Any]:
    """Without a pool. A container has the same image, so it stands for the host's own speed."""
    report = {}
    with cloche.Client(pool=0) as usual, client_of("container", pool=0) as container:
        contenders = {"container": in_cloche(container, "boot"), "default": in_cloche(usual)}
        for name, workload in HEAVY.items():
            report[name] = latency(contenders, workload, seconds, after())
            show(name, report[name])
    return report


def other_backends(seconds: float, bare: dict[str, Contender]) -> dict[str, Any]:
    contenders, pooled = dict(bare), []
    with ExitStack() as stack:
        for backend in "qemu", "container":
            contenders[backend] = in_cloche(stack.enter_context(client_of(backend, pool=0)))
            pooled.append(stack.enter_context(client_of(backend, pool=2)))
            contenders[f"{backend} pool"] = in_cloche(pooled[-1], "pool")
        found = latency(contenders, SHORT["print(1)"], seconds, after(*pooled))
    show("other backends", found)
    return found


def ratios_in(report: dict[str, Any]) -> dict[str, float]:
    def ratio(times: dict[str, Any], ours: str, theirs: str) -> float:
        return float(times[ours]["median_ms"] / times[theirs]["median_ms"])

    short, rates = report["latency"], report["runs_a_second"]["print(1)"]
    heavy = [ratio(times, "default", "container") for times in report["heavy"].values()]
    return {
        "heavy programs, of a container": statistics.geometric_mean(heavy),
        "print(1) from the pool, of bare": ratio(short["print(1)"], "pool", "bare"),
        "pandas from the pool, of bare": ratio(short["pandas"], "pool", "bare"),
        "pandas from a snapshot, of bare": ratio(short["pandas"], "snapshot", "bare"),
        "runs a second with a pool, of runsc": rates["pool"] / rates["runsc"],
        "runs a second without, of runsc": rates["snapshot"] / rates["runsc"],
    }


def measure(args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    host = describe_host()
    print(host)
    others = on_the_host(scratch)
    report: dict[str, Any] = {"version": 2, "host": host, **short_programs(args, others)}
    report["heavy"] = heavy_programs(args.seconds)
    report["ratios"] = ratios_in(report)
    print(*(f"{name}: {value:.2f}" for name, value in report["ratios"].items()), sep="\n")
    report["other_backends"] = other_backends(args.seconds, others)
    report["idle_sessions"] = while_idle(args.idle)
    for count, it in report["idle_sessions"].items():
        print(f"{count:>3} idle: {it['mb_each']:.0f} MB each; a run takes {it['median_ms']:.0f} ms")
    report["undo"] = undo.measure()
    print(*(f"{name} {value:.0f};" for name, value in report["undo"].items()))
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=BUILD / "bench", help="a folder")
    add("--seconds", type=float, default=20, help="for each program, past five rounds")
    add("--humaneval", type=Path, help="HumanEval.jsonl.gz, to measure its runs a second too")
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
