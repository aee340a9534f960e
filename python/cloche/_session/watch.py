"""Follows the changes in a folder, which a background command writes as lines of JSON."""

import json
import time
from contextlib import suppress

from .._api.records import FileEvent
from .._errors import SESSION_IS_GONE
from .._protocol.endpoint import File
from .._transport.operation import Operation
from .files import Files, act_on
from .operations import CommandOperations


class WatchOperations:
    def __init__(self, command: CommandOperations) -> None:
        self._command, self._partial = command, b""
        self.has_ended = False

    def read(self, timeout: float | None) -> Operation[list[FileEvent]]:
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            left = deadline and max(deadline - time.monotonic(), 0)
            output = yield from self._command.read(left, None)
            self.has_ended = output.ended
            *lines, self._partial = (self._partial + output.stdout_bytes).split(b"\n")
            if output.truncated:  # The server has dropped what nobody read.
                return [FileEvent("overflow", "")]
            found = (json.loads(line.decode(errors="surrogateescape")) for line in lines)
            events = [FileEvent(it["kind"], it["path"]) for it in found if it["kind"] != "ready"]
            if events or self.has_ended or left == 0:
                return events

    def close(self) -> Operation[None]:
        with suppress(*SESSION_IS_GONE):
            yield from self._command.kill(9)


def start_watch(files: Files, path: File, recursive: bool) -> Operation[WatchOperations]:
    number = (yield from act_on(files, "watch", path, recursive=recursive))["command"]
    return WatchOperations(CommandOperations(files.session, number, ["watch", str(path)], (0, 0)))
