"""What runs on a node: an actor that keeps its server, and a task for each run."""

import asyncio
import json
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .._blocking_io import connect, exchange_with
from .._endpoint import Endpoint
from .._errors import SandboxError
from .._lines import Lines
from .._private_server import PrivateServer
from .._protocol import PIECE, SILENCE_SECONDS, Call

LINGER_SECONDS = 60
POLL_SECONDS = 0.2
LARGEST_READ = 16 * PIECE


class Keeper:
    """It outlives the worker that made it, and so ends by itself once it is out of use."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        self._server = PrivateServer(settings)
        self._last_use = time.monotonic()
        self._lines: dict[str, socket.socket] = {}
        self._watch = asyncio.ensure_future(self._end_when_unused())

    async def endpoint(self, instead_of: Endpoint | None = None) -> Endpoint:
        if self._watch.done():
            raise ConnectionError("this keeper is ending")
        self._last_use = time.monotonic()
        current = self._server.current
        return self._server.start(current if current == instead_of else None)

    async def send(self, line: str, data: bytes) -> None:
        if line not in self._lines:
            self._lines[line] = connect(await self.endpoint(), 0)
        await asyncio.get_running_loop().sock_sendall(self._lines[line], data)

    async def receive(self, line: str) -> bytes:
        return await asyncio.get_running_loop().sock_recv(self._lines[line], LARGEST_READ)

    async def hang_up(self, line: str) -> None:
        if connected := self._lines.pop(line, None):
            connected.shutdown(socket.SHUT_RDWR)
            await asyncio.sleep(POLL_SECONDS)  # The loop wakes any reader, and lets go of it.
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
            status = exchange_with(endpoint, Call(), Lines()) if endpoint else {}
        except SandboxError:
            return False
        is_building = status.get("status") == "starting"
        return is_building or any(map(status.get, ("running", "queued", "sessions")))


# By the keepers' names: those that this worker has met, and their last answers, with the time.
_keepers: dict[str, Any] = {}
_answers: dict[str, tuple[Endpoint, float]] = {}


def pinned_to(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _reach_server(settings: Mapping[str, object]) -> tuple[Any, socket.socket]:
    """Nothing has been sent yet, so it is safe to replace a keeper or a server that has gone."""
    context = ray.get_runtime_context()
    # Each job has its own, since a server takes on the variables of the job that starts it.
    name = f"{context.get_job_id()} {context.get_node_id()} {json.dumps(settings, sort_keys=True)}"
    deadline, endpoint = time.monotonic() + SILENCE_SECONDS, None
    while True:
        if name not in _keepers:
            _keepers[name] = (
                ray.remote(Keeper)
                .options(
                    name=name,
                    namespace="cloche",
                    get_if_exists=True,
                    lifetime="detached",
                    num_cpus=0,
                    max_concurrency=100_000,
                    scheduling_strategy=pinned_to(context.get_node_id()),
                )
                .remote(settings)
            )
        try:
            # Asking also tells the keeper that it is still in use.
            if name not in _answers or time.monotonic() - _answers[name][1] > LINGER_SECONDS / 6:
                _answers[name] = ray.get(_keepers[name].endpoint.remote(endpoint)), time.monotonic()
            endpoint = _answers[name][0]
            return _keepers[name], connect(endpoint, POLL_SECONDS)
        except (ray.exceptions.RayActorError, ConnectionError):
            del _keepers[name]
            _answers.pop(name, None)
            if time.monotonic() > deadline:
                raise
            time.sleep(POLL_SECONDS)


def carry(settings: Mapping[str, object], request: bytes, is_lease: bool) -> Iterator[Any]:
    """Yields the reply for as long as that lasts; for a lease, after the node's id and keeper.

    Ray holds the task's CPUs and memory meanwhile. However the task ends, the connection closes,
    which ends the run or the session.
    """
    keeper, line = _reach_server(settings)
    with line:
        if is_lease:
            yield ray.get_runtime_context().get_node_id(), keeper
        line.settimeout(SILENCE_SECONDS)
        with suppress(ConnectionError):  # The reply tells why.
            line.sendall(request)
        line.settimeout(POLL_SECONDS)  # A cancellation arrives only while Python code runs.
        while True:
            with suppress(TimeoutError):
                if not (piece := line.recv(LARGEST_READ)):
                    return
                yield piece
