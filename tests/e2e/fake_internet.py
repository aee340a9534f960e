"""A network namespace with no route out, in which fake_internet_servers.py plays the internet."""

import ctypes
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import in_own_mounts

PROXIES = [f"{kind}_proxy" for kind in ("http", "https", "all", "no")]


class FakeInternet:
    def __init__(self, folder, certificates):
        folder.chmod(0o755)
        self.folder, self.site = folder, folder / "site"
        self.site.mkdir()
        self.ca = certificates / "ca.pem"
        script = Path(__file__).with_name("fake_internet_servers.py")
        self._process = subprocess.Popen(
            ["unshare", "--net", "--mount", sys.executable, script, certificates],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self._process.pid
        assert self._process.stdout.readline() == b"ready\n"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    @contextmanager
    def entered(self):
        """Moves this thread, and so the threads and processes that it starts, into the network."""

        def enter(namespace):
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

        with (
            open("/proc/thread-self/ns/net") as usual,
            open(f"/proc/{self.pid}/ns/net") as fake,
            pytest.MonkeyPatch.context() as patch,
        ):
            for name in [name for name in os.environ if name.lower() in PROXIES]:
                patch.delenv(name)
            enter(fake)
            try:
                yield
            finally:
                enter(usual)

    def prefix(self, cwd):
        """It also drops this machine's proxies, registries and credentials."""
        kinds = ("pip_", "npm_config_", "uv_", "aws_", *PROXIES)
        unset = [f"-u{name}" for name in os.environ if name.lower().startswith(kinds)]
        return "nsenter", f"-t{self.pid}", "--net", "--mount", "env", f"-C{cwd}", *unset

    def host(self, cloche, **variables):
        variables = {
            "CLOCHE_EXTRA_CA": self.ca,
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": "https://reader:hunter2@allowed.test/private/simple",
            "NPM_CONFIG_USERCONFIG": os.devnull,
            "NPM_CONFIG_REGISTRY": "https://allowed.test/npm/",
        } | variables
        settings = (f"{name}={value}" for name, value in variables.items())
        return cloche.but(prefix=(*self.prefix(cloche.cwd), *settings))

    def host_with_own_mounts(self, cloche):
        """For a thread that has `entered`. Unlike `host`, it sees what the test has mounted."""
        script = f'mount --bind {self.folder}/resolv.conf /etc/resolv.conf; exec "$@"'
        return cloche.but(prefix=in_own_mounts(script), env={"CLOCHE_EXTRA_CA": self.ca})

    def seen(self, kind):
        """What a server was asked: dns, tls, http, credentials, upload, tcp or proxy."""
        lines = map(json.loads, (self.folder / "seen").read_text().splitlines())
        return [text for server, text in lines if server == kind]

    def publish_repository(self, path):
        """A git repository with one file, which a client fetches without the smart protocol."""
        script = (
            "git init -q source; cd source; echo cloned > file; git add file;"
            "git -c user.name=test -c user.email=test@allowed.test commit -qm first;"
            'git clone -q --bare . "$0"; git -C "$0" update-server-info'
        )
        subprocess.run(["bash", "-ec", script, self.site / path], cwd=self.folder, check=True)

    def forget(self):
        (self.folder / "seen").write_text("")
