"""A network namespace with no route out, in which island_servers.py plays the whole internet."""

import json
import os
import subprocess
import sys
from pathlib import Path

PROXIES = [f"{kind}_proxy" for kind in ("http", "https", "all", "no")]


class Island:
    def __init__(self, folder, certificates):
        folder.chmod(0o755)
        self.folder, self.site = folder, folder / "site"
        self.site.mkdir()
        self.ca = certificates / "ca.pem"
        script = Path(__file__).with_name("island_servers.py")
        self._process = subprocess.Popen(
            ["unshare", "--net", "--mount", sys.executable, script, certificates],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdout.readline() == b"ready\n"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def prefix(self, cwd):
        """It also drops this machine's proxies, registries and credentials."""
        kinds = ("pip_", "npm_config_", "uv_", "aws_", *PROXIES)
        unset = [f"-u{name}" for name in os.environ if name.lower().startswith(kinds)]
        return "nsenter", f"-t{self._process.pid}", "--net", "--mount", "env", f"-C{cwd}", *unset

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

    def seen(self, kind):
        """What a server was asked: dns, tls, http, tcp or proxy."""
        lines = map(json.loads, (self.folder / "seen").read_text().splitlines())
        return [text for server, text in lines if server == kind]

    def forget(self):
        (self.folder / "seen").write_text("")
