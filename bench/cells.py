"""Time a trivial cell against a bare `python3 -c 'print(1)'`, and watch memory over many cells.

Run it as `./dev python bench/cells.py`. The two alternate, so that a noisy host slows both alike.
Each is timed from the call to the result.
"""

import argparse
import os
import statistics
import subprocess
from pathlib import Path

import cloche
from host import children_of, describe_host, held_by_children, megabytes, timed

CODE = {"python": "print(1)", "javascript": "console.log(1)", "shell": "echo 1"}


def memory() -> str:
    [server] = children_of(os.getpid())
    own = megabytes(Path(f"/proc/{server}/status").read_text(), "RssAnon")
    return f"server {own:5.1f} MB; with the sandbox {held_by_children():5.1f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="/usr/bin/python3", help="the bare interpreter")
    parser.add_argument("--language", choices=CODE, default="python")
    parser.add_argument("--cells", type=int, default=1000)
    args = parser.parse_args()

    def bare() -> None:
        if subprocess.check_output([args.python, "-c", CODE["python"]]) != b"1\n":
            raise SystemExit(f"{args.python} did not print 1")

    def cell() -> None:
        if (result := session.exec(CODE[args.language])).stdout != "1\n":
            raise SystemExit(f"the cell did not print 1: {result}")

    print(describe_host())
    times: dict[str, list[float]] = {"bare python3": [], "cell": []}
    with cloche.Client(pool=0) as client, client.session(language=args.language) as session:
        for number in range(1, args.cells + 1):
            times["bare python3"].append(timed(bare))
            times["cell"].append(timed(cell))
            if number == 10 or number % max(args.cells // 4, 1) == 0:
                print(f"after {number:5} cells: {memory()}")

    baseline = statistics.median(times["bare python3"])
    for name, values in times.items():
        median, p99 = statistics.median(values), sorted(values)[len(values) * 99 // 100]
        print(
            f"{name:12} median {median:4.1f} ms, {median / baseline:.2f} of bare; p99 {p99:.1f} ms"
        )


if __name__ == "__main__":
    main()
