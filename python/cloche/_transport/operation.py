"""Each of the SDK's operations is written once, as a generator that yields the I/O it needs.

A transport's `perform` does each step, and sends the outcome back or throws its SandboxError in.
Any other exception, such as Ctrl-C or a cancellation, closes the generator.
"""

from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple, TypeVar

from .._protocol.call import Call
from .._protocol.endpoint import Endpoint
from .connections import Connections


class Send(NamedTuple):
    """Makes the call on a new connection, which is among `connections` until the reply."""

    endpoint: Endpoint
    call: Call
    connections: Connections


class Offload(NamedTuple):
    """Local work that blocks, and so must stay off an event loop."""

    work: Callable[[], object]
    writes_files: bool = False  # If so, it ends before a cancelled operation cleans up.


class Sleep(NamedTuple):
    seconds: float


T = TypeVar("T")
Step = Send | Offload | Sleep
Operation = Generator[Step, Any, T]


def offload(work: Callable[[], T]) -> Operation[T]:
    """An Offload whose outcome keeps its type."""
    outcome: T = yield Offload(work)
    return outcome


def encode(make: Callable[[Mapping[str, Any]], Call], fields: Mapping[str, Any]) -> Operation[Call]:
    """Makes a call from the fields, as an Offload if they may name local files."""
    if fields.get("files") is None and fields.get("requirements") is None:
        return make(fields)
    return (yield from offload(lambda: make(fields)))
