"""Nobody gets in unasked, and nobody passes the operator's ceilings."""

import hashlib
import json
import os
import shutil
import socket

import pytest

from harness import assert_refused, eventually
from service import KEY, Server, curl

pytestmark = pytest.mark.on("quick")
NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


def test_a_key_is_needed(server):
    for key, words in (("", "needs an API key"), ("wrong", "not known"), (KEY[:-1], "not known")):
        reply = server.post({"code": "1"}, key=key)
        reply.assert_refused(401, "unauthenticated", words)
        assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert server.ask("GET", "/v1/status", Authorization=f"Basic {KEY}").status == 401
    assert server.ask("GET", "/v1/status", Authorization=f"bearer  {KEY}").status == 200


def test_a_key_is_made_at_the_first_start_and_kept(cloche):
    file = cloche.cwd / "state/cloche/api-key"
    keys = []
    for _ in range(2):
        with Server(cloche, key="") as server:
            keys.append(file.read_text().strip())
            assert server.ask("GET", "/v1/status").status == 401
            assert server.ask("GET", "/v1/status", key=keys[0]).json["key"] == "default"
            assert str(file) in server.log
            assert keys[0] not in server.log
    assert (file.stat().st_mode & 0o777, len(keys[0]) > 32) == (0o600, True)
    with Server(cloche) as server:
        assert server.ask("GET", "/v1/status", key=keys[0]).status == 401


def test_ceilings_hold_for_all_and_for_each_key(cloche):
    digest = hashlib.sha256(b"small").hexdigest()
    config = f'max_timeout = 20\n[keys.small]\nsha256 = "{digest}"\nmax_memory_mb = 100'
    with Server(cloche, config=config) as server:
        server.post({"code": "", "timeout": 21}).assert_refused(400, "invalid_request", "21", "20")
        greedy = server.post({"code": "", "memory_mb": 101}, key="small")
        greedy.assert_refused(400, "invalid_request", "101", "max_memory_mb")
        result = server.post({"code": "b'x' * (150 << 20)"}, key="small").json
        assert result["reason"] == "out of memory: the limit is 100 MB (memory_mb)"


def test_callers_choose_only_among_the_operators_images(cloche, server):
    recipe = cloche.cwd / "tiny.toml"
    recipe.write_text('setup = ["touch /made-by-the-recipe"]')
    server.post({"code": "", "image": str(recipe)}).assert_refused(400, "invalid_request")
    with Server(cloche, config='images = ["../tiny.toml"]', offline=1) as offering:
        offering.post({"code": "", "image": "tiny"}).assert_refused(
            503, "asset_not_found", "'tiny'"
        )
        offering.post({"code": "", "image": "x"}).assert_refused(
            400, "invalid_request", "default or tiny"
        )


def test_mutual_tls(tls_server, certificates):
    def call(*args, ca="ca.pem"):
        return curl(f"{tls_server.url}/v1/status", "--cacert", ca, *args, cwd=certificates)

    def as_(name):
        return "--cert", f"{name}.pem", "--key", f"{name}.key"

    alice = json.loads(call(*as_("alice")).stdout)
    assert (alice["key"], alice["ceilings"]["memory_mb"]) == ("team", 512)
    assert json.loads(call(*as_("bob")).stdout)["key"] == "cert:bob"
    assert json.loads(call("-H", f"Authorization: Bearer {KEY}").stdout)["key"] == "default"
    assert "unauthenticated" in call().stdout
    assert "forbidden" in call(*as_("alice"), "-H", "Origin: https://page.example").stdout
    for refused in (call(*as_("stranger")), call(*as_("alice"), ca="other-ca.pem")):
        assert (refused.returncode != 0, refused.stdout) == (True, "")
    assert curl(f"http://127.0.0.1:{tls_server.port}/healthz").stdout == ""


def test_sighup_takes_up_a_new_certificate_unless_it_is_broken(cloche, certificates):
    pem = cloche.cwd / "both.pem"

    def install(name):
        pem.write_text("".join((certificates / f"{name}.{x}").read_text() for x in ("pem", "key")))

    install("stranger")
    with Server(cloche, "--tls-cert", pem) as server:
        check = f"{server.url}/healthz", "--cacert", certificates / "ca.pem"
        assert curl(*check).returncode != 0
        install("server")
        server.process.send_signal(1)
        eventually(lambda: "reloaded the audit log" in server.log)
        pem.write_text("nonsense")
        server.process.send_signal(1)
        eventually(lambda: "could not reload" in server.log)
        assert "ok" in curl(*check).stdout


def test_a_unix_socket_replaces_a_stale_one_and_is_removed(cloche):
    path = cloche.cwd / "s"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with Server(cloche, key="", listen=f"unix:{path}"):
        assert path.stat().st_mode & 0o777 == 0o600
        assert_refused(cloche("serve", "--listen", path), "in use", status=125)
        run = curl("--unix-socket", path, "http://localhost/execute", "-d", '{"code": "print(1)"}')
        assert json.loads(run.stdout)["stdout"] == "1\n"
    assert not path.exists()
    assert not (cloche.cwd / "state").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can play another user")
def test_a_unix_socket_checks_the_peers_uid(cloche):
    path = cloche.cwd / "s"

    def call(*args):
        run = curl("--unix-socket", path, "http://localhost/v1/status", *args, prefix=NOBODY)
        return json.loads(run.stdout)

    with Server(cloche, listen=f"unix:{path}"):
        assert "uid 65534" in call()["error"]["message"]
        assert call("-H", f"Authorization: Bearer {KEY}")["key"] == "default"
    with Server(cloche, listen=f"unix:{path}", config="[keys.web]\nuid = 65534"):
        assert call()["key"] == "web"


def test_without_authentication_a_web_page_is_still_shut_out(cloche):
    with Server(cloche, "--no-auth", key="", allowed_hosts="sandbox.internal") as server:
        request = {"code": "print(1)"}
        assert server.post(request, Host="Sandbox.internal:80").json["stdout"] == "1\n"
        for headers in (
            {"Origin": "https://page.example"},
            {"Origin": "null", "Authorization": "Bearer anything"},
            {"Sec_Fetch_Site": "cross-site"},
            {"Host": "rebound.example:8092"},
            {"Host": "127.0.0.1.rebound.example"},
            {"Content_Type": "text/plain"},
        ):
            server.post(request, **headers).assert_refused(403, "forbidden")
        assert server.ask("GET", "/metrics", Host="rebound.example").status == 403
        preflight = server.ask("OPTIONS", "/execute", Origin="https://page.example")
        assert (preflight.status, preflight.headers["Access-Control-Allow-Origin"]) == (403, None)
        assert len(server.audit(1)) == 1


@pytest.mark.parametrize(
    ("args", "config", "words"),
    [
        (["--no-auth", "--listen", "0.0.0.0:0"], "", ["no_auth", "loopback"]),
        (["--no-auth", "--listen", "unix:s"], "", ["no_auth", "loopback"]),
        (["--listen", "8092"], "", ["'8092'", "127.0.0.1:8092"]),
        (["--listen", "https://127.0.0.1:0"], "", ["tls_cert"]),
        (["--tls-client-ca", "ca.pem"], "", ["tls_cert"]),
        (["--tls-cert", "absent.pem"], "", ["absent.pem", "No such file"]),
        (["--tls-cert", "server.pem", "--tls-key", "bob.key"], "", ["bob.key", "matches"]),
        (["--pool", "many"], "", ["--pool", "many"]),
        ([], "[keys.a]\nmax_running = 1", ["'a'", "secret"]),
        ([], '[keys.a]\nsecret = "x"\nmax_runing = 1', ["max_runing", "max_running"]),
        ([], '[keys.a]\nsecret = "x"\nmax_cpus = 17', ["max_cpus", "17", "16"]),
        ([], '[keys.a]\nsecret = "x"\n[keys.b]\nsecret = "x"', ["'a'", "'b'", "same secret"]),
        ([], '[keys.a]\nsecret = "x y"', ["'a'", "spaces"]),
        ([], '[keys.a]\ncertificate = "x"', ["tls_client_ca"]),
        ([], '[keys]\na = "secret"', ["[keys.NAME]"]),
        ([], 'pool_languages = ["cobol"]', ["pool_languages", "cobol"]),
        ([], 'audit_log = "/absent/audit"', ["/absent/audit", "audit_log"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_unsafe_or_mistaken_settings_are_refused(cloche, certificates, args, config, words):
    shutil.copytree(certificates, cloche.cwd, dirs_exist_ok=True)
    (cloche.cwd / "cloche.toml").write_text(f'listen = "127.0.0.1:0"\n{config}')
    assert_refused(cloche.but(env={"CLOCHE_CONFIG": "cloche.toml"})("serve", "-q", *args), *words)


@pytest.mark.on("qemu")
def test_the_operator_can_require_a_layer(cloche):
    strict = cloche.but(env={"CLOCHE_REQUIRE": "vm,kvm", "CLOCHE_KVM": "false"})
    assert_refused(strict("serve", "--listen", "127.0.0.1:0"), "kvm is required", status=125)
    assert_refused(strict("run", "1"), "kvm is required", status=125)
