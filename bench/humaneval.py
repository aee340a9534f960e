"""Grade HumanEval's reference solutions, each in its own sandbox, and then broken copies of them.

HumanEval is by OpenAI, under the MIT licence: https://github.com/openai/human-eval
The exit status is 0 only if every solution passes, and every broken copy fails for its own reason.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from host import DEFAULT_BINARY, describe_host

Record = dict[str, Any]
BROKEN_BODY = "    raise NotImplementedError('no body')\n"


def read(path: Path) -> list[Record]:
    with gzip.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def program_of(problem: Record, body: str | None = None) -> str:
    solution = problem["prompt"] + (body or problem["canonical_solution"])
    return f"{solution}\n{problem['test']}\ncheck({problem['entry_point']})\n"


def grade(args: argparse.Namespace, problems: list[Record], body: str | None) -> list[Record]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number:03}.py") for number in range(len(problems))]
        for path, problem in zip(paths, problems, strict=True):
            path.write_text(program_of(problem, body))
        command = [args.cloche, "run", "--json", "-j", str(args.jobs), *paths]
        began = time.perf_counter()
        run = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
        seconds = time.perf_counter() - began
    results: list[Record] = json.loads(run.stdout)
    median = statistics.median(r["timing"]["execute_ms"] for r in results if "timing" in r)
    print(
        f"  {seconds:.1f} s, {len(results) / seconds:.1f} runs/s, median code time {median:.0f} ms"
    )
    return results


def count(problems: list[Record], results: list[Record], is_right: Callable[[Record], bool]) -> int:
    right = 0
    for problem, result in zip(problems, results, strict=True):
        if "error" not in result and is_right(result):
            right += 1
        else:
            print(f"  {problem['task_id']}: {result}")
    print(f"  {right} of {len(problems)} as expected")
    return right


def hit_the_raise(result: Record) -> bool:
    return bool(result["exit_code"] == 1 and result["exception"]["message"] == "no body")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="HumanEval.jsonl.gz")
    parser.add_argument("--cloche", type=Path, default=DEFAULT_BINARY)
    parser.add_argument("-j", "--jobs", type=int, default=2)
    args = parser.parse_args()
    problems = read(args.data)
    subprocess.check_call([args.cloche, "prefetch", "-q", "-l", "python"])

    print(describe_host(args.cloche))
    print("reference solutions, which should pass:")
    passed = count(problems, grade(args, problems, None), lambda result: result["ok"])
    print("bodies replaced by a raise, which should fail:")
    failed = count(problems, grade(args, problems, BROKEN_BODY), hit_the_raise)
    return 0 if passed == failed == len(problems) else 1


if __name__ == "__main__":
    raise SystemExit(main())
