"""Both Python clients, against replies that the tests write."""

import asyncio
import inspect
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import cloche as sdk

SESSION = {"event": "result", "id": "one", "tools": [], "exposed_ports": []}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.wfile.write(self.server.replies.pop(0))

    def do_GET(self):
        self.do_POST()


def reply(*events):
    body = "".join(json.dumps(event) + "\n" for event in events).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def result(**fields):
    """A run that printed nothing."""
    empty = dict.fromkeys(sdk.ExecResult.__annotations__, ())
    for name, kind in ("timing", sdk.Timing), ("usage", sdk.Usage), ("isolation", sdk.Isolation):
        empty[name] = dict.fromkeys(kind.__annotations__)
    empty |= dict.fromkeys(["stdout", "stderr", "stdout_bytes", "stderr_bytes"], "")
    empty |= {"variables": {}, "downloads": {}, "truncated": {}, "exit_code": 0}
    return {**empty, "event": "result", **fields}


def finish(outcome):
    return asyncio.run(outcome) if inspect.isawaitable(outcome) else outcome


@pytest.fixture(params=[sdk.Client, sdk.AsyncClient])
def answering(request):
    """Makes a client whose calls get the given replies, in order."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def make_client(*replies):
            server.replies = list(replies)
            return request.param(f"127.0.0.1:{server.server_port}", api_key="")

        yield make_client
        server.shutdown()


def test_a_proxys_interim_reply_is_skipped(answering):
    client = answering(b"HTTP/1.1 100 Continue\r\n\r\n" + reply({"pools": []}))
    assert finish(client.status()) == {"pools": []}


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (b"", "the connection closed"),
        (b"SSH-2.0\r\n\r\n", "does not speak HTTP"),
        (b"HTTP/1.1 502 Bad\r\nContent-Length: 7\r\n\r\n<html>\n", "HTTP 502"),
        (reply({"event": "heartbeat"}), "not as Cloche does"),
    ],
)
def test_a_reply_that_is_not_cloches_is_a_lost_connection(answering, sent, words):
    with pytest.raises(sdk.ConnectionLostError, match=words):
        finish(answering(sent).status())


def test_to_text_leaves_out_advice_by_its_code_and_not_by_its_words(answering):
    warnings, codes = ["line noise was dropped", "risky call"], ["other", "advice"]
    client = answering(reply(result(warnings=warnings, warning_codes=codes)))
    outcome = finish(client.exec(""))
    assert (outcome.warnings, outcome.warning_codes) == (warnings, codes)
    assert outcome.to_text() == "exit code 0\n[warnings]\nline noise was dropped"


def test_a_glob_that_matches_nothing_is_known_by_its_code(answering, tmp_path):
    def download(**fields):
        missing = {"error": {"code": "file_error", "errno": "ENOENT", "message": "no '*.csv'"}}
        client = answering(reply(SESSION), reply(missing), reply({"event": "result", **fields}))
        return finish(finish(client.attach("one")).download("*.csv", tmp_path))

    with pytest.raises(FileNotFoundError, match="csv"):
        download(warnings=["in any words"], warning_codes=["no_match"])
    with pytest.warns(UserWarning, match="nothing to download"):
        assert download(warnings=["nothing to download but links"], warning_codes=["other"]) == []


def test_progress_is_a_warning_only_if_it_has_that_field(answering):
    events = reply(
        {"event": "progress", "message": "warning: is a package's name"},
        {"event": "progress", "message": "warning: stale", "warning": "stale"},
        result(),
    )
    client, lines = answering(events, events), []
    with pytest.warns(UserWarning, match="stale") as caught:
        finish(client.exec(""))
    assert [str(it.message) for it in caught if it.category is UserWarning] == ["stale"]
    finish(client.exec("", on_progress=lines.append))
    assert lines == ["warning: is a package's name", "warning: stale"]


def test_a_job_that_has_had_only_progress_is_sent_again(answering):
    async def collect(outcomes):
        return [outcome async for outcome in outcomes]

    busy = {"event": "error", "error": {"code": "busy", "message": "wait", "retry_after": 0.01}}
    first = reply({"event": "progress", "message": "booting"}, busy)
    status = reply({"pools": [], "capacity": {"cpus": 1}})
    outcomes = answering(status, first, reply(result(exit_code=3))).map([""])
    [outcome] = finish(collect(outcomes)) if inspect.isasyncgen(outcomes) else outcomes
    assert outcome.exit_code == 3
