"""One HTTP exchange, without input or output, so that both clients share it."""

import codecs
import errno
import json
from collections.abc import Iterator, Mapping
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
from ._request import Callback, encode_request
from ._result import bytes_from

PIECE = 64 * 1024
CONNECT_SECONDS = 10
SILENCE_SECONDS = 60  # The server sends a heartbeat every 10.


class Call:
    """A request, and who gets its output."""

    def __init__(self, fields: Mapping[str, Any] | None = None) -> None:
        """Without fields it asks for the server's status."""
        given = {name: (fields or {}).get(f"on_{name}") for name in ("stdout", "stderr")}
        self.callbacks: dict[str, Callback] = {k: v for k, v in given.items() if v is not None}
        if not all(map(callable, self.callbacks.values())):
            raise InvalidRequestError("on_stdout and on_stderr must be functions of one string")
        self.has_begun = False  # Once output has come, an error may be a callback's own.
        self.body = b"" if fields is None else encode_request(fields)
        self.target = "/v1/status" if fields is None else "/execute"
        if fields is not None and not self.callbacks:
            self.target += "?output=false"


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

    def request(self) -> bytes:
        endpoint, call = self._endpoint, self._call
        headers = [
            ("Host", endpoint.authority),
            ("Accept", "application/x-ndjson, application/json"),
            ("Connection", "close"),
        ]
        if endpoint.api_key:
            headers.append(("Authorization", f"Bearer {endpoint.api_key}"))
        if call.body:
            headers += [
                ("Content-Type", "application/json"),
                ("Content-Length", str(len(call.body))),
            ]
        method = "POST" if call.body else "GET"
        head = h11.Request(method=method, target=endpoint.prefix + call.target, headers=headers)
        return self._http.send(head) + call.body

    def feed(self, data: bytes) -> Iterator[tuple[Callback, str]]:
        """Takes the next bytes, b"" at the end, and yields the callbacks that are due.

        It sets `reply` once that has come, and raises if the reply is an error.
        """
        try:
            for line in self._lines(data):
                yield from self._handle(json.loads(line))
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

    def _lines(self, data: bytes) -> Iterator[bytes]:
        self._http.receive_data(data)
        while self.reply is None and (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Response):
                self._status = event.status_code
            elif isinstance(event, h11.Data):
                *ends, rest = event.data.split(b"\n")
                for end in ends:
                    line, self._unparsed = self._unparsed + end, bytearray()
                    yield bytes(line)
                self._unparsed += rest
            elif not isinstance(event, h11.InformationalResponse):
                raise ValueError("the reply ended without a result")

    def _handle(self, event: dict[str, Any]) -> Iterator[tuple[Callback, str]]:
        if "error" in event:
            raise error_from(event["error"])
        name = event.get("event")
        is_last = name == "result" or (name is None and "pools" in event)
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
