"""A backend behind a real server, for the tests that are the same for all."""

import json
from contextlib import contextmanager
from dataclasses import dataclass

import cloche as sdk
from service import Server

# Each backend, and the layers that it must have on any host that runs these tests.
LAYERS = {
    "qemu": {"vm", "seccomp", "unprivileged"},
    "firecracker": {"vm", "kvm", "namespaces", "seccomp", "unprivileged"},
    "gvisor": {"gvisor", "namespaces", "seccomp", "cgroup", "unprivileged"},
    "container": {"namespaces", "seccomp", "cgroup", "unprivileged"},
}


@dataclass
class Deployment:
    client: sdk.Client
    backend: str
    layers: set
    slowness: int = 1  # Multiplies timeouts for a VM inside an emulated machine.

    @property
    def is_vm(self):
        return "vm" in self.layers

    @property
    def has_snapshots(self):
        return self.backend != "container"

    def exec(self, code, **options):
        return self.client.exec(code, **{"timeout": 200 * self.slowness} | options)

    def sh(self, code, **options):
        return self.exec(code, language="shell", **options)

    def session(self, **options):
        return self.client.session(timeout=200 * self.slowness, **options)


@contextmanager
def on_this_host(cloche, backend, **settings):
    with (
        Server(cloche, backend=backend, allow_ports=True, **settings) as server,
        server.client() as client,
    ):
        yield Deployment(client, backend, LAYERS[backend])


def missing_layers(cloche):
    return json.loads(cloche("doctor", "--json").stdout)["isolation"]["missing"]


def for_framework_suite(cloche, config):
    """Frameworks' suites start Python hundreds of times, which is quickest in a container."""
    usual = "qemu" if "cgroup" in missing_layers(cloche) else "container"
    return on_this_host(cloche, config.option.suites_on or usual)
