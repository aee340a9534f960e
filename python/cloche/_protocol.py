"""One HTTP exchange, without input or output, so that both clients share it."""

import codecs
import errno
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import h11

from ._endpoint import Endpoint
from ._errors import (
    ConnectionLostError,
    InvalidRequestError,
    SandboxError,
    UnreachableError,
    error_from,
)
from ._options import Callback
from ._request import CALLBACKS, encode_request
from ._result import bytes_from, ports_from

PIECE = 64 * 1024
CONNECT_SECONDS = 10
SILENCE_SECONDS = 60  # The server sends a heartbeat every 10.

Listener = Callable[[Any], object]


@dataclass
class Call:
    """A request, and who gets what comes before its reply."""

    target: str = "/v1/status"
    method: str = "GET"
    body: bytes | Iterator[bytes] = b""
    body_type: str = "application/json"
    size: int | None = None  # Of a body that comes in pieces, if that is known.
    callbacks: Mapping[str, Callback] = field(default_factory=dict)  # For text, by stream.
    listeners: dict[str, Listener] = field(default_factory=dict)  # For events, by name.
    sink: Callable[[bytes], object] | None = None  # For a reply that is a file.
    fields: Mapping[str, Any] = field(default_factory=dict)  # What the body was made from.
    last_event: str = "result"
    has_begun: bool = False  # Once output has come, an error may be a callback's own.


def _warn_of(progress: str) -> None:
    """What opens a session or installs in one has no result to carry its warnings."""
    if progress.startswith("warning: "):
        warnings.warn(progress.removeprefix("warning: "), stacklevel=1)


def post(target: str, fields: Mapping[str, Any]) -> Call:
    for name in CALLBACKS:
        if fields.get(name) is not None and not callable(fields[name]):
            raise InvalidRequestError(f"{name} must be a function of one argument")
    call = Call(target, "POST", encode_request(fields), fields=fields)
    on_progress, on_ports = fields.get("on_progress") or _warn_of, fields.get("on_ports")
    call.listeners["progress"] = lambda event: on_progress(event["message"])
    if on_ports:
        call.listeners["ports"] = lambda event: on_ports(ports_from(event))
    return call


def run_call(fields: Mapping[str, Any], target: str = "/execute") -> Call:
    given = {name: fields.get(f"on_{name}") for name in ("stdout", "stderr")}
    callbacks = {name: callback for name, callback in given.items() if callback is not None}
    call = post(target if callbacks else f"{target}?output=false", fields)
    call.callbacks = callbacks
    return call


class Exchange:
    def __init__(self, endpoint: Endpoint, call: Call) -> None:
        self._endpoint = endpoint
        self._call = call
        self._http = h11.Connection(h11.CLIENT)
        self._status = 0
        self._unparsed = bytearray()
        self._decoders = {
            name: codecs.getincrementaldecoder("utf-8")("replace") for name in call.callbacks
        }
        self.reply: dict[str, Any] | None = None

    def request(self) -> Iterator[bytes]:
        endpoint, call = self._endpoint, self._call
        headers = [
            ("Host", endpoint.authority),
            ("Accept", "application/x-ndjson, application/json"),
            ("Connection", "close"),
        ]
        if endpoint.api_key:
            headers.append(("Authorization", f"Bearer {endpoint.api_key}"))
        size = len(call.body) if isinstance(call.body, bytes) else call.size
        if call.method in ("POST", "PUT"):
            headers += [
                ("Content-Type", call.body_type),
                ("Transfer-Encoding", "chunked") if size is None else ("Content-Length", str(size)),
            ]
        target = endpoint.prefix + call.target
        head = self._http.send(h11.Request(method=call.method, target=target, headers=headers))
        if isinstance(call.body, bytes):
            yield head + call.body
            return
        yield head
        for piece in call.body:
            yield self._http.send(h11.Data(data=piece))
        yield self._http.send(h11.EndOfMessage())

    def feed(self, data: bytes) -> Iterator[tuple[Listener, Any]]:
        """Takes the next bytes, b"" at the end, and yields the callbacks that are due.

        It sets `reply` once that has come, and raises if the reply is an error.
        """
        try:
            yield from self._take(data)
        except SandboxError:
            raise
        except (h11.ProtocolError, ValueError, LookupError, TypeError, AttributeError) as error:
            if self._status and data:
                raise self.lost(
                    f"it answered with HTTP {self._status}, and not as Cloche does"
                ) from error
            raise self.lost(
                "it does not speak HTTP" if data else "the connection closed"
            ) from error

    def _take(self, data: bytes) -> Iterator[tuple[Listener, Any]]:
        self._http.receive_data(data)
        while self.reply is None and (event := self._http.next_event()) is not h11.NEED_DATA:
            sink = self._call.sink if self._status == 200 else None
            if isinstance(event, h11.Response):
                self._status = event.status_code
            elif isinstance(event, h11.Data) and sink:
                yield sink, event.data
            elif isinstance(event, h11.Data):
                *ends, rest = event.data.split(b"\n")
                for end in ends:
                    line, self._unparsed = self._unparsed + end, bytearray()
                    if self.reply is None:
                        yield from self._handle(json.loads(line))
                self._unparsed += rest
            elif isinstance(event, h11.EndOfMessage) and sink:
                self.reply = {}
            elif not isinstance(event, h11.InformationalResponse):
                raise ValueError("the reply ended without a result")

    def _handle(self, event: dict[str, Any]) -> Iterator[tuple[Listener, Any]]:
        if "error" in event:
            raise error_from(event["error"])
        name = event.get("event")
        is_last = name == self._call.last_event or (name is None and "pools" in event)
        if listener := self._call.listeners.get(str(name)):
            # Progress can be told twice, so a job that has had only that may still go elsewhere.
            self._call.has_begun |= name != "progress" or bool(self._call.fields.get("on_progress"))
            yield listener, event
        for stream, decoder in self._decoders.items():
            if text := decoder.decode(
                bytes_from(event["data"]) if name == stream else b"", is_last
            ):
                self._call.has_begun = True
                yield self._call.callbacks[stream], text
        if is_last:
            self.reply = event

    def unreachable(self, cause: object) -> UnreachableError:
        if isinstance(cause, OSError) and cause.errno == errno.EMFILE:
            return UnreachableError(f"cannot connect: {cause}; raise `ulimit -n`, or use map")
        return UnreachableError(
            f"cannot reach {self._endpoint.url}: {str(cause) or 'timed out'}; check the URL, any "
            "certificates, and that `cloche serve` runs there"
        )

    def lost(self, cause: object) -> SandboxError:
        # A Unix socket is reset only if the server closed it without reading the request.
        was_unread = isinstance(cause, ConnectionResetError | BrokenPipeError) and not self._status
        if was_unread and self._endpoint.socket_path:
            return self.unreachable(cause)
        return ConnectionLostError(
            f"lost contact with {self._endpoint.url}: {str(cause) or 'timed out'}; the code may "
            "have run, so check the URL and the server's log"
        )
