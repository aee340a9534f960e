"""Time a batch on one Ray node against the same batch without Ray. Start it as `./dev bench ray`.

The two take turns. Each runs as many at once as there are cores, from snapshots.
"""

import argparse
import functools
import os
import resource

import ray

import cloche
from cloche.ray import RayClient
from host import describe_host, timed


def run_batch(client: cloche.Client | RayClient, size: int) -> None:
    programs = (f"print({n})" for n in range(size))
    for n, result in enumerate(client.map(programs, timeout=600)):
        if not isinstance(result, cloche.ExecResult) or result.stdout != f"{n}\n":
            raise SystemExit(f"program {n} went wrong: {result}")


def own_cpu_ms() -> float:
    return 1000 * sum(resource.getrusage(resource.RUSAGE_SELF)[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--programs", type=int, default=40, help="in each round")
    args = parser.parse_args()
    print(describe_host())
    ray.init("local", num_cpus=len(os.sched_getaffinity(0)), include_dashboard=False)
    with cloche.Client(pool=0) as direct, RayClient(pool=0) as through_ray:
        clients: dict[str, cloche.Client | RayClient] = {"direct": direct, "Ray": through_ray}
        wall_ms, cpu_ms = dict.fromkeys(clients, 0.0), dict.fromkeys(clients, 0.0)
        for client in clients.values():
            run_batch(client, 8)  # It starts the server, and Ray's workers.
        for _ in range(args.rounds):
            for name, client in clients.items():
                before = own_cpu_ms()
                wall_ms[name] += timed(functools.partial(run_batch, client, args.programs))
                cpu_ms[name] += own_cpu_ms() - before
    count = args.rounds * args.programs
    for name, total in wall_ms.items():
        print(
            f"{name:6} {1000 * count / total:.2f} runs a second, {total / wall_ms['direct']:.2f} "
            f"of the direct time; the caller uses {cpu_ms[name] / count:.1f} ms of CPU for each"
        )


if __name__ == "__main__":
    main()
