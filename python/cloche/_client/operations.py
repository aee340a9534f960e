"""What a client can do, apart from `map`. The methods of Client describe each."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

from .._api.judgement import Judgement, judgement_from, outcome_from
from .._api.options import Secrets
from .._api.records import ImageInfo, SessionInfo, info_from
from .._api.result import ExecResult, build, result_from
from .._errors import error_from
from .._protocol.call import Call, Reply, judge_call, post, run_call
from .._protocol.endpoint import Endpoint
from .._server.link import ServerLink
from .._session.operations import SessionOperations, path_of
from .._session.tools import Toolbox, Tools
from .._transport.connections import Connections
from .._transport.operation import Operation, Send, Sleep, encode

POLL_SECONDS = 0.02


def execute(link: ServerLink, fields: Mapping[str, Any]) -> Operation[ExecResult]:
    reply, _ = yield from link.send((yield from encode(partial(run_call, "/execute"), fields)))
    return result_from(reply)


def judge(link: ServerLink, fields: Mapping[str, Any]) -> Operation[Judgement]:
    reply, _ = yield from link.send((yield from encode(judge_call, fields)))
    return judgement_from(reply)


def run_job(link: ServerLink, call: Call, via: Connections) -> Operation[ExecResult | Judgement]:
    reply, _ = yield from link.send(call, via)
    return outcome_from(reply)


def open_session(
    link: ServerLink,
    tools: Tools,
    detached: bool,
    options: Mapping[str, Any],
    at: Endpoint | None = None,
) -> Operation[SessionOperations]:
    """`at` takes the place of the link's server."""
    toolbox = Toolbox(tools)
    call = yield from encode(
        partial(post, "/v1/sessions"), {**options, "tools": toolbox.describe()}
    )
    if not detached:
        link.leases.request(call, "session")
    if at:
        return SessionOperations(link, at, (yield Send(at, call, link.connections)), toolbox)
    reply, endpoint = yield from link.send(call)
    return SessionOperations(link, endpoint, reply, toolbox)


def attach(
    link: ServerLink, session_id: str, tools: Tools, secrets: Secrets | None = None
) -> Operation[SessionOperations]:
    toolbox = Toolbox(tools)
    path = path_of(session_id)
    call = post(f"{path}/secrets", {"secrets": secrets}) if secrets else Call(path)
    reply, endpoint = yield from link.send(call)
    toolbox.check_among(reply["tools"])
    return SessionOperations(link, endpoint, reply, toolbox)


def sessions(link: ServerLink) -> Operation[list[SessionInfo]]:
    reply, _ = yield from link.send(Call("/v1/sessions"))
    return list(map(info_from, reply["sessions"]))


def images(link: ServerLink) -> Operation[list[ImageInfo]]:
    reply, _ = yield from link.send(Call("/v1/images"))
    return [build(ImageInfo, image) for image in reply["images"]]


def remove_image(link: ServerLink, name: str) -> Operation[object]:
    return link.send(Call("/v1/images?" + urlencode({"name": name}), "DELETE"))


def status(link: ServerLink) -> Operation[Reply]:
    reply, _ = yield from link.send(Call())
    return reply


def wait_ready(link: ServerLink, timeout: float | None) -> Operation[None]:
    began = time.monotonic()
    while True:
        reply = yield from status(link)
        if reply["problem"]:
            raise error_from(reply["problem"])
        if reply["status"] == "ready" and all(p["ready"] >= p["size"] for p in reply["pools"]):
            return
        if timeout is not None and time.monotonic() - began > timeout:
            raise TimeoutError("the pool is not full yet; allow more time, or use a smaller pool")
        yield Sleep(POLL_SECONDS)
