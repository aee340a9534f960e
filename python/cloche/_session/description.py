"""A short account of a session's sandbox for a model's prompt, from what is really in it."""

import re
from collections.abc import Iterable

from .._api.records import SessionInfo
from .._api.result import result_from
from .._errors import SandboxError
from .._protocol.call import run_call
from .._transport.operation import Operation
from .operations import SessionOperations

# A system has hundreds of libraries and programs. These are the ones that a model would look for.
LIBRARIES = """numpy pandas scipy sympy scikit-learn statsmodels networkx matplotlib seaborn plotly
    pillow polars pyarrow fastparquet duckdb torch openpyxl xlsxwriter python-docx python-pptx
    reportlab pypdf beautifulsoup4 lxml pyyaml jinja2 requests httpx flask django pytest
    ipython""".split()  # noqa: SIM905
PROGRAMS = """git gcc g++ make cmake go rustc java ruby pip uv npm curl wget jq rg sqlite3 pdftotext
    ffmpeg pandoc"""
FOLDERS = "/home/user /workspace /mnt/data /tmp"
# Prints lines of a kind and a value. It needs no more than a shell, and writes nothing.
PROBE = f"""
has() {{ command -v "$1" > /dev/null; }}
has python3 && python3 -Bc '
import os, sys
print("language Python %d.%d" % sys.version_info[:2])
for folder in filter(os.path.isdir, sys.path):
    for name in os.listdir(folder):
        if name.endswith("-info"): print("library", name.rpartition(".")[0].partition("-")[0])'
if has node; then
  echo "language JavaScript (Node.js $(node -p 'parseInt(process.versions.node)'))"
  has esbuild && echo language TypeScript
fi
has bash && echo language shell || echo "language shell (sh, not bash)"
for name in {" ".join(PROGRAMS.split())} bun; do has "$name" && echo "program $name"; done
for folder in {FOLDERS}; do [ -w "$folder" ] && echo "folder $folder"; done
echo "user $USER"
[ "$USER" != root ] && [ -w /run/cloche/sudo.socket ] && echo sudo yes
exit 0
"""


def describe(session: SessionOperations) -> Operation[str]:
    info = yield from session.info()
    fields = {"argv": ["sh", "-c", PROBE], "cwd": "/", "limits": {"max_stdout": 2**20}}
    probe = result_from((yield from session.ask(run_call("/commands", {**fields, "timeout": 30}))))
    if not probe.ok:
        raise SandboxError(f"cannot look into the sandbox: {probe.reason or probe.stderr.strip()}")

    def found(kind: str) -> list[str]:
        return re.findall(rf"(?m)^{kind} (.{{1,60}})$", probe.stdout)

    installed = {name.lower().replace("_", "-") for name in found("library")}
    as_user = f"as {', '.join(found('user'))}" + ("." if not found("sudo") else ", who has sudo.")
    writable = _line("Writable folders", found("folder"))
    if info.root:
        writable = "Root can write anywhere."
    lines = (
        f"The code runs in a private Linux sandbox with {info.memory_mb} MB of memory, "
        + (as_user if info.root else "as a user who cannot become root."),
        _line("Languages", found("language")),
        _line("Python libraries include", (name for name in LIBRARIES if name in installed)),
        _line("Added packages", info.packages),
        _line("Programs include", found("program")),
        f"{writable} Relative paths start from {info.cwd}.".lstrip(),
        _network_of(info),
    )
    return "\n".join(filter(None, lines))


def _line(label: str, names: Iterable[str]) -> str:
    text = ", ".join(names)
    return text and f"{label}: {text}."


def _network_of(info: SessionInfo) -> str:
    hosts = [host for secret in info.secrets.values() for host in secret["hosts"]]
    places = dict.fromkeys([*(info.allowed_domains or []), *hosts])
    if info.allow_network and info.allowed_domains is None:
        lines = ["The network reaches the public internet."]
    elif places:
        lines = [f"The network reaches only {', '.join(places)}."]
    elif not info.allow_registries:
        return "There is no network, so pip and npm cannot fetch packages."
    else:
        lines = ["There is no internet."]
    if info.allow_registries:
        lines.append(f"pip, uv{', apt-get' * info.root} and npm can install packages.")
    lines += (
        f"${name} is a credential that works in HTTPS headers to {', '.join(secret['hosts'])}."
        for name, secret in info.secrets.items()
    )
    return " ".join(lines)
