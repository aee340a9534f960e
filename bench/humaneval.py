"""Judge HumanEval's reference solutions, and then broken forms of them.

HumanEval is by OpenAI, under the MIT licence: https://github.com/openai/human-eval
Run it as `./dev python bench/humaneval.py HumanEval.jsonl.gz`. The exit status is 0 only if every
submission gets the verdict that is right for it.
"""

import argparse
import gzip
import json
import time
from pathlib import Path
from typing import Any

import cloche
from host import describe_host

# A function's body, and its verdict. None is the reference solution.
FORMS = {
    None: "accepted",
    "    raise NotImplementedError\n": "runtime_error",
    "    import os; os._exit(0)\n": "wrong_answer",
}


def read(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def job_for(problem: dict[str, Any], body: str | None) -> dict[str, Any]:
    code = problem["prompt"] + (body or problem["canonical_solution"])
    test = f"{problem['test']}\ncheck({problem['entry_point']})\n"
    return {"code": code, "tests": [{"code": test}]}


def program_of(problem: dict[str, Any]) -> str:
    """The reference solution and its test, as one program."""
    job = job_for(problem, None)
    return f"{job['code']}\n{job['tests'][0]['code']}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="HumanEval.jsonl.gz")
    problems = read(parser.parse_args().data)
    print(describe_host())
    surprises = 0
    with cloche.Client() as client:
        for body, verdict in FORMS.items():
            began, right = time.perf_counter(), 0
            outcomes = client.map(job_for(problem, body) for problem in problems)
            for problem, outcome in zip(problems, outcomes, strict=True):
                if isinstance(outcome, cloche.Judgement) and outcome.verdict == verdict:
                    right += 1
                else:
                    print(f"  {problem['task_id']}: {outcome}")
            name, seconds = (body or "reference solutions").strip(), time.perf_counter() - began
            print(f"{name}: {right} of {len(problems)} are {verdict}, in {seconds:.1f} s")
            surprises += len(problems) - right
    return 1 if surprises else 0


if __name__ == "__main__":
    raise SystemExit(main())
