import json
import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import prepared_cache
from certificates import make_certificates
from fake_internet import FakeInternet
from harness import BUILD, IS_SANITIZED, ROOT, Cloche, share_image
from service import Server


@pytest.fixture(scope="session")
def temp_root():
    """A folder that an ordinary user can reach too, and which is likely to be on a real disk."""
    with tempfile.TemporaryDirectory(prefix="cloche-tests-", dir="/var/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="session", autouse=IS_SANITIZED)
def sanitizer_reports(temp_root):
    """Reports go to files, as nobody reads some processes' stderr. Any report fails the run."""
    folder = temp_root / "reports"
    folder.mkdir()
    folder.chmod(0o777)
    for name in ("ASAN", "UBSAN", "TSAN"):
        os.environ[f"{name}_OPTIONS"] = f"log_path={folder}/report"
    yield
    reports = [path.read_text(errors="replace") for path in folder.iterdir()]
    assert not reports, "\n".join(reports)


@pytest.fixture(scope="session")
def prepared(temp_root):
    """The image and the usual snapshots. No test runs anything on this cache."""
    cloche = Cloche(temp_root / "prepared", temp_root)
    with prepared_cache.kept_cache(temp_root) as kept:
        prepared_cache.link_entries(kept, cloche)
    return cloche


@pytest.fixture(scope="module")
def warm(prepared, temp_root):
    """A cache for one file's tests, so that they do not depend on which files ran before."""
    with tempfile.TemporaryDirectory(prefix="cache-", dir=temp_root) as name:
        os.chmod(name, 0o755)
        cloche = prepared.but(cache=Path(name))
        prepared_cache.link_entries(prepared, cloche)
        yield cloche


@pytest.fixture
def folder(temp_root):
    with tempfile.TemporaryDirectory(prefix="déjà vu, ", dir=temp_root) as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture
def cloche(warm, folder, backend_name):
    return warm.but(cwd=folder, backend=backend_name)


@pytest.fixture
def fresh(prepared, folder, backend_name):
    """A cache of the test's own, with the image but no snapshot."""
    share_image(prepared, folder / "cache")
    return Cloche(folder / "cache", folder, backend=backend_name)


@pytest.fixture
def fresh_with_snapshot(fresh, prepared):
    """As `fresh`, with the shell's default snapshot. A VM snapshot is copied, to save a boot."""
    fresh("cache", "list")  # This creates the cache's other folders.
    for entry in json.loads(prepared("cache", "list", "--json").stdout):
        is_a_vms = Path(entry["path"], "scratch").exists()
        is_default = re.match(
            r"shell, 512 MB, 1 CPU, 1024 MB disk(?!.*(root|stack|with))", entry["description"]
        )
        if fresh.backend == "qemu" and is_a_vms and is_default:
            subprocess.check_call(["cp", "-a", entry["path"], fresh.cache / "v1/snapshot"])
    prepared_cache.prefetch(fresh, "-q", "-l", "shell")
    return fresh


@pytest.fixture
def ordinary(fresh):
    """As `fresh`, for a user who is not root."""
    if os.geteuid() != 0:
        return fresh
    nobody = pwd.getpwnam("nobody")
    for program in ("cloche", "cloche-jail", "without", "unit-tests"):
        shutil.copy(BUILD / program, fresh.cwd)
    owner = f"{nobody.pw_uid}:{nobody.pw_gid}"
    subprocess.check_call(["find", fresh.cwd, "-type", "d", "-exec", "chown", owner, "{}", "+"])
    prefix = ("setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups")
    env = {"HOME": fresh.cwd, "PATH": "/usr/bin:/bin"}
    return fresh.but(binary=fresh.cwd / "cloche", prefix=prefix, env=env)


@pytest.fixture(scope="module")
def server(warm, backend_name):
    """For tests that leave it as they found it."""
    with Server(
        warm.but(backend=backend_name), max_request_mb=4, max_response_mb=4, client_timeout=2
    ) as running:
        running.wait_for_pool()
        yield running


@pytest.fixture
def remote(server):
    with server.client() as client:
        yield client


@pytest.fixture
def remote_cli(cloche, server):
    return server.reached_by(cloche)


@pytest.fixture
def session(remote):
    with remote.session(timeout=200) as opened:
        yield opened


@pytest.fixture(scope="session")
def certificates(temp_root):
    (temp_root / "certificates").mkdir()
    make_certificates(temp_root / "certificates")
    return temp_root / "certificates"


@pytest.fixture
def tls_server(cloche, certificates):
    files = ("cert", "server.pem"), ("key", "server.key"), ("client-ca", "ca.pem")
    flags = [f"--tls-{flag}={certificates / name}" for flag, name in files]
    config = '[keys.team]\ncertificate = "alice"\nmax_memory_mb = 512'
    with Server(cloche, *flags, config=config) as running:
        yield running


@pytest.fixture
def environment(cloche, monkeypatch):
    """This process's variables become those in which the SDK finds the test's cache and binary."""
    for name in [name for name in os.environ if name.startswith("CLOCHE_")]:
        monkeypatch.delenv(name)
    more = {"CLOCHE_BINARY": str(cloche.binary), "PYTHONPATH": str(ROOT / "python")}
    for name, value in (cloche.environment() | more).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(cloche.cwd)
    return monkeypatch


@pytest.fixture(scope="module")
def internet(temp_root, certificates):
    if os.geteuid() != 0 or subprocess.call(["unshare", "--net", "--mount", "true"]) != 0:
        pytest.skip("this test makes a network namespace, which takes a root that may do so")
    with FakeInternet(Path(tempfile.mkdtemp(dir=temp_root)), certificates) as running:
        yield running


@pytest.fixture
def networked(internet, cloche):
    """Cloche inside the fake internet's network namespace, with the servers' log cleared."""
    internet.forget()
    return internet.host(cloche)


@pytest.fixture(scope="module")
def online(internet, warm, backend_name):
    """A server inside the fake internet, for tests that leave it as they found it."""
    host = internet.host(
        warm.but(backend=backend_name), CLOCHE_REGISTRY_URLS="https://allowed.test/files/"
    )
    with Server(host, listen=f"unix:{internet.folder}/{backend_name}.socket") as running:
        yield running


@pytest.fixture
def online_client(internet, online):
    internet.forget()
    with online.client() as client:
        yield client
