"""One HTTP exchange: the bytes of a call's request, and the parsing of its reply."""

import codecs
import errno
import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import h11

from .._api.result import bytes_from
from .._errors import ConnectionLostError, SandboxError, UnreachableError, error_from
from .call import Call, Listener, Reply
from .endpoint import Endpoint

PIECE = 64 * 1024
CONNECT_SECONDS = 10
SILENCE_SECONDS = 60  # The server sends a heartbeat every 10.
# h11 parses the replies, and accepts an interim (1xx) one only after it has seen a request.
_ANY_REQUEST = h11.Request(method="GET", target="/", headers=[("Host", "")])
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Exchange:
    def __init__(self, endpoint: Endpoint, call: Call) -> None:
        self._endpoint = endpoint
        self._call = call
        self._http = h11.Connection(h11.CLIENT)
        self._http.send(_ANY_REQUEST)
        self._status = 0
        self._unparsed = bytearray()
        self._decoders = {stream: _Utf8Decoder("replace") for stream in call.callbacks}
        self.reply: Reply | None = None
        # A server that refuses a request need not read it all, so this counts only with no reply.
        self.write_error: OSError | None = None

    def request(self) -> Iterator[memoryview]:
        """In pieces of up to PIECE bytes. The first piece reads nothing of a streamed body."""
        for part in self._parts():
            for start in range(0, len(part), PIECE):
                yield memoryview(part)[start : start + PIECE]

    def _parts(self) -> Iterator[bytes]:
        """Not through h11, which is slow. `endpoint_for` has checked the URL and the key."""
        endpoint, call, body = self._endpoint, self._call, self._call.body
        head = f"{call.method} {endpoint.prefix}{call.target} HTTP/1.1\r\n"
        head += f"Host: {endpoint.authority}\r\nConnection: close\r\n"
        head += "Accept: application/x-ndjson, application/json\r\n"
        if endpoint.api_key:
            head += f"Authorization: Bearer {endpoint.api_key}\r\n"
        if call.traceparent:
            head += f"traceparent: {call.traceparent}\r\n"
        size = len(body) if isinstance(body, bytes) else call.size
        if call.method in ("POST", "PUT"):
            framing = "Transfer-Encoding: chunked" if size is None else f"Content-Length: {size}"
            head += f"Content-Type: {call.body_type}\r\n{framing}\r\n"
        start = f"{head}\r\n".encode("ascii")
        if isinstance(body, bytes):
            return iter([start + body] if len(body) < PIECE else [start, body])
        chunks = (b"%x\r\n%b\r\n" % (len(piece), piece) for piece in chain(body, [b""]))
        return chain([start], chunks if size is None else body)

    def feed(self, data: bytes) -> Iterator[tuple[Listener, Any]]:
        """Takes the next bytes, b"" at the end, and yields the callbacks that are due.

        It sets `reply` once that has come, and raises if the reply is an error.
        """
        if self.write_error and not data:
            raise self.lost(self.write_error) from self.write_error
        try:
            yield from self._take(data)
        except SandboxError:
            raise
        except (h11.ProtocolError, ValueError, LookupError, TypeError, AttributeError) as error:
            foreign = f"it answered with HTTP {self._status}, and not as Cloche does"
            cause = foreign if self._status else "it does not speak HTTP"
            raise self.lost(cause if data else "the connection closed") from error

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
            data = bytes_from(event["data"]) if name == stream else b""
            if text := decoder.decode(data, is_last):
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
