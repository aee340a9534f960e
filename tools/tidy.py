"""Part of ./dev: runs clang-tidy on each file of a build, unless the same text has passed before.

A file's text is what the preprocessor makes of it, comments included. Passes are remembered in the
user's cache, so every checkout shares them.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cloche-tidy"
TIDY = ["clang-tidy-19", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]


def key_of(entry: dict[str, str]) -> str:
    command = [word for word in shlex.split(entry["command"]) if word != "-Werror"]
    del command[command.index("-o") : command.index("-o") + 2]
    text = subprocess.check_output([*command, "-E", "-C", "-dD"], cwd=entry["directory"])
    tool = subprocess.check_output([TIDY[0], "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    whole = b"\0".join([tool, shlex.join(TIDY + command).encode(), text])
    return hashlib.sha256(whole.replace(bytes(ROOT), b"")).hexdigest()


def complaints_about(entry: dict[str, str]) -> str:
    passed = PASSES / key_of(entry)
    if passed.exists():
        return ""
    options = [f"--config-file={ROOT}/.clang-tidy", "-p", entry["directory"], entry["file"]]
    run = subprocess.run([*TIDY, *options], capture_output=True, text=True, check=False)
    if run.returncode != 0:
        return f"{entry['file']}:\n{run.stdout}{run.stderr}"
    passed.touch()
    return ""


def main() -> int:
    entries = json.loads(Path(sys.argv[1], "compile_commands.json").read_text())
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        written = [entry for entry in entries if not entry["file"].endswith("_assets.cpp")]
        complaints = "".join(threads.map(complaints_about, written))
    print(complaints, end="", file=sys.stderr)
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
