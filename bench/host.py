"""What the benchmarks share."""

import json
import os
import platform
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

DEFAULT_BINARY = Path(__file__).resolve().parent.parent / "build" / "cloche"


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


def family(pid: int) -> list[int]:
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for task in tasks for child in read_if_alive(task).split()]
    return [pid, *(member for child in children for member in family(child))]


def held_by_children() -> float:
    """In MB. A page that several processes share is counted once."""
    rollups = (read_if_alive(Path(f"/proc/{pid}/smaps_rollup")) for pid in family(os.getpid())[1:])
    return sum(megabytes(rollup, "Pss") for rollup in rollups if rollup)


def describe_host(cloche: Path) -> str:
    report = json.loads(subprocess.check_output([cloche, "doctor", "--json"]))
    vmm = next(check["detail"] for check in report["checks"] if check["name"] == "backend")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {cpu}; {vmm}"
