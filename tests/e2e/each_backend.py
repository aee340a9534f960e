"""Chooses each test's backend.

A test that takes a `deployment` gets each in turn, but for those that its mark `without` names:
on this host, or with --kvm in the rig. Any other gets those that its mark `on` names, or else the
default.
"""

import os
import shutil
import signal

import pytest

pytest.register_assert_rewrite("harness", "fake_internet", "rig", "service", "soak_workload")

from deployments import missing_layers, on_this_host  # noqa: E402
from rig import Rig  # noqa: E402

WITHOUT_KVM = [(None, backend) for backend in ("qemu", "gvisor", "container")]
WITH_KVM = [(user, backend) for user in ("root", "user") for backend in ("qemu", "firecracker")]
# These files run first, so that no worker is left with a slow file at the end.
SLOWEST_FILES = """
    saved_sessions e2b faults checkpoints packages limits conformance pool images network sharing
    http secrets ray root registry backends cells programs shared_cache clones cache docs imports
""".split()  # noqa: SIM905
# For the mark `on`. An emulated VM takes minutes over large libraries.
EVERY_BACKEND = (None, *(pytest.param(it, marks=pytest.mark.slow) for it in ("qemu", "container")))
NO_CGROUPS = "this host grants us no cgroups, without which that backend has no limits"


def pytest_addoption(parser):
    parser.addoption(
        "--kvm", action="store_true", help="run the tests that need KVM, and no others"
    )
    parser.addoption("--operations", type=int, default=0, help="for the soak; at least one of each")
    parser.addoption("--suites-on", metavar="BACKEND", help="for the frameworks' own suites")


def pytest_configure():
    # A script's background job starts with SIGINT ignored, which the tests' children would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    """CI has all that the tests need, so a skip there means that coverage was lost."""
    report = yield
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"in CI, no test may be skipped: {report.longrepr[2]}"
    return report


def pytest_generate_tests(metafunc):
    if (
        mark := metafunc.definition.get_closest_marker("on")
    ) and "backend_name" in metafunc.fixturenames:
        metafunc.parametrize("backend_name", mark.args, indirect=True, scope="module")
    if "open_deployment" in metafunc.fixturenames:
        places = WITH_KVM if metafunc.config.option.kvm else WITHOUT_KVM
        if mark := metafunc.definition.get_closest_marker("without"):
            places = [place for place in places if place[1] not in mark.args]
        names = ["-".join(filter(None, place)) for place in places]
        metafunc.parametrize("open_deployment", places, ids=names, indirect=True, scope="module")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if config.option.kvm:
            return item.get_closest_marker("rig") or item.get_closest_marker("core")
        return not item.get_closest_marker("rig")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    order = {f"test_{name}": place for place, name in enumerate(SLOWEST_FILES)}
    items[:] = sorted(filter(is_wanted, items), key=lambda it: order.get(it.path.stem, len(order)))


@pytest.fixture(scope="module")
def backend_name(request, prepared):
    """Each one that the test's mark `on` names, or None for the default.

    `quick` is for tests that any backend would do for: a container starts in a sixth of the time.
    """
    name = getattr(request, "param", None)
    if name in ("quick", "gvisor", "container") and "cgroup" in missing_layers(prepared):
        if name == "quick":
            return None
        pytest.skip(NO_CGROUPS)
    return "container" if name == "quick" else name


@pytest.fixture(scope="session")
def firecracker():
    return shutil.which(os.environ.get("CLOCHE_FIRECRACKER") or "firecracker")


@pytest.fixture(scope="session")
def rig(temp_root, prepared, certificates, firecracker):
    if os.uname().machine != "x86_64":
        pytest.skip("the rig is an x86-64 machine that runs this host's programs")
    with Rig(temp_root / "rig", prepared, certificates, firecracker) as running:
        yield running


@pytest.fixture(scope="module")
def open_deployment(request, warm, firecracker):
    """A function that starts a Deployment, and takes extra settings for its server."""
    user, backend = request.param
    if backend == "firecracker" and not firecracker:
        pytest.skip("there is no Firecracker on the PATH, or in CLOCHE_FIRECRACKER")
    missing = missing_layers(warm.but(backend="qemu"))
    if backend in ("gvisor", "container") and "cgroup" in missing:
        pytest.skip(NO_CGROUPS)
    needs_rig = "kvm" in missing or request.module.__name__ == "test_kvm"
    if user and needs_rig:
        rig = request.getfixturevalue("rig")
        return lambda **more: rig.deployment(user, backend, allowed_ranges="127.0.0.0/8", **more)
    if user and (user == "root") != (os.geteuid() == 0):
        pytest.skip("this host has KVM, so the tests run on it, as whoever started them")
    tools = {"firecracker": firecracker or ""}
    return lambda **more: on_this_host(warm, backend, **tools, **more)


@pytest.fixture(scope="module")
def deployment(open_deployment):
    with open_deployment() as opened:
        yield opened


@pytest.fixture
def pooled_deployment(open_deployment):
    with open_deployment(pool=1) as opened:
        yield opened
