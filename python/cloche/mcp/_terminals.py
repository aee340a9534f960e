"""The MCP tools for programs that keep running, or that ask questions."""

import time
from contextlib import suppress

from mcp.server.mcpserver.exceptions import ToolError

import cloche
from cloche._api.text import as_on_a_screen

from ._workspace import Workspace

MOST_CHARS = 20_000
QUIET_SECONDS = 0.5
LONGEST_WAIT = 300


class Terminals:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._handles: dict[tuple[str, int], cloche.AsyncCommand] = {}

    async def start_terminal(
        self, argv: list[str] | None = None, cwd: str | None = None, wait: float = 5
    ) -> str:
        """Start a server, a debugger or any program that keeps running; by default a shell.

        You get its number, and what it prints until it pauses or `wait` seconds have passed.
        """
        async with self._workspace.use() as session:
            terminal = await session.terminal(argv, 160, 50, cwd=cwd)
            self._handles[session.id, terminal.number] = terminal
            return f"[terminal {terminal.number}]\n{await _output_of(terminal, wait)}"

    async def use_terminal(self, number: int, keys: str = "", wait: float = 5) -> str:
        """Type in a terminal, and get its new output. Enter is \\n, and Ctrl-C is \\u0003."""
        async with self._workspace.use() as session:
            if not (terminal := self._handles.get((session.id, number))):
                raise ToolError(f"there is no terminal {number}; see list_terminals")
            with suppress(BrokenPipeError):  # It has ended, which the output will tell.
                await terminal.write(keys)
            return await _output_of(terminal, wait)

    async def list_terminals(self) -> str:
        """List the terminals that are still running."""
        async with self._workspace.use() as session:
            running = [one for one in await session.commands() if not await one.poll()]
        return "\n".join(f"{one.number}: {' '.join(one.argv)}" for one in running) or "none"


async def _output_of(terminal: cloche.AsyncCommand, wait: float) -> str:
    deadline, shown = time.monotonic() + min(wait, LONGEST_WAIT), b""
    while True:
        left = max(deadline - time.monotonic(), 0)
        piece = await terminal.read(min(left, QUIET_SECONDS) if shown else left)
        shown = (shown + piece.stdout_bytes)[-4 * MOST_CHARS :]
        if piece.ended or not piece.stdout_bytes or left == 0:
            break
    text = as_on_a_screen(shown.decode(errors="replace"))
    if len(text) > MOST_CHARS:
        text = "[earlier output is left out]\n" + text[-MOST_CHARS:]
    if piece.ended:
        return f"{text}\n[it has ended, with exit code {(await terminal.wait()).exit_code}]"
    return text or "[no new output]"
