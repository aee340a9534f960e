"""Debian's docker-registry on loopback, with images that buildah makes."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from harness import eventually

# The user `alice`, with the password `wonderland`.
PASSWORDS = "alice:$2b$04$WD1i.DL2COW7sbcqn4ZRXeX5SY3tu1sNlJIHk5dT0AE.sTfooPn.m\n"
LOGIN = {"auth": "YWxpY2U6d29uZGVybGFuZA=="}


class Registry:
    def __init__(self, folder, address):
        self.folder, self.address = folder, address
        settings = f'[[registry]]\nlocation = "{address}"\ninsecure = true\n'
        settings += '[[registry]]\nlocation = "127.0.0.1:1"\n'
        settings += f'[[registry.mirror]]\nlocation = "{address}"\ninsecure = true\n'
        (folder / ".config/containers").mkdir(parents=True)
        (folder / ".config/containers/registries.conf").write_text(settings)
        (folder / "auth.json").write_text(json.dumps({"auths": {address: LOGIN}}))
        self.variables = {"HOME": str(folder), "REGISTRY_AUTH_FILE": str(folder / "auth.json")}

    def buildah(self, *args):
        own = f"--root={self.folder}/images", f"--runroot={self.folder}/run"
        command = ["buildah", *own, "--storage-driver=vfs", *map(str, args)]
        return subprocess.check_output(command, env=os.environ | self.variables, text=True).strip()

    def push(self, name, layers, *config):
        """Each layer is a folder. Returns the image's digest."""
        image = "scratch"
        for layer in layers:
            container = self.buildah("from", "-q", image)
            subprocess.check_call(["cp", "-a", f"{layer}/.", self.buildah("mount", container)])
            if config:
                self.buildah("config", *config, container)
            image = self.buildah("commit", "-q", "--rm", container)
        digest = self.folder / "digest"
        self.buildah("push", "-q", f"--digestfile={digest}", image, f"{self.address}/{name}")
        self.buildah("rmi", "-a")
        return digest.read_text()


@contextmanager
def running_registry(folder):
    if os.geteuid() != 0:
        pytest.skip("buildah gives files their owners, which takes root")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "passwords").write_text(PASSWORDS)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "blobs")}},
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "passwords")}},
    }
    (folder / "registry.yml").write_text(json.dumps(settings))
    command = ["docker-registry", "serve", folder / "registry.yml"]
    with open(folder / "log", "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as own:
        try:
            eventually(lambda: "listening on" in (folder / "log").read_text())
            yield Registry(folder, f"127.0.0.1:{port}")
        finally:
            own.kill()


def busybox_system(folder):
    """Like Alpine's, it has neither bash nor glibc's shared libraries."""
    for name in ("bin", "etc", "srv/app"):
        (folder / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", folder / "bin")
    for name in subprocess.check_output(["/bin/busybox", "--list"], text=True).split():
        if name != "busybox":
            (folder / "bin" / name).symlink_to("busybox")
    (folder / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\napp:x:500:600::/srv:/bin/sh\n")
    (folder / "etc/profile").write_text("PATH=/bin; . /etc/profile.d/*.sh\n")
    (folder / "etc/group").write_text("root:x:0:\napp:x:600:\nextra:x:700:app\n")
    os.chown(folder / "srv/app", 500, 600)
    (folder / "srv/app").chmod(0o1750)
    return folder
