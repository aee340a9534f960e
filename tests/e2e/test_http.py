"""The routes, over real sockets. Each reply is also held against the OpenAPI document."""

import base64
import hashlib
import json
import re
import subprocess
import sys
import time

import openapi_spec_validator
import pytest

from harness import eventually, fits, vmms_of
from service import KEY, LINES, Server, curl, finish, reply_on

pytestmark = pytest.mark.on("quick")


def b64(data):
    return {"base64": base64.b64encode(data).decode()}


def test_curl_runs_code(server):
    run = curl(
        f"{server.url}/execute",
        "-H",
        f"Authorization: Bearer {KEY}",
        "-d",
        '{"code": "print(6 * 7)"}',
    )
    assert json.loads(run.stdout)["stdout"] == "42\n"


def test_every_field_arrives(server):
    code = 'echo "$1 $V $(cat) $(ulimit -n) $(./bin/hello) $(readlink link)"\n'
    code += "ls -d empty; od -An -tx1 raw"
    result = server.run(
        code,
        language="SH",
        args=["arg"],
        env_vars={"V": "é\n'"},
        stdin="input",
        limits={"open_files": 99},
        files={
            "raw": b64(b"\xff\0"),
            "bin/hello": b64(b"#!/bin/sh\necho hi") | {"executable": True},
            "link": {"link": "raw"},
            "empty": {"folder": True},
        },
        id='a "label"',
        memory_mb=300.0,
        cpus=None,
        require=["seccomp"],
    )
    assert result["stdout"] == "arg é\n' input 99 hi raw\nempty\n ff 00\n"
    assert (result["id"], result["ok"], result["changed_files"]) == ('a "label"', True, [])


def test_downloads_are_text_or_base64(server):
    code = r"mkdir d; printf é > d/a.txt; printf '\377' > d/b; echo t > /tmp/t"
    result = server.run(code, language="sh", download=["d", "/tmp/t", "absent"])
    assert result["downloads"] == {"d/a.txt": "é", "d/b": b64(b"\xff"), "/tmp/t": "t\n"}
    assert result["warnings"] == ["nothing to download matches 'absent'"]


def test_a_download_too_large_for_the_response_loses_nothing_else(server):
    result = server.run(
        "echo a > a; truncate -s 9M b; echo done", language="sh", download=["a", "b"]
    )
    assert (result["stdout"], result["downloads"]) == ("done\n", {"a": "a\n"})
    assert "max_response_mb" in result["warnings"][0]


def test_a_stream_has_whole_characters_and_ends_with_the_result(server):
    code = r"printf 'caf\303'; sleep 0.5; printf '\251'; printf '\377\342' >&2; exit 3"
    *events, result = server.post({"code": code, "language": "sh"}, Accept=LINES).events
    assert "".join(e["data"] for e in events if e["event"] == "stdout") == "café"
    assert [e["data"] for e in events if e["event"] == "stderr"] == [b64(b"\xff"), b64(b"\xe2")]
    assert (result["event"], result["exit_code"], result["stdout"]) == ("result", 3, "café")


def test_output_arrives_while_the_code_runs_and_a_silence_gets_heartbeats(server):
    request = {"code": "echo first; sleep 999", "language": "sh", "timeout": 999}
    connection = server.send("POST", "/execute", request, Accept=LINES)
    events = map(json.loads, connection.getresponse())
    assert next(e for e in events if e["event"] != "heartbeat") == {
        "event": "stdout",
        "data": "first\n",
    }
    assert next(events) == {"event": "heartbeat"}
    connection.close()
    eventually(lambda: server.load() == 0)


def test_an_error_after_the_first_event_ends_the_stream(server):
    def lines():
        yield b'{"code": "echo up; cat", "language": "sh"}\n'
        yield b'{"stdin": "x"}\n\n'
        yield b'{"stdin": 5}\n'

    reply = server.post(lines(), Accept=LINES, Content_Type=LINES)
    assert "each line after the first" in reply.events[-1]["error"]["message"]


def test_a_client_that_hangs_up_cancels_its_run(cloche):
    with Server(cloche, capacity=1) as server:
        server.wait_for_pool()
        running, queued = server.occupy(id="running"), server.occupy(id="queued")
        eventually(lambda: vmms_of(server.pid))
        queued.close()
        server.audit(1)
        running.close()
        assert [(line["id"], line["status"]) for line in server.audit(2)] == [
            ("queued", "cancelled"),
            ("running", "cancelled"),
        ]
        eventually(lambda: not vmms_of(server.pid))


def test_a_client_that_stops_reading_is_dropped(cloche):
    with Server(cloche, client_timeout=1) as server:
        stuck = server.send(
            "POST", "/execute", {"code": "yes", "language": "sh", "timeout": 999}, Accept=LINES
        )
        assert server.audit(1)[0]["status"] == "cancelled"
        assert fits(server.metrics()["process_resident_memory_bytes",] / 2**20, 48)
        stuck.close()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("", ["not valid JSON"]),
        ('{"code": "1"} x', ["not valid JSON"]),
        ('{"code": "\\ud800"}', ["not valid JSON"]),
        ('{"code": "1"}'.encode("utf-16"), ["UTF-8"]),
        ("[]", ["a list", "an object"]),
        ("[" * 100_000, ["nested"]),
        ('{"args": [' + "0," * 300_000 + "0]}", ["values"]),
        ({}, ["no code"]),
        ({"code": 5}, ["code is 5", "string"]),
        ({"code": "#" * (2**20 + 1)}, ["1048577", "1048576"]),
        ({"code": "", "timeot": 1}, ["'timeot'", "timeout"]),
        ({"code": "", "timeout": 3601}, ["timeout", "3601", "3600"]),
        ({"code": "", "timeout": "5"}, ["timeout", "a number"]),
        ({"code": "", "memory_mb": 100.5}, ["memory_mb", "100.5", "whole"]),
        ({"code": "", "memory_mb": 10**30}, ["memory_mb"]),
        ({"code": "", "language": "cobol"}, ["'cobol'", "python"]),
        ({"code": "", "env_vars": {"A": 1}}, ["env_vars['A']", "string"]),
        ({"code": "", "args": ["a", None]}, ["args[1]", "null"]),
        ({"code": "", "stdin": {"base64": "a=b="}}, ["stdin", "base64"]),
        ({"code": "", "files": {"/etc/passwd": "x"}}, ["/etc/passwd", "home"]),
        ({"code": "", "files": {"a\0b": "x"}}, ["a\\x00b"]),
        ({"code": "", "files": {".": "x"}}, ["cannot upload to '.'"]),
        ({"code": "", "files": {"a": {"link": "b", "folder": True}}}, ["just one"]),
        ({"code": "", "files": {"a": "x" * (2**20 + 1)}, "disk_mb": 1}, ["disk_mb"]),
        ({"code": "", "files": {"a": "x", "a/b": "y"}}, ["upload failed"]),
        ({"code": "", "download": ["/proc/self/*"]}, ["/proc/self/*"]),
        ({"code": "", "limits": {"max_stdout": 2**23}}, ["max_response_mb"]),
        ({"code": "", "image": "/etc/recipe.toml"}, ["no image named", "default"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_told_why(server, body, words):
    server.post(body, Accept=LINES).assert_refused(400, "invalid_request", *words)


def test_other_refusals(server):
    server.post({"code": "", "require": ["gvisor", "vm"]}).assert_refused(
        422, "isolation_unavailable"
    )
    server.ask("POST", "/execute?stream=1", {}).assert_refused(400, "invalid_request", "stream=1")
    server.ask("GET", "/nowhere").assert_refused(404, "not_found", "/openapi.json")
    wrong = server.ask("GET", "/execute")
    wrong.assert_refused(405, "method_not_allowed", "POST")
    assert wrong.headers["Allow"] == "POST"


POST = f"POST /execute HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n".encode()


@pytest.mark.parametrize(
    ("data", "status", "word"),
    [
        (b"hello there\r\n\r\n", 400, "HTTP/1.1"),
        (b"\x16\x03\x01\x02\x00\x01" + bytes(99), 400, "http://"),
        (POST + b"X: " + b"x" * 20_000, 431, "headers"),
        (POST + b"Content-Length: 999999999999\r\n\r\n", 413, "max_request_mb"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n500000\r\n" + b" " * (5 << 20), 413, "4 MB"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, "chunk"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"x" * 99_999, 413, "larger"),
        (POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400, ";"),
        (POST + b"Transfer-Encoding: gzip\r\n\r\n", 400, "Content-Length"),
        (POST + b"Content-Length: -1\r\n\r\n", 400, "Content-Length"),
        (POST, 408, "headers"),
        (POST + b"Content-Length: 99\r\n\r\n{", 408, "body"),
    ],
    ids=lambda value: repr(value).removeprefix(repr(POST)[:-1])[:40],
)
def test_a_malformed_oversized_or_slow_message_is_refused(server, data, status, word):
    reply = server.raw(data)
    assert (reply.status, reply.headers["Connection"]) == (status, "close")
    assert word in reply.json["error"]["message"]


def test_a_connection_serves_many_requests(server):
    with server.connect() as connection:
        connection.sendall(b"HEAD /healthz HTTP/1.1\r\n\r\n")
        assert connection.recv(999).endswith(b"\r\n\r\n")
        body = b'\xef\xbb\xbf{"code": "print(2)"}'
        connection.sendall(POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert connection.recv(999) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert reply_on(connection).json["stdout"] == "2\n"
        head = POST.replace(b"1.1", b"1.0") + b"Accept: %s\r\n" % LINES.encode()
        connection.sendall(head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        assert reply_on(connection).events[-1]["stdout"] == "2\n"


def test_idle_connections_cannot_shut_others_out(cloche):
    with Server(cloche, max_connections=4, client_timeout=3000) as server:
        idlers = [server.connect() for _ in range(12)]
        for idler in idlers[::2]:
            idler.sendall(b"GET /")
        for _ in range(4):  # These never read their replies.
            idlers.append(server.connect())
            idlers[-1].sendall(b"GET /openapi.json HTTP/1.1\r\n\r\n" * 1000)
        time.sleep(1)
        assert server.ask("GET", "/healthz").json == {"status": "ok"}
        for idler in idlers:
            idler.close()


def test_one_key_cannot_take_all_the_room_for_large_requests(cloche):
    with Server(cloche, max_request_mb=1, capacity=1, config='[keys.b]\nsecret = "b"') as server:
        held = [server.occupy(stdin="x" * 1_040_000) for _ in range(8)]
        large = {"code": 1, "stdin": "x" * 500_000}
        server.post(large).assert_refused(429, "busy", "large requests")
        server.post(large, key="b").assert_refused(400, "invalid_request")
        for connection in held:
            connection.close()


def test_code_finds_room_beside_uploads_that_fill_the_disk(server):
    result = server.run("#" * 300_000 + "\nprint(1)", disk_mb=1, files={"a": "x" * 900_000})
    assert result["stdout"] == "1\n"


def test_a_server_that_cannot_start_a_sandbox_says_so(cloche):
    with Server(cloche.but(cache=cloche.cwd / "empty"), offline=1) as server:
        eventually(lambda: server.status()["problem"])
        readiness = server.ask("GET", "/readyz")
        assert (readiness.status, readiness.json) == (503, {"status": "failing"})
        assert server.ask("GET", "/healthz").status == 200
        server.post({"code": "1"}).assert_refused(503, "asset_not_found", "offline")
        assert [server.audit(1)[0][name] for name in ("status", "error")] == [
            "error",
            "asset_not_found",
        ]


def test_a_port_in_use_is_one_line(cloche, server):
    run = cloche("serve", "--listen", f"127.0.0.1:{server.port}")
    assert run.returncode == 125
    assert re.fullmatch(r"cloche: cannot listen on .* in use; .* --listen\n", run.stderr.decode())


def test_the_audit_log_and_the_metrics_tell_of_a_run_but_not_its_secrets(cloche):
    code = (
        "import os; os.mkdir('d'); os.symlink('x', 'd/hush')\n"
        "print(os.environ['V'] * 99, flush=True)\nimport subprocess\nwhile True: pass"
    )
    with Server(cloche) as server:
        result = server.run(
            code,
            env_vars={"V": "hush"},
            download=["d"],
            timeout=3,
            limits={"max_stdout": 9},
            id="a\nb",
        )
        server.post({"code": 1})
        [line] = server.audit(1)
        assert "hush" not in json.dumps(line) + server.log
        assert (line["key"], line["id"], line["peer"]) == ("default", "a\nb", "127.0.0.1")
        assert line["code_sha256"] == hashlib.sha256(code.encode()).hexdigest()
        assert (line["status"], line["limits_hit"]) == ("timeout", ["timeout", "max_stdout"])
        assert line["warnings"] == [
            "'...' is a symbolic link, so it was not downloaded",
            "line 3: subprocess runs other programs",
        ]
        assert line["usage"] == result["usage"]
        metrics = server.metrics()
        assert metrics["cloche_runs_total", "default", "timeout"] == 1
        assert metrics["cloche_errors_total", "invalid_request"] == 1
        assert metrics["cloche_run_seconds_bucket", "2.5"] == 0
        assert metrics["cloche_run_seconds_bucket", "+Inf"] == 1


def test_the_audit_log_can_hold_content_and_be_rotated(cloche):
    log = cloche.cwd / "audit.jsonl"
    with Server(cloche, audit_log=log, audit_content="code, output,env_vars") as server:
        log.rename(log.with_suffix(".old"))
        server.process.send_signal(1)
        eventually(log.exists)
        server.run("echo $V", language="sh", env_vars={"V": "x"})
    [line] = [
        each for each in map(json.loads, log.read_text().splitlines()) if each["version"] == 1
    ]
    assert (line["code"], line["stdout"], line["env_vars"]) == ("echo $V", "x\n", {"V": "x"})
    assert log.stat().st_mode & 0o777 == 0o600


def test_sigterm_finishes_what_was_accepted(cloche):
    with Server(cloche, capacity=1, drain_seconds=999) as server:
        first = server.occupy()
        second = server.occupy(code="echo second")
        server.process.terminate()
        eventually(lambda: server.ask("GET", "/readyz").json == {"status": "draining"})
        server.post({"code": "1"}).assert_refused(503, "shutting_down")
        first.close()
        assert finish(second).json["stdout"] == "second\n"
        assert server.process.wait() == 0


def test_a_drain_that_runs_out_of_time_answers_cancelled(cloche):
    with Server(cloche, drain_seconds=1) as server:
        running = server.occupy()
        server.process.terminate()
        assert finish(running).json["status"] == "cancelled"


def test_the_document_is_valid_and_says_which_routes_are_open(server):
    document = server.ask("GET", "/openapi.json", key="").json
    openapi_spec_validator.validate(document)
    message = server.post({"?": 1}).json["error"]["message"]
    fields = document["components"]["schemas"]["Request"]["properties"]
    assert message.partition("the fields are ")[2].split(", ") == list(fields)
    for path, operations in document["paths"].items():
        for method in operations:
            is_open = operations[method].get("security") == []
            reply = server.ask(
                method.upper(), path.format(id="a", number=1, checkpoint="c"), key=""
            )
            assert reply.status == (200 if is_open else 401)


@pytest.mark.parametrize("examples", [8, pytest.param(40, marks=pytest.mark.slow)])
def test_schemathesis_finds_no_server_error(cloche, examples):
    ceilings = {"max_timeout": 2, "max_memory_mb": 512, "max_disk_mb": 1024, "max_cpus": 1}
    ceilings["offline"] = 1  # Or else it would install whatever names it makes up.
    with Server(cloche, **ceilings, max_sessions=3, max_lifetime=20) as server:
        server.wait_for_pool()
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,"
        checks += "response_headers_conformance,response_schema_conformance,ignored_auth"
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["-H", f"Authorization: Bearer {KEY}", "--checks", checks]
        command += ["--max-examples", str(examples), "--seed", "1", "--request-timeout", "200"]
        command += ["--suppress-health-check", "all"]
        command += ["--exclude-operation-id", "upload"]  # It cannot write lines of JSON.
        env = cloche.environment() | {"NO_PROXY": "*"}
        run = subprocess.run(
            command, cwd=cloche.cwd, env=env, capture_output=True, text=True, check=False
        )
        assert run.returncode == 0, run.stdout + run.stderr
        assert len(server.audit(10)) >= 10
