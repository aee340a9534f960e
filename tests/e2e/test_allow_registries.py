"""pip, uv, npm and apt in a sandbox, through the host's registries."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import cloche as sdk
from harness import assert_refused
from registries import Registries, make_repository
from service import Server


@pytest.fixture(scope="module", autouse=True)
def site(internet):
    registries = Registries(internet.site)
    registries.wheel("helper", "2.0")
    registries.source("built")
    registries.module("tiny", "module.exports = 42")
    make_repository(internet.site / "private/apt")
    (internet.site / "page").write_text("a page")


def sh(client, script, **options):
    options = {"language": "shell", "timeout": 280, "allow_registries": True} | options
    return client.exec(script, **options)


@pytest.mark.on("gvisor", "container", pytest.param("qemu", marks=pytest.mark.slow))
def test_pip_uv_and_npm_install_from_private_mirrors_without_their_logins(internet, online_client):
    script = """set -e
    pip install -q built && python3 -c 'import built; print(built.built[1])'
    uv venv -q && uv pip install -q helper && .venv/bin/run-helper
    npm install --silent tiny && node -p 'require("tiny")'
    ! (env; pip config list; npm config list; cat /run/cloche/package_settings/*) | grep hunter2"""
    result = sh(online_client, script)
    assert (result.ok, result.stdout, result.denied) == (True, "2.0\nran 2.0\n42\n", []), result
    assert "allowed.test/private/simple/built/built-1.0.tar.gz" in internet.seen("http")


@pytest.mark.on("quick", "qemu")
def test_a_registry_can_only_be_read_and_nothing_else_is_opened(internet, online_client):
    script = """ask() { curl -s -o /dev/null -w '%{http_code} ' "$@"; }
    at=https://allowed.test
    ask $at/private/simple/helper/
    ask -T /etc/hostname $at/private/simple/helper/; ask -d x $at/npm/tiny
    ask -X DELETE $at/npm/tiny; ask -X GET -d x $at/npm/tiny
    ask $at/page; ask --path-as-is $at/private/../page; ask $at/private/%2e%2e/page
    ask http://allowed.test/private/simple/; ask https://denied.test; echo
    curl -s $at/private/echo"""
    result = sh(online_client, script)
    assert result.stdout == f"200 {'403 ' * 7}000 000 \n<Basic {'*' * 20}>"
    assert internet.seen("http") == [
        f"allowed.test/private/{it}" for it in ("simple/helper/", "echo")
    ]
    assert internet.seen("upload") == []
    assert "a registry can only be read" in [denial.reason for denial in result.denied]


@pytest.mark.on("quick")
def test_a_login_that_the_hosts_proxy_sends_back_is_masked(internet, cloche):
    requests = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["Accept-Encoding"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.headers["Proxy-Authorization"].encode())

    index = "http://allowed.test/simple/"
    with internet.entered(), HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        url = f"http://reader:hunter2@127.0.0.1:{proxy.server_port}"
        host = internet.host(cloche, PIP_INDEX_URL=index, HTTPS_PROXY=url)
        assert host.sh(f"curl -sS --compressed {index}", "--registries") == f"Basic {'*' * 20}"
    assert requests == [(index, "identity")]


@pytest.mark.on("gvisor")
def test_apt_reads_the_hosts_sources_with_the_hosts_login(internet, networked):
    source = "deb [trusted=yes] https://allowed.test/private/apt/repository ./"
    own = internet.folder / "apt"
    (own / "empty").mkdir(parents=True)
    (own / "sources.list").write_text(source)
    (own / "auth.conf").write_text("machine allowed.test login reader password hunter2\n")
    (own / "apt.conf").write_text(f'Dir::Etc "{own}";')
    script = f"""set -e; rm -rf /etc/apt/sources.list.d; echo '{source}' > /etc/apt/sources.list
    (apt-get update; apt-get install -y hello-test) > log 2>&1 || cat log; hello-test"""
    host = internet.host(
        networked, APT_CONFIG=own / "apt.conf", PIP_INDEX_URL="https://denied.test"
    )
    assert host.sh(script, "--root", "--registries") == "hello\n"


@pytest.mark.on("gvisor")
def test_a_mirror_on_the_hosts_loopback_works_and_opens_no_other_port(internet, networked):
    host = internet.host(networked, PIP_INDEX_URL="http://reader:hunter2@127.0.0.1/private/simple")
    script = "pip install -q helper && run-helper; curl -s host.cloche.internal:7"
    result = host.result(script, "--registries", language="shell")
    assert (result["stdout"], internet.seen("tcp")) == ("ran 2.0\n", [])


@pytest.mark.on("gvisor")
@pytest.mark.parametrize("command", ["uv pip install --target x helper", "apt-get update"])
def test_without_it_an_install_fails_and_the_result_names_the_option(online_client, command):
    result = sh(online_client, command, allow_registries=None, root=True)
    assert "allow_registries" in result.warnings[0], result


@pytest.mark.on("quick")
def test_it_needs_the_operators_consent(cloche):
    request = {"code": "1", "allow_registries": True}
    with Server(cloche) as server:
        server.post(request).assert_refused(400, "invalid_request", "lends the operator's logins")
    for setting in "ALLOW_UNLISTED", "ALLOW_NETWORK":
        run = cloche.but(env={f"CLOCHE_{setting}": "false"})("run", "1", "--registries")
        assert_refused(run, "forbidden")


@pytest.mark.on("gvisor")
def test_a_real_projects_tests_pass_after_the_sandbox_is_sealed(environment, folder):
    """It uses this machine's own registries."""
    download = "download", "-q", "--no-deps", "--no-binary", "itsdangerous", "itsdangerous==2.2.0"
    subprocess.check_call([sys.executable, "-m", "pip", *download])
    install = "tar xzf *.tar.gz; cd its*/; python3 -m venv .v; . .v/bin/activate; pip install -qe ."
    options = {"language": "shell", "timeout": 280, "allow_registries": True}
    with sdk.Client(pool=0) as client, client.session(**options) as session:
        session.upload(folder / "itsdangerous-2.2.0.tar.gz", "./")
        installed = session.exec(f"{install} pytest==8.3.5 freezegun==1.5.1")
        assert installed.ok, installed.to_text()
        session.set_network()
        tested = session.exec("pytest -q")
        assert (tested.ok, "297 passed" in tested.stdout) == (True, True), tested.to_text()
        sealed = session.exec("pip install six")
        assert (sealed.ok, "allow_registries" in sealed.warnings[0]) == (False, True)
