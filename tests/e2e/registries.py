"""Made-up packages, as files that the fake internet serves as PyPI, npm and apt registries."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import zipfile

# A build backend. It records the name of the host that it ran on.
BACKEND = """
import socket, zipfile
def build_wheel(folder, *_, **__):
    import helper
    files = {FILES!r} | {{"{name}.py": f"built = {{(socket.gethostname(), helper.version)!r}}"}}
    with zipfile.ZipFile(f"{{folder}}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return "{name}-1.0-py3-none-any.whl"
"""


def tar_of(files, mode="w:gz"):
    """A value is a file's content, or a function that fills in its header."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, value in files.items():
            member = tarfile.TarInfo(name)
            content = b"" if callable(value) else value if type(value) is bytes else value.encode()
            member.size, member.mode = len(content), 0o755
            if callable(value):
                value(member)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _dist_info(name, version, fields=()):
    files = {
        "METADATA": "\n".join(
            ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *fields, ""]
        ),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
        "entry_points.txt": f"[console_scripts]\nrun-{name} = {name}:main\n",
    }
    return {f"{name}-{version}.dist-info/{path}": text for path, text in files.items()}


class Registries:
    def __init__(self, site):
        self._site = site

    def _place(self, path):
        (self._site / path).parent.mkdir(parents=True, exist_ok=True)
        return self._site / path

    def wheel(self, name, version="1.0", *fields, tag="py3-none-any", code=None):
        code = code or f"version = {version!r}\ndef main(): print('ran', version)"
        path = self._place(f"private/simple/{name}/{name}-{version}-{tag}.whl")
        with zipfile.ZipFile(path, "w") as wheel:
            for member, text in ({f"{name}.py": code} | _dist_info(name, version, fields)).items():
                wheel.writestr(member, text)

    def source(self, name, backend=BACKEND, files=None):
        files = {
            "PKG-INFO": f"Metadata-Version: 1.0\nName: {name}\nVersion: 1.0\n",
            "pyproject.toml": '[build-system]\nrequires = ["helper"]\n'
            'build-backend = "backend"\nbackend-path = ["."]\n',
            "backend.py": backend.format(name=name, FILES=_dist_info(name, "1.0")),
        } | (files or {})
        self._place(f"private/simple/{name}/{name}-1.0.tar.gz").write_bytes(
            tar_of({f"{name}-1.0/{path}": text for path, text in files.items()})
        )

    def module(self, name, code="module.exports = 1", files=None, **manifest):
        manifest |= {"name": name, "version": "1.0.0", "main": "lib/entry.js"}
        files = {"package.json": json.dumps(manifest), "lib/entry.js": code} | (files or {})
        packed = tar_of({f"package/{path}": text for path, text in files.items()})
        path = f"files/{name}.tgz"
        self._place(path).write_bytes(packed)
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
        manifest["dist"] = {"tarball": f"https://allowed.test/{path}", "integrity": integrity}
        versions = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
        self._place(f"npm/{name}").write_text(json.dumps({"name": name} | versions))


def make_repository(folder):
    """An apt repository with one package, whose install script adds a user."""
    (folder / "hello/DEBIAN").mkdir(parents=True)
    (folder / "hello/usr/bin").mkdir(parents=True)
    control = "Package: hello-test\nVersion: 1\nArchitecture: all\nMaintainer: nobody\n"
    (folder / "hello/DEBIAN/control").write_text(control + "Description: a test\n")
    scripts = {"DEBIAN/postinst": "useradd greeter", "usr/bin/hello-test": "echo hello"}
    for name, line in scripts.items():
        (folder / "hello" / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / "hello" / name).chmod(0o755)
    (folder / "repository").mkdir()
    package = folder / "repository/hello.deb"
    subprocess.check_call(["dpkg-deb", "--root-owner-group", "-b", folder / "hello", package])
    digest = subprocess.check_output(["sha256sum", package], text=True).split()[0]
    index = f"Filename: ./hello.deb\nSize: {package.stat().st_size}\nSHA256: {digest}\n"
    (folder / "repository/Packages").write_text(control + index)
    return folder / "repository"
