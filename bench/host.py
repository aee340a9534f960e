"""What every benchmark prints beside its figures."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path

DEFAULT_BINARY = Path(__file__).resolve().parent.parent / "build" / "cloche"


def describe_host(cloche: Path) -> str:
    report = json.loads(subprocess.check_output([cloche, "doctor", "--json"]))
    vmm = next(check["detail"] for check in report["checks"] if check["name"] == "qemu")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {cpu}; {vmm}"
