"""How a submission did on its tests. docs/judging.md describes each field."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .result import ExecResult, Isolation, build, result_from

Verdict = Literal[
    "accepted",
    "wrong_answer",
    "runtime_error",
    "time_limit",
    "memory_limit",
    "output_limit",
    "compile_error",
]


@dataclass(frozen=True)
class CaseResult:
    verdict: Verdict
    reason: str | None
    stdout: str
    stderr: str
    exit_code: int
    duration_ms: float = field(repr=False)
    cpu_ms: float
    memory_peak_mb: float


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    passed: int
    total: int
    compile_output: str = field(repr=False)
    tests: list[CaseResult] = field(repr=False)
    warnings: list[str] = field(repr=False)
    warning_codes: list[str] = field(repr=False)
    id: str | None = field(repr=False)
    duration_ms: float
    isolation: Isolation = field(repr=False)


def judgement_from(reply: Mapping[str, Any]) -> Judgement:
    tests = [build(CaseResult, test) for test in reply["tests"]]
    isolation = build(Isolation, reply["isolation"])
    return build(Judgement, {**reply, "tests": tests, "isolation": isolation})


def outcome_from(reply: Mapping[str, Any]) -> ExecResult | Judgement:
    return judgement_from(reply) if "verdict" in reply else result_from(reply)
