"""A request to the server, with the functions that receive its events."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._api.options import Callback
from .._api.request import CALLBACKS, encode_request
from .._api.result import ports_from
from .._errors import InvalidRequestError
from .endpoint import Connection

Listener = Callable[[Any], object]
Reply = dict[str, Any]


@dataclass
class Call:
    target: str = "/v1/status"
    method: str = "GET"
    body: bytes | Iterator[bytes] = b""
    body_type: str = "application/json"
    size: int | None = None  # Of a body that is an iterator, if known.
    callbacks: Mapping[str, Callback] = field(default_factory=dict)  # For text, by stream.
    listeners: dict[str, Listener] = field(default_factory=dict)  # For events, by name.
    sink: Callable[[bytes], object] | None = None  # For a reply that is a file.
    writes_files: bool = False  # The listeners or the sink block on local files.
    fields: Mapping[str, Any] = field(default_factory=dict)  # What the body was made from.
    last_event: str = "result"
    keep: Callable[[Reply, Connection], None] | None = None  # Takes over the open connection.
    traceparent: str = ""
    has_begun: bool = False  # A callback has run, so the call must not be sent again.


def _warn_of(progress: Mapping[str, Any]) -> None:
    """Opening a session and installing packages have no result that could carry warnings."""
    if "warning" in progress:
        warnings.warn(progress["warning"], stacklevel=1)


def post(target: str, fields: Mapping[str, Any]) -> Call:
    for name in CALLBACKS:
        if fields.get(name) is not None and not callable(fields[name]):
            raise InvalidRequestError(f"{name} must be a function of one argument")
    listeners: dict[str, Listener] = {"progress": _warn_of}
    if on_progress := fields.get("on_progress"):
        listeners["progress"] = lambda event: on_progress(event["message"])
    if on_ports := fields.get("on_ports"):
        listeners["ports"] = lambda event: on_ports(ports_from(event))
    return Call(target, "POST", encode_request(fields), listeners=listeners, fields=fields)


def judge_call(fields: Mapping[str, Any]) -> Call:
    for name in ("on_stdout", "on_stderr", "on_ports"):
        if fields.get(name) is not None:
            raise InvalidRequestError(f"a submission is judged without {name}; leave it out")
    return post("/v1/judge", fields)


def job_call(fields: Mapping[str, Any]) -> Call:
    if fields.get("tests") is not None:
        return judge_call(fields)
    return run_call("/execute", {name: fields[name] for name in fields if name != "tests"})


def run_call(target: str, fields: Mapping[str, Any]) -> Call:
    """A `post` that runs code. The server streams the output only if a callback wants it."""
    given = {name: fields.get(f"on_{name}") for name in ("stdout", "stderr")}
    callbacks = {name: callback for name, callback in given.items() if callback is not None}
    call = post(target if callbacks else f"{target}?output=false", fields)
    call.callbacks = callbacks
    return call
