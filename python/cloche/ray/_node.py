"""What runs on a node: an actor that owns the node's server, and a task for each run."""

import asyncio
import json
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .._errors import SandboxError
from .._protocol.call import Call
from .._protocol.endpoint import Endpoint
from .._protocol.exchange import PIECE, SILENCE_SECONDS
from .._server.private import PrivateServer
from .._transport import blocking
from .._transport.connections import Connections

LINGER_SECONDS = 60
POLL_SECONDS = 0.2
LARGEST_READ = 16 * PIECE


class ServerActor:
    """A detached actor: it outlives the worker that made it, and ends itself once it is idle."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        self._server = PrivateServer(settings)
        self._last_use = time.monotonic()
        self._connections: dict[str, socket.socket] = {}
        self._watch = asyncio.ensure_future(self._end_when_unused())

    async def endpoint(self, instead_of: Endpoint | None = None) -> Endpoint:
        if self._watch.done():
            raise ConnectionError("this actor is ending")
        self._last_use = time.monotonic()
        current = self._server.current
        return self._server.start(current if current == instead_of else None)

    async def send(self, name: str, data: bytes) -> None:
        if name not in self._connections:
            self._connections[name] = blocking.connect(await self.endpoint(), 0)
        await asyncio.get_running_loop().sock_sendall(self._connections[name], data)

    async def receive(self, name: str) -> bytes:
        return await asyncio.get_running_loop().sock_recv(self._connections[name], LARGEST_READ)

    async def hang_up(self, name: str) -> None:
        if connected := self._connections.pop(name, None):
            connected.shutdown(socket.SHUT_RDWR)
            await asyncio.sleep(POLL_SECONDS)  # Lets the loop wake and unregister any reader.
            connected.close()

    async def _end_when_unused(self) -> None:
        while time.monotonic() - self._last_use < LINGER_SECONDS:
            await asyncio.sleep(LINGER_SECONDS / 6)
            if await asyncio.to_thread(self._has_work):
                self._last_use = time.monotonic()
        self._server.close()
        ray.kill(ray.get_runtime_context().current_actor)

    def _has_work(self) -> bool:
        try:
            endpoint = self._server.current
            status = blocking.send(endpoint, Call(), Connections()) if endpoint else {}
        except SandboxError:
            return False
        is_building = status.get("status") == "starting"
        return is_building or any(map(status.get, ("running", "queued", "sessions")))


# By name: the actors that this worker has used, and the endpoint that each last gave, and when.
_actors: dict[str, Any] = {}
_asked: dict[str, tuple[Endpoint, float]] = {}


def pinned_to(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _reach_server(settings: Mapping[str, object]) -> tuple[Any, socket.socket]:
    """Nothing has been sent yet, so it is safe to replace an actor or a server that has gone."""
    context = ray.get_runtime_context()
    # Each job has its own, since a server takes on the variables of the job that starts it.
    name = f"{context.get_job_id()} {context.get_node_id()} {json.dumps(settings, sort_keys=True)}"
    deadline, endpoint = time.monotonic() + SILENCE_SECONDS, None
    while True:
        if name not in _actors:
            actor = ray.remote(ServerActor).options(
                name=name,
                namespace="cloche",
                get_if_exists=True,
                lifetime="detached",
                num_cpus=0,
                max_concurrency=100_000,
                scheduling_strategy=pinned_to(context.get_node_id()),
            )
            _actors[name] = actor.remote(settings)
        try:
            # Asking also tells the actor that it is still in use.
            if name not in _asked or time.monotonic() - _asked[name][1] > LINGER_SECONDS / 6:
                _asked[name] = ray.get(_actors[name].endpoint.remote(endpoint)), time.monotonic()
            endpoint = _asked[name][0]
            return _actors[name], blocking.connect(endpoint, POLL_SECONDS)
        except (ray.exceptions.RayActorError, ConnectionError):
            del _actors[name]
            _asked.pop(name, None)
            if time.monotonic() > deadline:
                raise
            time.sleep(POLL_SECONDS)


def relay(settings: Mapping[str, object], is_lease: bool, request: bytes) -> Iterator[Any]:
    """Yields the pieces of the reply. For a lease, it first yields the node's id and actor.

    Ray holds the task's CPUs and memory meanwhile. However the task ends, the connection closes,
    which ends the run or the session.
    """
    actor, connection = _reach_server(settings)
    with connection:
        if is_lease:
            yield ray.get_runtime_context().get_node_id(), actor
        connection.settimeout(SILENCE_SECONDS)
        with suppress(ConnectionError):  # The reply tells why.
            connection.sendall(request)
        connection.settimeout(POLL_SECONDS)  # A cancellation arrives only while Python code runs.
        while True:
            with suppress(TimeoutError):
                if not (piece := connection.recv(LARGEST_READ)):
                    return
                yield piece
