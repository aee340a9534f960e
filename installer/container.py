"""A guest's root, from an OCI or `docker save` archive.

The layers are merged as one archive, and never unpacked. So no name or link in them can touch the
host, and owners survive although this user could not create such files.
"""

import copy
import gzip
import hashlib
import io
import json
import os
import posixpath
import re
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from .inventory import packages_at
from .jail import Jail
from .job import Job, RefusalError

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
LARGEST_DOCUMENT = 2**24
MALFORMED = (LookupError, ValueError, TypeError, AttributeError, RecursionError)
# As in images/build.sh, so that gVisor can mount it.
WHOLE_BLOCKS = "-Enoinline_data", "-Uc10c4e00-b10c-4000-8000-000000000001"
FOLDERS = "dev etc/cloche opt/packages/npm opt/packages/pypi proc run sys tmp var/tmp"
SITE_FOLDER = re.compile(r"(.*/)?lib/python3[\d.]*/(site|dist)-packages")


class Archive:
    def __init__(self, file: tarfile.TarFile) -> None:
        self._file = file
        self._members = {posixpath.normpath(member.name): member for member in file}

    def open(self, name: str) -> IO[bytes]:
        """A blob that is named after its hash is checked against that."""
        file = self._file.extractfile(self._members[posixpath.normpath(name)])
        if file is None:
            raise KeyError(name)
        if named := re.fullmatch(r"blobs/sha256/(\w+)", name):
            if hashlib.file_digest(file, "sha256").hexdigest() != named[1]:  # type: ignore[call-overload]
                raise RefusalError(f"the archive's {name} is damaged; save the image again")
            file.seek(0)
        return file

    def document(self, name: str) -> Any:
        return json.loads(self.open(name).read(LARGEST_DOCUMENT))

    def images(self) -> Iterator[tuple[Any, list[str]]]:
        """The configuration and the layers of each."""
        if "manifest.json" in self._members:
            for image in self.document("manifest.json"):
                yield self.document(image["Config"]), image["Layers"]
        else:
            yield from self._listed_in(self.document("index.json"))

    def _listed_in(self, document: Any) -> Iterator[tuple[Any, list[str]]]:
        def blob(descriptor: Any) -> str:
            return "blobs/" + str(descriptor["digest"]).replace(":", "/")

        if "layers" in document:
            yield self.document(blob(document["config"])), list(map(blob, document["layers"]))
        for descriptor in document.get("manifests", []):
            if blob(descriptor) in self._members:  # An index may list more than was saved.
                yield from self._listed_in(self.document(blob(descriptor)))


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

    def apply(self, layer: tarfile.TarFile) -> None:
        members = [(posixpath.normpath("/" + m.name).lstrip("/"), m) for m in layer]
        # Whiteouts hide only what lower layers have, so they go first. But a folder takes the
        # place of a link before any whiteout inside it, which would otherwise follow that link.
        for path, member in sorted(members, key=lambda it: (it[0].count("/"), it[1].isdir())):
            parent, name = posixpath.split(path)
            if name == ".wh..wh..opq":
                self.folder(parent).children.clear()
            elif name.startswith(".wh."):
                self.folder(parent).children.pop(name[4:], None)
            elif path and member.isdir():
                self.put(path, Node(member))
        for path, member in members:
            if not path or posixpath.basename(path).startswith(".wh.") or member.isdev():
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


def _furnish(tree: Tree, variables: list[str]) -> None:
    """Adds what the agent expects of an image, as images/build.sh does."""

    def write(path: str, text: str) -> None:
        tree.put(path, Node.of(tarfile.REGTYPE, 0o644, text))

    def link(path: str, target: str) -> None:
        tree.put(path, Node.of(tarfile.SYMTYPE, 0o777, linkname=target))

    def enrol(path: str, entry: str) -> None:
        node = tree.find(path)
        lines = node.text().splitlines() if node else []
        lines = [line for line in lines if not line.startswith("user:")]
        # Of entries with one id, the first counts.
        rivals = [n for n, line in enumerate(lines) if line.split(":")[2:3] == ["1000"]]
        lines.insert(min(rivals, default=len(lines)), entry)
        write(path, "\n".join([*lines, ""]))

    for folder in FOLDERS.split():
        tree.folder(folder)
    tree.put("home/user", Node.of(tarfile.DIRTYPE, 0o755, uid=1000, gid=1000))
    enrol("etc/passwd", "user:x:1000:1000::/home/user:/bin/bash")
    enrol("etc/group", "user:x:1000:")
    write("etc/hosts", "127.0.0.1 localhost cloche\n::1 localhost ip6-localhost\n")
    write("etc/hostname", "cloche\n")
    write("etc/resolv.conf", "nameserver 127.0.0.1\n")
    write("etc/cloche/environment", "".join(f"{entry}\0" for entry in variables))
    link("home/node_modules", "/opt/packages/npm/node_modules")
    for path, node in list(tree.root.walk()):
        if node.member.isdir() and SITE_FOLDER.fullmatch(path):
            link(f"{path}/packages.pth", "/opt/packages/pypi/packages.pth")


def _open_plain(jail: Jail, source: IO[bytes], name: str) -> tarfile.TarFile:
    """Members are read out of order, which takes an archive that is not compressed."""
    start = source.read(4)
    source.seek(0)
    is_gzip, is_zstd = start.startswith(b"\x1f\x8b"), start == b"\x28\xb5\x2f\xfd"
    if not (is_gzip or is_zstd):
        return tarfile.open(fileobj=source)
    with (jail.work / (name + ".zst" * is_zstd)).open("xb") as file:
        shutil.copyfileobj(gzip.GzipFile(fileobj=source) if is_gzip else source, file)
    if is_zstd:
        jail.run("zstd", "-qd", "--rm", f"{name}.zst")
    return tarfile.open(jail.outside(name))


def _merge(job: Job, jail: Jail, archive: Archive) -> Tree:
    images = list(archive.images())
    fitting = [image for image in images if image[0].get("architecture") == ARCHITECTURE]
    if not fitting:
        found = ", ".join(str(config.get("architecture")) for config, _ in images)
        raise RefusalError(f"the image is for {found[:100]}; save the one for {ARCHITECTURE}")
    if len({tuple(layers) for _, layers in fitting}) > 1:
        raise RefusalError(f"the archive holds {len(fitting)} images; save one at a time")
    config, layers = fitting[0]
    tree = Tree()
    for number, name in enumerate(layers, 1):
        job.tell(f"reading layer {number} of {len(layers)}")
        tree.apply(_open_plain(jail, archive.open(name), f"layer-{number}"))
    _furnish(tree, (config.get("config") or {}).get("Env") or [])
    return tree


def make_root(job: Job) -> None:
    jail = Jail(job)
    try:
        with open(job.archive, "rb") as file:
            tree = _merge(job, jail, Archive(_open_plain(jail, file, "archive")))
            tree.write(jail.work / "root.tar")
            found = {it for path, node in tree.root.walk() for it in packages_at(path, node.text)}
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, *MALFORMED) as error:
        raise RefusalError(
            f"{job.subjects[0]} is not a whole image ({str(error).splitlines()[0][:100]}); give "
            "a file from `cloche image export` or `docker save`, or an OCI archive"
        ) from error
    with open(job.inventory, "w", encoding="utf-8", errors="replace") as inventory:
        inventory.writelines(" ".join(package) + "\n" for package in sorted(found))
    jail.make_file_system("root.tar", "--tar=f", *WHOLE_BLOCKS)
