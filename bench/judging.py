"""Time a judged case against a plain loop of subprocess.run, which has no sandbox.

Run it as `./dev python bench/judging.py`. The two alternate, so that a noisy host slows both. A
judged case's time includes its share of the sandbox's start.
"""

import argparse
import functools
import statistics
import subprocess
import tempfile
from pathlib import Path

import cloche
from host import describe_host, timed

CODE = "print(sum(map(int, input().split())))"
CASES = {f"{number} 1\n": f"{number + 1}\n" for number in range(100)}


def loop(script: Path) -> None:
    for stdin, expected in CASES.items():
        output = subprocess.check_output(["/usr/bin/python3", script], input=stdin, text=True)
        if output != expected:
            raise SystemExit(f"the plain loop printed {output!r}")


def judge(client: cloche.Client, backend: str) -> None:
    tests = [cloche.Case(stdin=stdin, expected=expected) for stdin, expected in CASES.items()]
    judgement = client.judge(CODE, tests, backend=backend)
    if judgement.verdict != "accepted":
        raise SystemExit(f"the judgement went wrong: {judgement}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["container", "gvisor", "qemu"])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(describe_host())
    with tempfile.TemporaryDirectory() as folder, cloche.Client(pool=0) as client:
        script = Path(folder, "main.py")
        script.write_text(CODE)
        for backend in args.backends:
            contenders = functools.partial(loop, script), functools.partial(judge, client, backend)
            judge(client, backend)  # It makes the snapshot.
            rounds = [[timed(each) / len(CASES) for each in contenders] for _ in range(args.rounds)]
            plain, judged = map(statistics.median, zip(*rounds, strict=True))
            print(f"{backend}: {judged:.1f} ms a case, against {plain:.1f}: {judged / plain:.2f}")


if __name__ == "__main__":
    main()
