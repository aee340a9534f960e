"""Are verdicts the same on a quiet host, and beside another key's spinning sessions?

Run it as `./dev python bench/verdicts.py`. The exit status is 0 only if every submission gets the
verdict that is right for it, both times.
"""

import argparse
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any

import cloche
from host import describe_host
from sharing import SPINNING, server

LIMITS: cloche.Limits = {"cpu_seconds": 1, "max_stdout": 10_000}
ECHO_IN_C = '#include <stdio.h>\nint main() { int n; scanf("%d", &n); printf("%d", n); }'
# How many of each hundred submissions, their language, their code and their verdict.
KINDS = (
    (30, "python", "print(input())", "accepted"),
    (10, "python", "sum(range(2_000_000)); print(input())", "accepted"),
    (4, "python", "import time; time.sleep(0.2); print(input())", "accepted"),
    (2, "c", ECHO_IN_C, "accepted"),
    (20, "python", "print(int(input()) + 1)", "wrong_answer"),
    (12, "python", "print(input()); 1 / 0", "runtime_error"),
    (1, "c", "int main() { return *(volatile int *)0; }", "runtime_error"),
    (3, "python", "while True: pass", "time_limit"),
    (1, "python", "input(); import time; time.sleep(99)", "time_limit"),
    (3, "python", "text = 'x' * 2**28; print(input())", "memory_limit"),
    (6, "python", "while True: print(1)", "output_limit"),
    (7, "python", "print(input()", "compile_error"),
    (1, "c", "int main() { return x; }", "compile_error"),
)


def count_surprises(client: cloche.Client, hundreds: int) -> int:
    kinds = [kind for _ in range(hundreds) for share, *kind in KINDS for _ in range(share)]
    jobs: list[dict[str, Any]] = [
        {"language": language, "code": code, "tests": [{"stdin": f"{n}", "expected": f"{n}"}]}
        for n, (language, code, _) in enumerate(kinds)
    ]
    began = time.perf_counter()
    right: Counter[str] = Counter()
    outcomes = client.map(jobs, limits=LIMITS, timeout=3, memory_mb=64)
    for (_, code, verdict), outcome in zip(kinds, outcomes, strict=True):
        if isinstance(outcome, cloche.Judgement) and outcome.verdict == verdict:
            right[outcome.verdict] += 1
        else:
            print(f"  {code!r} is not {verdict}: {getattr(outcome, 'tests', outcome)}")
    print(f"  {right.total()} of {len(jobs)} in {time.perf_counter() - began:.0f} s: {dict(right)}")
    return len(jobs) - right.total()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hundreds", type=int, default=10, help="of submissions")
    hundreds = parser.parse_args().hundreds
    print(describe_host())
    with server() as url, ExitStack() as stack:
        ours, theirs = (
            stack.enter_context(cloche.Client(url, api_key=key)) for key in ("ours", "theirs")
        )
        print("on a quiet host:")
        surprises = count_surprises(ours, hundreds)
        for _ in range(SPINNING):
            theirs.session(language="shell").exec("while :; do :; done &", timeout=600)
        print(f"beside {SPINNING} spinning sessions:")
        surprises += count_surprises(ours, hundreds)
    return 1 if surprises else 0


if __name__ == "__main__":
    raise SystemExit(main())
