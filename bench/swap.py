"""Measure how many rows of DataFrames fit in a VM's memory, with and without compressed swap.

Run it as `CLOCHE_BACKEND=qemu ./dev python bench/swap.py`. The table is made up, with the columns
of a list of orders. The program adds rows until it is killed, and sums them up now and then.
"""

import cloche
from host import describe_host

MEMORY_MB = 256
PROGRAM = """
import numpy as np, pandas as pd
draw, rows, frames = np.random.default_rng(0), 100_000, []
while True:
    first = len(frames) * rows
    frames.append(pd.DataFrame({
        "order": np.arange(first, first + rows),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(draw.integers(0, 365, rows), "D"),
        "customer": draw.integers(0, 50_000, rows),
        "region": np.array(["north", "south", "east", "west"], object)[draw.integers(0, 4, rows)],
        "quantity": draw.integers(1, 10, rows),
        "price": draw.integers(100, 20_000, rows) / 100,
        "score": draw.random(rows),
    }))
    if len(frames) % 10 == 0:
        assert sum(frame["quantity"].ge(1).sum() for frame in frames) == len(frames) * rows
    print(len(frames) * rows, flush=True)
"""


def rows_that_fit(client: cloche.Client, swap_mb: int) -> int:
    result = client.exec(PROGRAM, memory_mb=MEMORY_MB, limits={"swap_mb": swap_mb}, timeout=900)
    if result.status != "out_of_memory":
        raise SystemExit(f"the program did not run out of memory: {result}")
    return int(result.stdout.split()[-1])


def main() -> None:
    print(describe_host())
    with cloche.Client(pool=0) as client:
        without = rows_that_fit(client, 0)
        print(f"{MEMORY_MB} MB of memory holds {without:,} rows")
        for swap_mb in MEMORY_MB // 2, 2 * MEMORY_MB:
            rows = rows_that_fit(client, swap_mb)
            print(f"with {swap_mb} MB of swap, {rows:,} rows: {rows / without:.2f}")


if __name__ == "__main__":
    main()
