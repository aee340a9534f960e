"""What a session and its commands can do. The methods of Session and Command describe each."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any
from urllib.parse import quote, urlencode

from .._api.options import Data, PortMapping
from .._api.records import Cell, Checkpoint, Output, SessionInfo, info_from, output_from
from .._api.request import bytes_of
from .._api.result import ExecResult, ExposedPort, build, result_from
from .._errors import (
    BusyError,
    InvalidRequestError,
    NotFoundError,
    SessionEndedError,
    UnreachableError,
)
from .._protocol.call import Call, Listener, Reply, post, run_call
from .._protocol.endpoint import Endpoint, File
from .._server.link import ServerLink
from .._transport.operation import Operation, Send, encode
from .tools import Toolbox, answering, failure

LARGEST_WRITE = 512 * 1024
LOGIN_SHELL = "sh", "-c", "command -v bash > /dev/null && exec bash -l; exec sh -l"

Position = tuple[int, int]


class SessionOperations:
    def __init__(self, link: ServerLink, endpoint: Endpoint, reply: Reply, tools: Toolbox) -> None:
        self.link, self._endpoint, self.description, self.tools = link, endpoint, reply, tools
        self.id: str = reply["id"]
        self._process = os.getpid()
        if reply.get("detached"):
            link.private.expect_saves()

    def ask(self, call: Call) -> Operation[Reply]:
        """Sends a call whose target is relative to the session's path."""
        if self.link.connections.closed.is_set():
            raise SessionEndedError("the session's client was closed; make a new one")
        call.target = path_of(self.id) + call.target
        try:
            reply: Reply = yield Send(self._endpoint, call, self.link.connections)
        except UnreachableError as error:
            if not self.link.has_lost_private_server(error, call):
                raise
            if not self.description.get("detached"):
                problem = "the session has ended with its server; make a new one"
                raise SessionEndedError(problem) from error
            _, self._endpoint = yield from self.link.send(Call(path_of(self.id)))
            self.link.private.expect_saves()
            if not isinstance(call.body, bytes):  # A part of it may have been read.
                raise
            reply = yield Send(self._endpoint, call, self.link.connections)
        return reply

    def _ask_in_turn(self, call: Call) -> Operation[Reply]:
        """For a call that waits for the running cell, which would deadlock inside a tool."""
        if self.id in answering.get():
            raise InvalidRequestError(
                "a tool cannot wait for the cell that is waiting for it; use a command, or another "
                "session"
            )
        return self.ask(call)

    def execute(self, fields: Mapping[str, Any], on_tool_call: Listener) -> Operation[ExecResult]:
        call = run_call("/execute", fields)
        call.listeners = {"tool_call": on_tool_call}
        return result_from((yield from self._ask_in_turn(call)))

    def answer(self, tool_call: Mapping[str, Any], answer: bytes) -> Operation[None]:
        with suppress(NotFoundError):  # The cell has stopped waiting.
            target = f"/calls/{int(tool_call['call'])}"
            try:
                yield from self.ask(Call(target, "POST", answer))
            except (InvalidRequestError, BusyError) as error:  # It is too large for the server.
                yield from self.ask(Call(target, "POST", failure(error)))

    def command(self, fields: Mapping[str, Any]) -> "Operation[ExecResult | CommandOperations]":
        call = run_call("/commands", fields)
        if not fields["background"]:
            return result_from((yield from self.ask(call)))
        if call.callbacks:
            raise InvalidRequestError("a background command takes no callbacks; use its `read`")
        number = (yield from self.ask(call))["command"]
        return CommandOperations(self, number, list(map(os.fspath, fields["argv"])))

    def terminal(
        self, argv: Sequence[File] | None, size: Mapping[str, int], fields: Mapping[str, Any]
    ) -> "Operation[CommandOperations]":
        argv = LOGIN_SHELL if argv is None else argv
        started = yield from self.command(
            {**fields, "argv": argv, "terminal": size, "background": True}
        )
        assert isinstance(started, CommandOperations)
        return started

    def commands(self) -> "Operation[list[CommandOperations]]":
        listed = (yield from self.ask(Call("/commands")))["commands"]
        return [CommandOperations(self, one["command"], one["argv"], (0, 0)) for one in listed]

    def install(self, packages: Sequence[object], options: Mapping[str, Any]) -> Operation[None]:
        groups = (one if isinstance(one, list | tuple | set) else [one] for one in packages)
        call = yield from encode(
            partial(post, "/install"), {**options, "packages": [*chain(*groups)]}
        )
        yield from self._ask_in_turn(call)

    def summary(self, max_chars: int) -> Operation[str]:
        call = Call("/summary?" + urlencode({"max_chars": max_chars}))
        return str((yield from self._ask_in_turn(call))["summary"])

    def history(self) -> Operation[list[Cell]]:
        return [build(Cell, cell) for cell in (yield from self.ask(Call("/history")))["history"]]

    def info(self) -> Operation[SessionInfo]:
        return info_from((yield from self.ask(Call(""))))

    def background_output(self) -> Operation[Output]:
        return output_from((yield from self.ask(post("/background_output", {}))))

    def interrupt(self) -> Operation[bool]:
        return bool((yield from self.ask(post("/interrupt", {})))["interrupted"])

    def reset(self, language: str | None, context: str | None) -> Operation[object]:
        fields = {"language": language} | ({} if context is None else {"context": context})
        return self._ask_in_turn(post("/reset", fields))

    def checkpoint(self) -> Operation[Checkpoint]:
        return build(Checkpoint, (yield from self._ask_in_turn(post("/checkpoints", {}))))

    def checkpoints(self) -> Operation[list[Checkpoint]]:
        reply = yield from self.ask(Call("/checkpoints"))
        return [build(Checkpoint, one) for one in reply["checkpoints"]]

    def discard(self, checkpoint: Checkpoint | str) -> Operation[object]:
        return self.ask(Call(f"/checkpoints/{_id_of(checkpoint)}", "DELETE"))

    def rollback(self, checkpoint: Checkpoint | str | None) -> Operation[object]:
        return self._ask_in_turn(post("/rollback", _checkpoint_field(checkpoint)))

    def fork(
        self, count: int, checkpoint: Checkpoint | str | None, detached: bool
    ) -> "Operation[list[SessionOperations]]":
        call = post("/fork", {"count": count, **_checkpoint_field(checkpoint)})
        if not detached:
            self.link.leases.request(call, "sessions")
        forks = (yield from self._ask_in_turn(call))["sessions"]
        return [SessionOperations(self.link, self._endpoint, one, self.tools) for one in forks]

    def reboot(self) -> Operation[object]:
        return self._ask_in_turn(post("/reboot", {}))

    def set_lifetime(self, seconds: float, then: str) -> Operation[object]:
        return self.ask(post("/lifetime", {"seconds": seconds, "then": then}))

    def set_network(self, options: Mapping[str, Any]) -> Operation[object]:
        return self.ask(post("/network", options))

    def expose(self, port: int | str | PortMapping) -> Operation[ExposedPort]:
        self.description = yield from self.ask(post("/ports", {"port": port}))
        return build(ExposedPort, self.description["port"])

    def unexpose(self, port: int | ExposedPort, protocol: str) -> Operation[None]:
        if isinstance(port, ExposedPort):
            protocol, port = port.protocol, port.internal
        target = f"/ports/{quote(str(port), safe='')}?{urlencode({'protocol': protocol})}"
        self.description = yield from self.ask(Call(target, "DELETE"))

    def port_url(self, port: int, expires_in: int | None) -> Operation[str]:
        call = post(f"/ports/{quote(str(port), safe='')}/url", {"expires_in": expires_in})
        return str((yield from self.ask(call))["url"])

    def commit(self, name: str, changes_only: bool) -> Operation[object]:
        return self.ask(post("/commit", {"name": name, "changes_only": changes_only}))

    def pause(self) -> Operation[object]:
        return self._ask_in_turn(post("/pause", {}))

    def close(self) -> Operation[None]:
        try:
            with suppress(SessionEndedError, NotFoundError):
                yield from self.ask(Call("", "DELETE"))
        finally:
            self.link.leases.release(self.id)

    def leave_with_block(self) -> Operation[None]:
        if os.getpid() == self._process:  # A forked child must not end its parent's session.
            yield from self.close()


class CommandOperations:
    def __init__(
        self,
        session: SessionOperations,
        number: int,
        argv: list[str],
        position: Position | None = None,
    ) -> None:
        """With no `position`, it takes the unread output, of which the server keeps track."""
        self.session, self.number, self.argv, self._position = session, number, argv, position

    def read(self, timeout: float | None, since: Position | None) -> Operation[Output]:
        since = since or self._position
        fields = {"since": list(since)} if since else {}
        output = output_from((yield from self._ask("read", timeout=timeout, **fields)))
        self._position = since and output.position
        return output

    def write(self, data: Data) -> Operation[None]:
        content = memoryview(bytes(bytes_of(data)))
        for start in range(0, len(content), LARGEST_WRITE):
            yield from self._ask("write", stdin=content[start : start + LARGEST_WRITE])

    def close_stdin(self) -> Operation[object]:
        return self._ask("write", close=True)

    def wait(self, timeout: float | None) -> Operation[ExecResult]:
        if result := (yield from self.poll(timeout)):
            return result
        raise TimeoutError(f"the command is still running after {timeout} s; wait more, or kill it")

    def poll(self, timeout: float | None = 0) -> Operation[ExecResult | None]:
        result = (yield from self._ask("wait", timeout=timeout))["result"]
        return result_from(result) if result else None

    def resize(self, cols: int, rows: int) -> Operation[object]:
        return self._ask("resize", cols=cols, rows=rows)

    def kill(self, signal: int) -> Operation[object]:
        return self._ask("kill", signal=signal)

    def _ask(self, verb: str, **fields: object) -> Operation[Reply]:
        return self.session.ask(post(f"/commands/{self.number}/{verb}", fields))


def path_of(session_id: str) -> str:
    if not _is_id(session_id):
        raise NotFoundError(f"{session_id!r} is not a session's id; take one from `sessions()`")
    return f"/v1/sessions/{session_id}"


def _is_id(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[\w-]{1,100}", text, re.ASCII))


def _id_of(checkpoint: Checkpoint | str) -> str:
    name = checkpoint.id if isinstance(checkpoint, Checkpoint) else checkpoint
    if not _is_id(name):
        raise NotFoundError(f"{name!r} is not a checkpoint; take one from `checkpoints()`")
    return name


def _checkpoint_field(checkpoint: Checkpoint | str | None) -> dict[str, str]:
    return {} if checkpoint is None else {"checkpoint": _id_of(checkpoint)}
