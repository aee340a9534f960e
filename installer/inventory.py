"""The packages in an imported image, as its own files claim. images/build.sh has the same rules."""

import re
from collections.abc import Callable, Iterator

PYTHON = re.compile(r".*/(?:site|dist)-packages/([^/\s-]+)-([^/\s-]+)[^/]*\.(?:dist|egg)-info")
NODE = re.compile(r"(?:.*/)?node_modules/((?:@[^/\s]+/)?[^/\s]+)/package\.json")


def _field(name: str, record: str) -> str:
    found = re.search(rf"^{name}: ?(\S+)$", record, re.M)
    return found[1] if found else ""


def packages_at(path: str, read: Callable[[], str]) -> Iterator[tuple[str, str, str]]:
    """The kind, name and version of each package that this file or folder describes."""
    if path == "var/lib/dpkg/status":
        for record in read().split("\n\n"):
            if re.search(r"^Status: .* installed$", record, re.M):
                yield "deb", _field("Package", record), _field("Version", record)
    elif path.removeprefix("usr/") == "lib/apk/db/installed":
        for record in read().strip().split("\n\n"):
            yield "apk", _field("P", record), _field("V", record)
    elif found := PYTHON.fullmatch(path):
        yield "pypi", found[1], found[2]
    elif (found := NODE.fullmatch(path)) and (
        version := re.search(r'"version": *"(\d[^"\s]*)"', read())
    ):
        yield "npm", found[1], version[1]
