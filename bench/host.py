"""What the benchmarks share."""

import json
import os
import platform
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
BINARY = Path(os.environ.get("CLOCHE_BINARY", BUILD / "cloche"))


def timed(work: Callable[[], object]) -> float:
    """In milliseconds."""
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def megabytes(text: str, field: str) -> float:
    return int(re.findall(rf"^{field}:\s*(\d+)", text, re.M)[0]) / 1024


def read_if_alive(path: Path) -> str:
    """A file in /proc, or nothing if its process has ended."""
    try:
        return path.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def children_of(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []
    lists = (read_if_alive(Path(f"/proc/{pid}/task/{thread}/children")) for thread in threads)
    return [int(child) for text in lists for child in text.split()]


def descendants(pid: int) -> list[int]:
    return [each for child in children_of(pid) for each in (child, *descendants(child))]


def held_by_children() -> float:
    """In MB. A page that several processes share is counted once."""
    rollups = (read_if_alive(Path(f"/proc/{pid}/smaps_rollup")) for pid in descendants(os.getpid()))
    return sum(megabytes(rollup, "Pss") for rollup in rollups if rollup)


def describe_host(cloche: Path = BINARY) -> str:
    report = json.loads(subprocess.check_output([cloche, "doctor", "--json"]))
    vmm = next(check["detail"] for check in report["checks"] if check["name"] == "backend")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {cpu}; {vmm}"
