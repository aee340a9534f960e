"""What checkpoints, forks and pauses cost, for a session that holds a 50 MB DataFrame."""

import functools
import statistics
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import cloche
from host import held_by_children, timed

SET_UP = "import numpy, pandas; table = pandas.DataFrame(numpy.random.rand(625_000, 10))"
ROUNDS = 3


def diverge(number: int, fork: cloche.Session) -> None:
    if fork.exec(f"mine = {number}; mine, len(table)").value != f"({number}, 625000)":
        raise SystemExit("a fork gave the wrong answer")


def times_of_forks(session: cloche.Session, count: int) -> dict[str, float]:
    forks: list[cloche.Session] = []
    made = timed(lambda: forks.extend(session.fork(count)))
    with ThreadPoolExecutor(count) as threads:
        used = timed(lambda: list(threads.map(diverge, range(count), forks)))
    for fork in forks:
        fork.close()
    return {f"fork_{count}_ms": made, f"fork_{count}_and_cell_ms": made + used}


def measure() -> dict[str, float]:
    found = defaultdict(list)
    with cloche.Client(pool=0) as client, client.session(timeout=600) as session:
        session.exec(SET_UP)
        for _ in range(ROUNDS):
            found["checkpoint_ms"].append(timed(session.checkpoint))
            found["rollback_ms"].append(timed(session.rollback))
            for name, value in (times_of_forks(session, 1) | times_of_forks(session, 8)).items():
                found[name].append(value)
            found["awake_mb"].append(held_by_children())
            found["pause_ms"].append(timed(session.pause))
            found["paused_mb"].append(held_by_children())
            found["wake_and_cell_ms"].append(timed(functools.partial(diverge, 0, session)))
    return {name: statistics.median(values) for name, values in found.items()}
