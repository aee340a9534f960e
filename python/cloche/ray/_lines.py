"""Connections to a node's server that go through Ray, so that a node opens no port of its own."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import ray

from .._endpoint import Endpoint, Line
from .._errors import ConnectionLostError, NodeLostError, SandboxError, SessionEndedError
from . import _node

_carry: Any = ray.remote(max_retries=0)(_node.carry)
UNREAD_PIECES = 16
END_OF_STREAM = b"\r\n0\r\n\r\n"  # The last chunk, which no line of JSON can hold.


class Placement:
    """Ray chooses a node for the first line. Any others are a session's, and follow it."""

    def __init__(self, settings: Mapping[str, object], options: Mapping[str, Any]) -> None:
        self.endpoint = Endpoint("the Ray cluster", dial=self._dial)
        self._settings, self._options = settings, options
        self._node_id = ""
        self._keeper: Any = None

    def _dial(self, target: str) -> Line:
        is_lease = target.endswith("?hold=true")
        if self._keeper and not is_lease:
            return _KeeperLine(self._keeper, self._lost)
        options = dict(self._options)
        if self._keeper:  # A fork's.
            options = {"num_cpus": 0, "scheduling_strategy": _node.pinned_to(self._node_id)}
        if not is_lease:  # Nobody reads a lease's heartbeats.
            options["_generator_backpressure_num_objects"] = UNREAD_PIECES
        submit = _carry.options(**options).remote
        lost = self._lost if self._keeper else _lost_run
        settle = self._settle if is_lease else None
        return _TaskLine(lambda request: submit(self._settings, request, is_lease), settle, lost)

    def _settle(self, node_id: str, keeper: Any) -> None:
        self._node_id, self._keeper = node_id, keeper

    def _lost(self, cause: str) -> SandboxError:
        return SessionEndedError(
            f"the session has ended with its node {self._node_id[:8]} ({cause}); make a new one"
        )


def _lost_run(cause: str) -> SandboxError:
    return NodeLostError(
        f"the node that had this was lost ({cause}); the code may have run, so see `ray status`"
    )


Loss = Callable[[str], SandboxError]


@contextmanager
def _in_our_terms(lost: Loss, passes_socket_errors: bool = False) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.TaskCancelledError:
        raise ConnectionLostError("the client was closed, which ends its runs") from None
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, SandboxError):
            raise error.cause from None
        if isinstance(error.cause, ConnectionError) and passes_socket_errors:
            raise error.cause from None
        raise lost(repr(error.cause)) from error
    except ray.exceptions.RayError as error:
        raise lost(type(error).__name__) from error


class _TaskLine:
    """The request goes whole, as the argument of a task that holds its CPUs and memory."""

    def __init__(
        self, submit: Callable[[bytes], Any], settle: Callable[[str, Any], None] | None, lost: Loss
    ) -> None:
        self._submit, self._settle, self._lost = submit, settle, lost
        self._request = bytearray()
        self._stream: Any = None
        self._blocks, self._is_closed, self._is_whole = True, False, False

    def sendall(self, data: memoryview, /) -> None:
        self._request += data

    def recv(self, _size: int, /) -> bytes:
        if not self._blocks:
            if ray.wait([self._stream.completed()], timeout=0)[0]:
                return b""
            raise BlockingIOError
        with _in_our_terms(self._lost):
            if self._stream is None:
                self._stream = self._submit(bytes(self._request))
                self._request.clear()
                if self._is_closed:  # By another thread, which found nothing to cancel.
                    self.close()
                if self._settle:
                    self._settle(*self._next())
            piece = bytes(self._next())
        self._is_whole = piece.endswith(END_OF_STREAM)
        return piece

    def _next(self) -> Any:
        if (piece := next(self._stream, None)) is None:
            raise self._lost("its server has gone")
        return ray.get(piece)

    def setblocking(self, flag: bool, /) -> None:
        self._blocks = flag

    def close(self) -> None:
        self._is_closed = True
        # After a whole reply the task ends by itself, which costs far less.
        if self._stream is not None and not self._is_whole and ray.is_initialized():
            ray.cancel(self._stream, recursive=False)


class _KeeperLine:
    """Each piece is a call of the node's keeper, so a transfer of any size holds little."""

    def __init__(self, keeper: Any, lost: Loss) -> None:
        self._keeper, self._lost, self._name = keeper, lost, uuid.uuid4().hex

    def sendall(self, data: memoryview, /) -> None:
        # A server that refuses a request need not read it all.
        with _in_our_terms(self._lost, passes_socket_errors=True):
            ray.get(self._keeper.send.remote(self._name, bytes(data)))

    def recv(self, _size: int, /) -> bytes:
        with _in_our_terms(self._lost):
            return bytes(ray.get(self._keeper.receive.remote(self._name)))

    def setblocking(self, _flag: bool, /) -> None:
        raise TypeError("a lease needs a task, which ends with its driver")

    def close(self) -> None:
        if ray.is_initialized():
            self._keeper.hang_up.remote(self._name)
