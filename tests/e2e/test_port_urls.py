"""A session's ports, through the server's own address."""

import hashlib
import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import websockets
from websockets.sync.client import connect

from harness import HANG_TIMEOUT, eventually
from service import KEY, Server, curl, finish

pytestmark = pytest.mark.on("quick")
OTHER_KEY, SHORT_KEY = "the-secret-of-another", "short"
# Port 8000 describes each request, and sends back each message of a WebSocket.
DEV_SERVER = """
import json, threading
from websockets.sync.server import serve
def describe(line, request):
    if "Upgrade" not in request.headers:
        return line.respond(200, json.dumps({"path": request.path, **request.headers}))
def echo(line):
    for message in line: line.send(message)
server = serve(echo, "127.0.0.1", 8000, process_request=describe, max_size=None)
threading.Thread(target=server.serve_forever, daemon=True).start()"""


def open_dev_server(client, **options):
    session = client.session(timeout=200, **options)
    session.upload(Path(websockets.__file__).parent, "./")
    assert session.exec(DEV_SERVER).ok
    return session


def visit(server, url, key="", **headers):
    parts = urlsplit(url)
    target = url.partition(parts.netloc)[2]
    return finish(server.send("GET", target, key=key, Host=parts.netloc, **headers))


def talk_to(server, url, **options):
    options |= {"sock": server.connect(), "max_size": None, "open_timeout": HANG_TIMEOUT}
    return connect(url.replace("http", "ws", 1), **options)


@pytest.fixture(scope="module")
def server(warm, backend_name):
    config = f'[keys.other]\nsecret = "{OTHER_KEY}"'
    config += f'\n[keys.short]\nsha256 = "{hashlib.sha256(SHORT_KEY.encode()).hexdigest()}"'
    with Server(warm.but(backend=backend_name), config=config, allow_ports=True) as running:
        yield running


@pytest.fixture(scope="module")
def dev(server):
    with server.client() as client, open_dev_server(client) as session:
        yield session


@pytest.mark.on("gvisor", "qemu", "container")
def test_a_signed_url_serves_pages_and_websockets(server, dev, folder):
    url = dev.port_url(8000)
    origin = f"http://8000-{dev.id}.localhost:{server.port}"
    assert url.startswith(f"{origin}/?")
    jar = "-b", folder / "jar", "-c", folder / "jar"
    assert json.loads(curl(*jar, f"{url}&a=1").stdout)["path"] == "/?a=1"
    later = curl(*jar, "-b", "own=1", f"{origin}/v1/status").stdout
    assert (json.loads(later)["path"], json.loads(later)["cookie"]) == ("/v1/status", "own=1")
    assert "cloche_token" not in later
    with talk_to(server, url) as line:
        for message in "hello", os.urandom(3 << 20):
            line.send(message)
            assert line.recv(HANG_TIMEOUT) == message


def test_the_owners_key_opens_it_and_does_not_reach_the_sandbox(server, dev):
    url = f"http://8000-{dev.id}.localhost/"
    page = visit(server, url, KEY)
    assert (page.status, KEY.encode() in page.body) == (200, False)
    assert [visit(server, url, key).status for key in ("", OTHER_KEY)] == [401, 404]
    own_login = visit(server, dev.port_url(8000), Authorization="Bearer of-the-app")
    assert own_login.json["authorization"] == "Bearer of-the-app"


def test_a_token_is_tried_before_the_key_beside_it(server, dev):
    page, _, cookie = dev.port_url(8000).partition("?")
    reply = visit(server, page, OTHER_KEY, Cookie=cookie)
    assert (reply.status, OTHER_KEY.encode() in reply.body) == (200, False)
    assert visit(server, page, KEY, Cookie="cloche_token=stale").status == 200


def test_a_sandbox_cannot_tell_whether_a_short_text_is_anothers_key(server, dev):
    def seen(key):
        page = visit(server, dev.port_url(8000), key, X_Api_Key=key).json
        return page.get("authorization"), page.get("x-api-key")

    assert seen(SHORT_KEY) == (f"Bearer {SHORT_KEY}", SHORT_KEY)
    assert [seen(KEY), seen(OTHER_KEY)] == [(None, None)] * 2


def test_a_browser_is_sent_on_without_the_token(server, dev):
    url = dev.port_url(8000)
    page, _, cookie = url.partition("?")
    moved = visit(server, url + "&a=1", Sec_Fetch_Dest="document")
    assert (moved.status, moved.headers["Location"]) == (303, page + "?a=1")
    assert moved.headers["Set-Cookie"].startswith(cookie + ";")
    assert visit(server, page, Cookie=cookie, Referer=url).json["referer"] == page


def test_keys_that_are_tried_beside_a_bad_token_count_as_guesses(warm):
    url = f"http://8000-{'0' * 32}.localhost/"
    with Server(warm) as server:
        tries = [visit(server, url, f"guess-{n}", Cookie="cloche_token=x") for n in range(21)]
    assert [each.status for each in tries] == [401] * 20 + [429]


def test_a_token_fits_one_port_of_one_session(server, dev, remote):
    url = dev.port_url(8000)
    expiry = urlsplit(url).query.partition("=")[2].partition(".")[0]
    with remote.session(language="shell") as neighbour:
        changes = ("//8000-", "//8001-"), (dev.id, neighbour.id), (expiry, str(int(expiry) + 1))
        assert [visit(server, url.replace(*change)).status for change in changes] == [401] * 3
    api = visit(server, f"http://localhost/v1/sessions?{urlsplit(url).query}")
    assert api.status in (400, 401)


def test_another_sites_page_cannot_use_the_cookie(server, dev):
    page, _, cookie = dev.port_url(8000).partition("?")
    origins = page.rstrip("/"), page.rstrip("/").replace(dev.id, "0" * 32), "http://a.test", "null"
    statuses = [visit(server, page, Cookie=cookie, Origin=origin).status for origin in origins]
    assert statuses == [200, 403, 403, 403]
    embedded = {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Mode": "no-cors"}
    assert visit(server, page, Cookie=cookie, **embedded).status == 403


def test_a_url_expires_and_takes_its_connections_with_it(server, dev):
    url = dev.port_url(8000, expires_in=4)
    with talk_to(server, url) as line, pytest.raises(websockets.ConnectionClosed):
        line.recv(HANG_TIMEOUT)
    eventually(lambda: visit(server, url).status == 401, pause=0.1)


def test_a_port_that_nothing_listens_on_says_so(server, dev):
    reply = visit(server, dev.port_url(9))
    assert (reply.status, reply.body) == (502, b"Nothing answers HTTP on port 9 of the session.\n")


@pytest.mark.on("gvisor")
def test_a_url_under_the_operators_domain_wakes_a_saved_session(cloche):
    settings = {"allow_ports": True, "port_url": "https://*.preview.test"}
    with Server(cloche, **settings) as server, server.client() as client:
        session = open_dev_server(client, detached=True)
        remote = server.reached_by(cloche)
        url = remote("url", session.id, "8000").stdout.decode().strip()
    assert url.startswith(f"https://8000-{session.id}.preview.test/?")
    with Server(cloche, **settings) as server:
        page = visit(server, url)
        assert (page.json["x-forwarded-proto"], "Secure" in page.headers["Set-Cookie"]) == (
            "https",
            True,
        )
    with Server(cloche, **settings | {"allow_ports": False}) as server:
        assert visit(server, url).status == 401
