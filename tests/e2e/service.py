"""A real `cloche serve`, and a plain client that holds each reply against the OpenAPI document."""

import http.client
import json
import re
import signal
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema
from prometheus_client.parser import text_string_to_metric_families

import cloche as sdk
from harness import HANG_TIMEOUT, eventually, is_alive, vmms_of

KEY = "a-secret-for-the-tests"
OPENAPI = {}  # Fetched from the first server that gets a request.
LINES = "application/x-ndjson"


@cache
def validator(reference):
    return jsonschema.Draft202012Validator({"$ref": reference, **OPENAPI})


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        return [json.loads(line) for line in self.body.splitlines()]

    def assert_refused(self, status, code, *words):
        error = self.json["error"]
        assert (self.status, error["code"]) == (status, code), error
        assert [word for word in words if word not in error["message"]] == [], error

    def check_against(self, document, method, path):
        path = re.sub(r"(?<=/checkpoints/)[^/]+", "{checkpoint}", path)
        path = re.sub(r"/\d+\b", "/{number}", re.sub(r"(/sessions|/work)/[^/]+", r"\1/{id}", path))
        operation = document["paths"].get(path, {}).get(method.lower())
        if not operation:  # Then only a refusal is right, or the head of what GET would give.
            if method == "HEAD":
                assert ("get" in document["paths"][path], self.body) == (True, b"")
            else:
                assert self.status in (403, 404, 405), f"{method} {path} is not in the document"
                validator("#/components/schemas/Error").validate(self.json)
            return
        place = f"#/paths/{path.replace('/', '~1')}/{method.lower()}/responses/{self.status}"
        place = operation["responses"][str(self.status)].get("$ref", place)
        kind = self.headers.get_content_type()
        values = {"application/json": lambda: [self.json], LINES: lambda: self.events}
        for value in values.get(kind, lambda: [self.body.decode("latin-1")])():
            validator(f"{place}/content/{kind.replace('/', '~1')}/schema").validate(value)


class Server:
    def __init__(self, cloche, *args, config="", key=KEY, listen="127.0.0.1:0", **settings):
        self.folder = Path(tempfile.mkdtemp(dir=cloche.cwd))
        self.folder.chmod(0o755)
        (self.folder / "cloche.toml").write_text(config)
        self.key, self.was_killed = key, False
        usual = {"pool": 0, "pool_extra": 0, "api_key": key, "config": self.folder / "cloche.toml"}
        settings = usual | settings
        env = {f"CLOCHE_{name.upper()}": value for name, value in settings.items()}
        with open(self.folder / "audit", "w") as out, open(self.folder / "log", "w") as err:
            self.process = cloche.but(env=cloche.env | env).start(
                "serve", "--listen", listen, *args, stdout=out, stderr=err
            )
        self.pid = self.process.pid
        eventually(lambda: "listening on" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.url = re.search(r"listening on (.*)", self.log)[1]
        self.port = urlsplit(self.url).port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.was_killed:
            return
        vmms = vmms_of(self.pid)
        self.process.terminate()
        self.process.send_signal(2)
        try:
            assert self.process.wait(HANG_TIMEOUT) == 0, self.log
        finally:
            self.process.kill()
        assert not any(map(is_alive, vmms))

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def audit(self, count, version=1):
        """The lines with outcomes, or with version 2 those of events."""

        def lines():
            every = map(json.loads, (self.folder / "audit").read_text().split("\n")[:-1])
            found = [line for line in every if line["version"] == version]
            return len(found) >= count and found

        return eventually(lines)

    def reload(self, config):
        """Returns what the server says of the new settings."""
        before = self.log.count("the keys, quotas")
        (self.folder / "cloche.toml").write_text(config)
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.log.count("the keys, quotas") > before)
        return self.log.splitlines()[-1]

    def kill(self):
        vmms = vmms_of(self.pid)
        self.was_killed = True
        self.process.kill()
        self.process.wait()
        eventually(lambda: not any(map(is_alive, vmms)))

    def client(self, key=KEY):
        return sdk.Client(self.url, api_key=key)

    def reached_by(self, cloche):
        """That command, as a client of this server."""
        return cloche.but(env={"CLOCHE_URL": self.url, "CLOCHE_API_KEY": KEY})

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=HANG_TIMEOUT)

    def send(self, method, target, body=None, key=None, **headers):
        """Returns the connection, with the reply still to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=HANG_TIMEOUT)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if key := self.key if key is None else key:
            headers.setdefault("Authorization", f"Bearer {key}")
        if isinstance(body, dict):
            body = json.dumps(body)
            headers.setdefault("Content-Type", "application/json")
        connection.request(method, target, body, headers)
        return connection

    @property
    def openapi(self):
        if not OPENAPI:
            OPENAPI.update(finish(self.send("GET", "/openapi.json")).json)
        return OPENAPI

    def ask(self, method, target, body=None, **options):
        document = self.openapi
        reply = finish(self.send(method, target, body, **options))
        reply.check_against(document, method, urlsplit(target).path)
        return reply

    def post(self, body, **options):
        return self.ask("POST", "/execute", body, **options)

    def run(self, code, **fields):
        reply = self.post({"code": code, "timeout": 200} | fields)
        assert reply.status == 200, reply
        return reply.json

    def occupy(self, key=None, **fields):
        """Starts a run that lasts until its connection is closed, and waits until it is counted."""
        before = self.load()
        request = {"code": "while :; do :; done", "language": "shell", "timeout": 999} | fields
        connection = self.send("POST", "/execute", request, key)
        eventually(lambda: self.load() > before)
        return connection

    def status(self):
        return self.ask("GET", "/v1/status").json

    def load(self):
        return (status := self.status())["running"] + status["queued"]

    def wait_for_pool(self):
        def is_full():
            status = self.status()
            return status["status"] == "ready" and all(
                p["ready"] == p["size"] for p in status["pools"]
            )

        eventually(is_full, pause=0.05)

    def metrics(self):
        families = text_string_to_metric_families(self.ask("GET", "/metrics").body.decode())
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    def raw(self, data):
        with self.connect() as connection:
            connection.sendall(data)
            return reply_on(connection)


def finish(connection):
    try:
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


def reply_on(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return Reply(response.status, response.headers, response.read())


def curl(*args, prefix=(), **options):
    command = [
        *prefix,
        "curl",
        "-q",
        "-sS",
        "--noproxy",
        "*",
        "--max-time",
        str(HANG_TIMEOUT),
        *args,
    ]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
