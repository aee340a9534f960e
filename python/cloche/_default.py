"""The module's own functions, which share one private server or use CLOCHE_URL."""

import os
import subprocess
from typing import TypeVar

from ._async_client import AsyncClient
from ._async_session import Opening
from ._base import BaseClient
from ._blocking_io import exchange_with
from ._client import Client
from ._endpoint import endpoint_for
from ._lines import Lines
from ._options import Options, SessionOptions
from ._private_server import PrivateServer, find_binary
from ._protocol import Call
from ._result import ExecResult
from ._session import Session
from ._tools import Tools
from ._typing import Unpack

AnyClient = TypeVar("AnyClient", bound=BaseClient)
VARIABLES = ("URL", "API_KEY", "CA", "CERT", "CERT_KEY")

_server = PrivateServer({})
_clients: dict[tuple[object, ...], BaseClient] = {}


def _shared(kind: type[AnyClient]) -> AnyClient:
    """A notebook may change the variables between two calls."""
    key = (kind, *(os.environ.get(f"CLOCHE_{name}") for name in VARIABLES))
    client = _clients.get(key)
    if not isinstance(client, kind):
        client = kind()
        client._private = _server
        _clients[key] = client
    return client


def exec(code: str, **options: Unpack[Options]) -> ExecResult:
    """Runs the code in a fresh sandbox, and returns what it did. See Client.exec."""
    return _shared(Client).exec(code, **options)


async def exec_async(code: str, **options: Unpack[Options]) -> ExecResult:
    """As `exec`. Cancelling the task stops the code."""
    return await _shared(AsyncClient).exec(code, **options)


def session(
    *, tools: Tools = (), detached: bool = False, **options: Unpack[SessionOptions]
) -> Session:
    """Opens a sandbox that keeps its variables and files. See Client.session."""
    return _shared(Client).session(tools=tools, detached=detached, **options)


def session_async(
    *, tools: Tools = (), detached: bool = False, **options: Unpack[SessionOptions]
) -> Opening:
    """As `session`, for `async with` or `await`."""
    return _shared(AsyncClient).session(tools=tools, detached=detached, **options)


def is_enabled() -> bool:
    """Can code run, here or at CLOCHE_URL? It builds nothing, and never raises.

    `cloche doctor` tells why not.
    """
    try:
        if url := os.environ.get("CLOCHE_URL"):
            status = exchange_with(endpoint_for(url), Call(), Lines(), patience=2)
            return status["status"] in ("ready", "starting")
        quiet = subprocess.DEVNULL
        doctor = [find_binary(), "doctor"]
        return subprocess.call(doctor, stdin=quiet, stdout=quiet, stderr=quiet, timeout=40) == 0
    except Exception:
        return False
