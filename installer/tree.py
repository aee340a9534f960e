"""A file system in memory, whose files' content stays in the tar archives that they came from."""

import copy
import io
import posixpath
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

LARGEST_DOCUMENT = 2**24


@dataclass
class Node:
    member: tarfile.TarInfo
    content: IO[bytes] | None = None
    children: dict[str, "Node"] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: bytes, mode: int, text: str = "", **facts: Any) -> "Node":
        member = tarfile.TarInfo()
        member.type, member.mode, member.size = kind, mode, len(text.encode())
        for name, value in facts.items():
            setattr(member, name, value)
        return cls(member, io.BytesIO(text.encode()) if kind == tarfile.REGTYPE else None)

    def text(self) -> str:
        if not self.content:
            return ""
        self.content.seek(0)
        return self.content.read(LARGEST_DOCUMENT).decode(errors="replace")

    def walk(self, path: str = "") -> Iterator[tuple[str, "Node"]]:
        for name, child in self.children.items():
            yield path + name, child
            yield from child.walk(f"{path}{name}/")


class Tree:
    def __init__(self) -> None:
        self.root = Node.of(tarfile.DIRTYPE, 0o755)

    def folder(self, path: str) -> Node:
        """Follows links as the guest would, and makes what is missing."""
        trail, parts, hops = [self.root], path.split("/"), 0
        while parts:
            part = parts.pop(0)
            node = trail[-1].children.get(part)
            if part in ("", ".", ".."):
                trail = trail[:-1] or trail if part == ".." else trail
            elif node and node.member.issym() and (hops := hops + 1) < 40:
                parts[:0] = node.member.linkname.split("/")
                trail = trail[:1] if node.member.linkname.startswith("/") else trail
            else:
                if not (node and node.member.isdir()):
                    node = trail[-1].children[part] = Node.of(tarfile.DIRTYPE, 0o755)
                trail.append(node)
        return trail[-1]

    def find(self, path: str) -> Node | None:
        return self.folder(posixpath.dirname(path)).children.get(posixpath.basename(path))

    def put(self, path: str, node: Node) -> None:
        old = self.find(path)
        if old and old.member.isdir() and node.member.isdir():
            node.children = old.children
        self.folder(posixpath.dirname(path)).children[posixpath.basename(path)] = node

    def apply(self, layer: tarfile.TarFile, has_whiteouts: bool = True) -> None:
        def is_whiteout(path: str) -> bool:
            return has_whiteouts and posixpath.basename(path).startswith(".wh.")

        members = [(posixpath.normpath("/" + m.name).lstrip("/"), m) for m in layer]
        # Whiteouts hide only what lower layers have, so they go first. But a folder takes the
        # place of a link before any whiteout inside it, which would otherwise follow that link.
        for path, member in sorted(members, key=lambda it: (it[0].count("/"), it[1].isdir())):
            parent, name = posixpath.split(path)
            if is_whiteout(path) and name == ".wh..wh..opq":
                self.folder(parent).children.clear()
            elif is_whiteout(path):
                self.folder(parent).children.pop(name[4:], None)
            elif path and member.isdir():
                self.put(path, Node(member))
        for path, member in members:
            if not path or is_whiteout(path) or member.isdev():
                continue
            if not member.islnk():
                self.put(path, Node(member, layer.extractfile(member) if member.isreg() else None))
            elif (original := self.find(member.linkname)) and not original.member.isdir():
                self.put(path, original)

    def write(self, path: Path) -> None:
        written: dict[int, str] = {}
        with tarfile.open(path, "w") as archive:
            for name, node in self.root.walk():
                member = copy.copy(node.member)
                member.name, member.pax_headers = name, {}
                if node.content and written.setdefault(id(node), name) == name:
                    member.type = tarfile.REGTYPE
                    node.content.seek(0)
                    archive.addfile(member, node.content)
                    continue
                if node.content:
                    member.type, member.linkname = tarfile.LNKTYPE, written[id(node)]
                member.size = 0
                archive.addfile(member)
