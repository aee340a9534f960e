"""The module's own functions, which share one private server or use CLOCHE_URL."""

import os
import subprocess
from collections.abc import Sequence
from typing import TypeVar

from .._api.judgement import Judgement
from .._api.options import Case, JudgeOptions, Options, SessionOptions
from .._api.result import ExecResult
from .._protocol.call import Call
from .._protocol.endpoint import endpoint_for
from .._server.private import PrivateServer, find_binary
from .._session.aio import Opening
from .._session.blocking import Session
from .._session.tools import Tools
from .._transport.blocking import send
from .._transport.connections import Connections
from .._typing import Unpack
from .aio import AsyncClient
from .base import BaseClient
from .blocking import Client

AnyClient = TypeVar("AnyClient", bound=BaseClient)
VARIABLES = ("URL", "API_KEY", "CA", "CERT", "CERT_KEY")

_server = PrivateServer({})
_clients: dict[tuple[object, ...], BaseClient] = {}


def _shared(kind: type[AnyClient]) -> AnyClient:
    """One client for each setting of the variables, which may change between two calls."""
    key = (kind, *(os.environ.get(f"CLOCHE_{name}") for name in VARIABLES))
    client = _clients.get(key)
    if not isinstance(client, kind):
        client = kind()
        client._link.private = _server
        _clients[key] = client
    return client


def exec(code: str, **options: Unpack[Options]) -> ExecResult:
    """Runs the code in a fresh sandbox, and returns what it did. See Client.exec."""
    return _shared(Client).exec(code, **options)


async def exec_async(code: str, **options: Unpack[Options]) -> ExecResult:
    """As `exec`. Cancelling the task stops the code."""
    return await _shared(AsyncClient).exec(code, **options)


def judge(code: str, tests: Sequence[Case], **options: Unpack[JudgeOptions]) -> Judgement:
    """Runs the code once for each test, and gives each a verdict. See Client.judge."""
    return _shared(Client).judge(code, tests, **options)


async def judge_async(
    code: str, tests: Sequence[Case], **options: Unpack[JudgeOptions]
) -> Judgement:
    """As `judge`. Cancelling the task stops the code."""
    return await _shared(AsyncClient).judge(code, tests, **options)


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
            status = send(endpoint_for(url), Call(), Connections(), timeout=2)
            return status["status"] in ("ready", "starting")
        quiet = subprocess.DEVNULL
        doctor = [find_binary(), "doctor"]
        return subprocess.call(doctor, stdin=quiet, stdout=quiet, stderr=quiet, timeout=40) == 0
    except Exception:
        return False
