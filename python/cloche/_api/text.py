"""The pieces of a result as text for a model to read."""

import re
from collections import Counter
from collections.abc import Mapping
from html import unescape
from typing import Any

MOST_FILES = 20
MOST_HTML_CHARS = 200_000
# Tools fill these folders for their own use.
CACHES = frozenset(
    """__pycache__ .cache .config .git .hypothesis .ipython .local .mypy_cache .npm .nyc_output
    .pytest_cache .ruff_cache .tox .venv node_modules site-packages""".split()  # noqa: SIM905
)
ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\(B)")


def fit(headline: str, sections: Mapping[str, str], files: str, max_chars: int) -> str:
    """The sections share the room. The files get what is left, and at least a tenth."""
    parts = {f"\n[{name}]\n": text.removesuffix("\n") for name, text in sections.items() if text}
    files = files and f"\n[files]\n{files}"
    room = max_chars - len(headline) - sum(map(len, parts))
    kept_for_files = min(len(files), max(room, 0) // 10)
    room -= kept_for_files
    for done, heading in enumerate(sorted(parts, key=lambda name: len(parts[name]))):
        parts[heading] = shorten(parts[heading], max(room, 0) // (len(parts) - done))
        room -= len(parts[heading])
    text = headline + "".join(map("".join, parts.items()))
    return (text + shorten(files, max(room + kept_for_files, 0)))[:max_chars]


def as_on_a_screen(output: str) -> str:
    """Without colours, and with only the last state of a progress bar."""
    return "\n".join(map(_last_state, ESCAPES.sub("", output).split("\n")))


def _last_state(line: str) -> str:
    *earlier, last = line.strip("\r").split("\r")
    return f"[{len(earlier)} more, overwritten by \\r] {last}" if earlier else last


def text_of_display(bundle: dict[str, Any]) -> str:
    plain = str(bundle.get("text/plain", " ".join(bundle)))
    if "image/png" in bundle and plain.endswith(" object>"):
        return "an image"
    if re.fullmatch(r"<[\w.]+( object)?( at 0x\w+)?>", plain):  # That says nothing of the content.
        source = bundle.get("text/markdown") or bundle.get("text/latex")
        return str(source or _text_of_html(str(bundle.get("text/html", ""))) or plain)
    return plain


def _text_of_html(page: str) -> str:
    """A line for each row or paragraph. It is only a sketch, of the start of the page."""
    page = re.sub(r"(?is)<(style|script)\b.*?(</\1>|\Z)", "", page[:MOST_HTML_CHARS])
    page = re.sub(r"(?i)<br ?/?>|</(tr|p|li|div|h\d)>", "\n", " ".join(page.split()))
    lines = unescape(re.sub(r"<[^<>]*>", " ", page)).split("\n")
    return "\n".join(" ".join(line.split()) for line in lines if line.strip())


def list_of_files(sizes: Mapping[str, int]) -> str:
    own = [path for path in sizes if CACHES.isdisjoint(path.split("/")[:-1])]
    own.sort(key=lambda path: path.count("/"))
    lines = [f"{path} ({sizes[path]} bytes)" for path in own[:MOST_FILES]]
    if rest := Counter(path.rpartition("/")[0] or "." for path in own[MOST_FILES:]):
        lines.append(f"and {rest.total()} more, most of them in {rest.most_common(1)[0][0]}")
    return "\n".join(lines)


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    marker = "\n[... {} characters cut ...]\n"
    kept = limit - len(marker.format(len(text)))
    if kept < 2:
        return "..."[:limit]
    return text[: kept // 2] + marker.format(len(text) - kept) + text[kept // 2 - kept :]
