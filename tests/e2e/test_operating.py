"""What an operator does with a running server: looks, kills, changes keys, and follows traces."""

import http.client
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import cloche as sdk
from harness import assert_refused, eventually
from service import KEY, LINES, Server, finish

pytestmark = pytest.mark.on("quick")

ADMIN = '[keys.ops]\nsecret = "the-secret-of-ops"\nadmin = true\n'
TEAM = '[keys.team]\nsecret = "the-secret-of-team"\n'


def test_an_admin_sees_and_kills_everyones_work_and_others_only_their_own(cloche):
    with Server(cloche, config=ADMIN + TEAM) as server, server.client("the-secret-of-team") as team:

        def as_key(key):
            return cloche.but(env={"CLOCHE_URL": server.url, "CLOCHE_API_KEY": key})

        def ps(key):
            return json.loads(as_key(key)("ps", "--json").stdout)

        session = team.session(language="shell", id="stuck\x1b[2J")
        run = server.occupy("the-secret-of-team", id="spinning")
        eventually(
            lambda: [item["state"] for item in ps("the-secret-of-ops")] == ["idle", "running"]
        )
        listed = ps("the-secret-of-ops")
        assert [(item["kind"], item["key"]) for item in listed] == [
            ("session", "team"),
            ("run", "team"),
        ]
        assert [item["id"] for item in ps("the-secret-of-team")] == [item["id"] for item in listed]
        assert ps(KEY) == []
        table = as_key("the-secret-of-ops")("ps").stdout.decode()
        assert (
            table.split()[:10]
            == f"ID KIND KEY STATE AGE LABEL {session.id} session team idle".split()
        )
        assert "\x1b" not in table

        with server.client("the-secret-of-ops") as ops, pytest.raises(sdk.NotFoundError):
            ops.attach(session.id)
        for item in listed:
            assert_refused(as_key(KEY)("kill", item["id"]), "no run or session")
            assert as_key("the-secret-of-ops")("kill", item["id"]).returncode == 0
        assert finish(run).json["status"] == "cancelled"
        with pytest.raises(sdk.SessionEndedError, match="the key 'ops' killed it"):
            session.exec("true")
        assert_refused(as_key(KEY)("kill", "../status"), "not the id")
        assert ps("the-secret-of-ops") == []


def test_sighup_changes_keys_and_quotas_and_a_wrong_file_changes_nothing(cloche):
    with Server(cloche, config=TEAM) as server, server.client("the-secret-of-team") as team:
        held = team.session(language="shell")
        lasting = team.session(language="shell", detached=True)
        request = {"code": "echo up; sleep 999", "language": "sh", "timeout": 999}
        stream = server.send("POST", "/execute", request, "the-secret-of-team", Accept=LINES)
        events = stream.getresponse()
        assert b"up" in events.readline()
        plain, bystander = server.occupy("the-secret-of-team"), server.occupy()

        for wrong, cause in (
            ("[keys.team", "line 1"),
            (TEAM + TEAM.replace("s.team", "s.x"), "same secret"),
        ):
            said = server.reload(wrong)
            assert "kept the old" in said
            assert cause in said
        assert (server.load(), len(team.sessions())) == (3, 2)

        rotated = TEAM.replace("the-secret", "a-new-secret") + "max_sessions = 1\nmax_timeout = 9"
        assert "reloaded" in server.reload(rotated)
        finish(plain).assert_refused(401, "unauthenticated", "revoked")
        with pytest.raises(http.client.IncompleteRead):
            events.read()
        with pytest.raises(sdk.AuthenticationError):
            held.exec("true")
        eventually(lambda: server.load() == 1)
        with server.client("a-new-secret-of-team") as renewed:
            eventually(lambda: [info.id for info in renewed.sessions()] == [lasting.id])
            assert renewed.status()["ceilings"]["timeout"] == 9
            with pytest.raises(sdk.QuotaExceededError, match="max_sessions"):
                renewed.session()
        bystander.close()


def test_the_audit_log_follows_work_from_its_start_and_joins_the_callers_trace(cloche):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    with Server(cloche) as server, server.client() as client, pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace, "get_tracer", provider.get_tracer)
        with provider.get_tracer("test").start_as_current_span("task") as task:
            list(client.map(["echo private; exit 3"], language="shell"))
            with client.session(language="shell") as session, pytest.raises(FileNotFoundError):
                session.read_file("private")
        server.post({"code": "true", "language": "sh"}, traceparent='00-x"-y-01')
        outcomes, events = server.audit(2), server.audit(4, version=2)

    run, opening, reading, *_ = finished = spans.get_finished_spans()
    assert [span.name for span in finished] == [
        *("POST /execute", "POST /v1/sessions", "GET /v1/sessions/{id}/files"),
        *("DELETE /v1/sessions/{id}", "task"),
    ]
    assert run.parent.span_id == task.get_span_context().span_id
    assert (run.attributes["cloche.status"], run.attributes["cloche.exit_code"]) == ("exited", 3)
    assert opening.attributes["cloche.session"] == session.id
    assert (reading.status.is_ok, reading.attributes["error.type"]) == (False, "file_error")
    assert "private" not in "".join(span.to_json() for span in finished)

    assert [(line["event"], line["session"], line.get("cause")) for line in events] == [
        ("started", None, None),
        ("session_opened", session.id, None),
        ("session_ended", session.id, "it was closed"),
        ("started", None, None),
    ]
    assert [line["run"] for line in outcomes] == [events[0]["run"], events[3]["run"]]
    prefix = f"00-{run.context.trace_id:032x}-{run.context.span_id:016x}-"
    assert outcomes[0]["traceparent"].startswith(prefix)
    assert events[0]["traceparent"] == outcomes[0]["traceparent"]
    assert outcomes[1]["traceparent"] is None


def test_a_span_does_not_name_a_port(session):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace, "get_tracer", provider.get_tracer)
        with pytest.raises(sdk.InvalidRequestError, match="allow_ports"):
            session.port_url(8000)
    [span] = spans.get_finished_spans()
    route = "/v1/sessions/{id}/ports/{item}/url"
    assert (span.name, span.attributes["url.template"]) == (f"POST {route}", route)
