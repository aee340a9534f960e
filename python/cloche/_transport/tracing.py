"""An OpenTelemetry span for each call, in a program that uses OpenTelemetry.

A span holds no code, output, path or variable.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import SandboxError
from .._protocol.call import Reply
from .operation import Send

_SESSION = re.compile(r"^/v1/sessions/([^/]+)")
_ITEM = re.compile(r"/(commands|calls|checkpoints|ports)/[^/]+")


@contextmanager
def traced(send: Send) -> Iterator[Reply]:
    """Yields a dict, to be updated with the reply."""
    reply: Reply = {}
    endpoint, call, _ = send
    # A program that has not imported it has no tracer, and need not pay for the import.
    if "opentelemetry.trace" not in sys.modules or call.target == "/v1/status":
        yield reply
        return
    from opentelemetry import trace

    path = call.target.partition("?")[0]
    route = _ITEM.sub(r"/\1/{item}", _SESSION.sub("/v1/sessions/{id}", path))
    with trace.get_tracer("cloche").start_as_current_span(
        f"{call.method} {route}",
        kind=trace.SpanKind.CLIENT,
        attributes={
            "http.request.method": call.method,
            "url.template": route,
            "server.address": endpoint.host,
        },
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        if (own := span.get_span_context()).is_valid:
            call.traceparent = f"00-{own.trace_id:032x}-{own.span_id:016x}-{own.trace_flags:02x}"
        if session := _SESSION.match(path):
            span.set_attribute("cloche.session", session[1])
        try:
            yield reply
        except SandboxError as error:
            span.set_attribute("error.type", error.code)
            span.set_status(trace.StatusCode.ERROR)
            raise
        if path == "/v1/sessions" and "id" in reply:
            span.set_attribute("cloche.session", reply["id"])
        if "isolation" in reply:
            span.set_attribute("cloche.backend", reply["isolation"]["backend"])
        for name in ("status", "exit_code", "start"):
            if reply.get(name) is not None:
                span.set_attribute(f"cloche.{name}", reply[name])
