"""Connections to a node's server that go through Ray, so that a node opens no port of its own."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray

from .._errors import ConnectionLostError, NodeLostError, SandboxError, SessionEndedError
from .._protocol.endpoint import Connection, Endpoint
from . import _node

_relay: Any = ray.remote(max_retries=0)(_node.relay)
MakeError = Callable[[str], SandboxError]
OnPlaced = Callable[[str, Any], None] | None
UNREAD_PIECES = 16
END_OF_STREAM = b"\r\n0\r\n\r\n"  # The last chunk, which no line of JSON can hold.


class Placement:
    """Ray chooses a node for the first connection. A session's later ones go to that node."""

    def __init__(self, settings: Mapping[str, object], options: Mapping[str, Any]) -> None:
        self.endpoint = Endpoint("the Ray cluster", dial=self._dial)
        self._settings, self._options = settings, options
        self._node_id = ""
        self._actor: Any = None

    def _dial(self, is_lease: bool) -> Connection:
        if self._actor and not is_lease:
            return _ActorConnection(self._actor, self._lost)
        options = dict(self._options)
        if self._actor:  # The lease of a fork, which stays on its parent's node.
            options = {"num_cpus": 0, "scheduling_strategy": _node.pinned_to(self._node_id)}
        if not is_lease:  # Nobody reads a lease's heartbeats.
            options["_generator_backpressure_num_objects"] = UNREAD_PIECES
        submit = partial(_relay.options(**options).remote, self._settings, is_lease)
        lost = self._lost if self._actor else _lost_run
        return _TaskConnection(submit, self._on_placed if is_lease else None, lost)

    def _on_placed(self, node_id: str, actor: Any) -> None:
        self._node_id, self._actor = node_id, actor

    def _lost(self, cause: str) -> SandboxError:
        return SessionEndedError(
            f"the session has ended with its node {self._node_id[:8]} ({cause}); make a new one"
        )


def _lost_run(cause: str) -> SandboxError:
    return NodeLostError(
        f"the node that had this was lost ({cause}); the code may have run, so see `ray status`"
    )


@contextmanager
def _translating_errors(lost: MakeError, passed_on: Any = SandboxError) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.TaskCancelledError:
        raise ConnectionLostError("the client was closed, which ends its runs") from None
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, passed_on):
            raise error.cause from None
        raise lost(repr(error.cause)) from error
    except ray.exceptions.RayError as error:
        raise lost(type(error).__name__) from error


class _TaskConnection:
    """Sends the whole request as the argument of a task, which holds the run's resources."""

    def __init__(self, submit: Callable[[bytes], Any], placed: OnPlaced, lost: MakeError) -> None:
        self._submit, self._on_placed, self._lost = submit, placed, lost
        self._request = bytearray()
        self._stream: Any = None
        self._blocks, self._is_closed, self._is_whole = True, False, False

    def send(self, data: memoryview, /) -> int:
        self._request += data
        return len(data)

    def recv(self, _size: int, /) -> bytes:
        if not self._blocks:
            if ray.wait([self._stream.completed()], timeout=0)[0]:
                return b""
            raise BlockingIOError
        with _translating_errors(self._lost):
            if self._stream is None:
                self._stream = self._submit(bytes(self._request))
                self._request.clear()
                if self._is_closed:  # By another thread, which found nothing to cancel.
                    self.close()
                if self._on_placed:
                    self._on_placed(*self._next())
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


class _ActorConnection:
    """Each piece is one call of the node's actor, so a large transfer needs little memory."""

    def __init__(self, actor: Any, lost: MakeError) -> None:
        self._actor, self._lost, self._name = actor, lost, uuid.uuid4().hex

    def send(self, data: memoryview, /) -> int:
        # A server that refuses a request need not read it all.
        with _translating_errors(self._lost, (SandboxError, ConnectionError)):
            ray.get(self._actor.send.remote(self._name, bytes(data)))
        return len(data)

    def recv(self, _size: int, /) -> bytes:
        with _translating_errors(self._lost):
            return bytes(ray.get(self._actor.receive.remote(self._name)))

    def setblocking(self, _flag: bool, /) -> None:
        raise TypeError("a lease needs a task, which ends with its driver")

    def close(self) -> None:
        if ray.is_initialized():
            self._actor.hang_up.remote(self._name)
