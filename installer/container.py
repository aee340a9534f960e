"""A guest's root, from an OCI or `docker save` archive, a registry, or a session.

The layers are merged as one archive, and never unpacked. So no name or link in them can touch the
host, and owners survive although this user could not create such files.
"""

import gzip
import hashlib
import json
import os
import posixpath
import re
import shlex
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from .inventory import packages_at
from .jail import Jail
from .job import InstallError, Job
from .registry import download, too_large
from .tree import LARGEST_DOCUMENT, Node, Tree

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
MALFORMED = (LookupError, ValueError, TypeError, AttributeError, RecursionError)
# As in images/build.sh, so that gVisor can mount it.
WHOLE_BLOCKS = "-Enoinline_data", "-Uc10c4e00-b10c-4000-8000-000000000001"
PACKAGE_SETTINGS = (
    "etc/pip.conf etc/uv/uv.toml etc/npmrc usr/local/etc/npmrc etc/apt/apt.conf.d/apt.conf"
)
FOLDERS = """dev etc/cloche mnt/data opt/packages/npm opt/packages/pypi proc run sys tmp var/tmp
workspace"""
SITE_FOLDER = re.compile(r"(.*/)?lib/python3[\d.]*/(site|dist)-packages")


class Archive:
    def __init__(self, members: dict[str, Callable[[], IO[bytes] | None]]) -> None:
        self._members = members

    @classmethod
    def in_tar(cls, file: tarfile.TarFile) -> "Archive":
        return cls({posixpath.normpath(it.name): partial(file.extractfile, it) for it in file})

    @classmethod
    def in_folder(cls, folder: Path) -> "Archive":
        def read(path: Path) -> IO[bytes]:
            return path.open("rb")

        return cls({str(it.relative_to(folder)): partial(read, it) for it in folder.rglob("*")})

    def open(self, name: str) -> IO[bytes]:
        """A blob that is named after its hash is checked against that."""
        file = self._members[posixpath.normpath(name)]()
        if file is None:
            raise KeyError(name)
        if named := re.fullmatch(r"blobs/sha256/(\w+)", name):
            if hashlib.file_digest(file, "sha256").hexdigest() != named[1]:  # type: ignore[call-overload]
                raise InstallError(f"the archive's {name} is damaged; save the image again")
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


def _add_guest_files(tree: Tree, config: Any) -> None:
    """Adds what the agent expects of an image, as images/build.sh does."""

    def write(path: str, text: str) -> None:
        tree.put(path, Node.of(tarfile.REGTYPE, 0o644, text))

    def link(path: str, target: str) -> None:
        tree.put(path, Node.of(tarfile.SYMTYPE, 0o777, linkname=target))

    def add_account(path: str, entry: str) -> None:
        node = tree.find(path)
        lines = node.text().splitlines() if node else []
        lines = [line for line in lines if not line.startswith("user:")]
        # Of entries with one id, the first counts.
        same_id = [n for n, line in enumerate(lines) if line.split(":")[2:3] == ["1000"]]
        lines.insert(min(same_id, default=len(lines)), entry)
        write(path, "\n".join([*lines, ""]))

    variables = config.get("Env") or []
    for folder in FOLDERS.split():
        tree.folder(folder)
    tree.put("home/user", Node.of(tarfile.DIRTYPE, 0o755, uid=1000, gid=1000))
    shell = "/bin/bash" if tree.find("bin/bash") else "/bin/sh"
    add_account("etc/passwd", f"user:x:1000:1000::/home/user:{shell}")
    add_account("etc/group", "user:x:1000:")
    write("etc/hosts", "127.0.0.1 localhost cloche\n::1 localhost ip6-localhost\n")
    write("etc/hostname", "cloche\n")
    write("etc/resolv.conf", "nameserver 127.0.0.1\n")
    write("etc/cloche/environment", "".join(f"{entry}\0" for entry in variables))
    # /etc/profile would give a login shell a PATH without the image's folders, or the packages'.
    paths = [shlex.quote(entry[5:]) for entry in variables if entry.startswith("PATH=")]
    ours = "$HOME/.local/bin:/opt/packages/pypi/bin:/opt/packages/npm/bin"
    write("etc/profile.d/cloche.sh", f"PATH={':'.join([ours, *paths[-1:], '$PATH'])}\n")
    write("etc/cloche/user", config.get("User") or "")
    write("etc/cloche/cwd", config.get("WorkingDir") or "")
    tree.folder(config.get("WorkingDir") or "")
    link("home/node_modules", "/opt/packages/npm/node_modules")
    for path in PACKAGE_SETTINGS.split():
        if not tree.find(path) and (tree.find("etc/apt") or "/apt/" not in path):
            link(path, f"/run/cloche/package_settings/{path.rpartition('/')[2]}")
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
    return tarfile.open(jail.host_path(name))


def _merge(job: Job, jail: Jail, archive: Archive) -> Tree:
    images = list(archive.images())
    fitting = [image for image in images if image[0].get("architecture") == ARCHITECTURE]
    if not fitting:
        found = ", ".join(str(config.get("architecture")) for config, _ in images)
        raise InstallError(f"the image is for {found[:100]}; use one for {ARCHITECTURE}")
    if len({tuple(layers) for _, layers in fitting}) > 1:
        raise InstallError(f"the archive holds {len(fitting)} images; save one at a time")
    config, layers = fitting[0]
    tree = Tree()
    for number, name in enumerate(layers, 1):
        job.report_progress(f"reading layer {number} of {len(layers)}")
        tree.apply(_open_plain(jail, archive.open(name), f"layer-{number}"))
    _add_guest_files(tree, config.get("config") or {})
    return tree


def import_archive(job: Job) -> None:
    jail = Jail(job)
    advice = "give a file from `cloche image export` or `docker save`, or an OCI archive"
    with _as_one_error(job, advice), open(job.archive, "rb") as file:
        _make_root(job, jail, _merge(job, jail, Archive.in_tar(_open_plain(jail, file, "archive"))))


def pull(job: Job) -> None:
    jail = Jail(job)
    with _as_one_error(job, "check that it is a container image"):
        _make_root(job, jail, _merge(job, jail, Archive.in_folder(download(job))))


def commit(job: Job) -> None:
    with _as_one_error(job, "commit again"), tarfile.open(job.archive, "r:") as system:
        tree = Tree()
        tree.apply(system, has_whiteouts=False)
        _make_root(job, Jail(job), tree)


@contextmanager
def _as_one_error(job: Job, advice: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, *MALFORMED) as error:
        cause = str(error).partition("\n")[0][:100]
        raise InstallError(f"{job.subjects[0]} is not a whole image ({cause}); {advice}") from error


def _make_root(job: Job, jail: Jail, tree: Tree) -> None:
    job.report_progress("making the file system")
    size_mb = sum({id(node): node.member.size for _, node in tree.root.walk()}.values()) // 2**20
    if 0 < job.largest_mb < size_mb:
        raise InstallError(too_large(job))
    # The agent mounts its private files on these, and a link could lead that into the code's reach.
    for name in "dev", "proc", "run", "sys":
        tree.put(name, Node.of(tarfile.DIRTYPE, 0o755))
    tree.write(jail.work / "root.tar")
    found = {it for path, node in tree.root.walk() for it in packages_at(path, node.text)}
    with open(job.inventory, "w", encoding="utf-8", errors="replace") as inventory:
        inventory.writelines(" ".join(package) + "\n" for package in sorted(found))
    jail.make_file_system("root.tar", "--tar=f", *WHOLE_BLOCKS)
