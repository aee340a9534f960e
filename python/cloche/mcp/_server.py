"""The MCP tools. Their docstrings are what the model reads."""

import asyncio
import base64
import codecs
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent, Tool, ToolAnnotations

import cloche
from cloche.integrations._prompt import text_of_step

from ._terminals import MOST_CHARS, Terminals
from ._workspace import Workspace

MOST_IMAGES = 8
LARGEST_IMAGE = 2**20
MOST_LISTED = 500
IMAGE_TYPES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}

INSTRUCTIONS = """\
A private Linux sandbox with {network}. Files and variables last from one call to the next.
The description of run_code says what is installed, and where paths start."""
# A client gives up on a slow list of tools, and a first start may have to build the image.
LONGEST_WAIT_TO_DESCRIBE = 15


def _text(text: str) -> TextContent:
    return TextContent(text=text.encode(errors="backslashreplace").decode())


def _image(data: bytes) -> ImageContent | None:
    kinds = [kind for magic, kind in IMAGE_TYPES.items() if data.startswith(magic)]
    if not kinds or len(data) > LARGEST_IMAGE:
        return None
    return ImageContent(data=base64.b64encode(data).decode(), mime_type=kinds[0])


async def _report(session: cloche.AsyncSession, result: cloche.ExecResult) -> CallToolResult:
    images = [image for image in map(_image, result.images) if image][:MOST_IMAGES]
    text = await text_of_step(session, result, MOST_CHARS)
    content: list[ContentBlock] = [_text(text), *images]
    if left_out := len(result.images) - len(images):
        advice = f"{left_out} images left out: show up to {MOST_IMAGES}, of 1 MiB each"
        content.append(_text(advice))
    return CallToolResult(content=content, is_error=not result.ok)


class Tools:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    async def run_code(
        self, code: str, language: str = "python", timeout: float | None = None
    ) -> CallToolResult:
        """Run code as a notebook cell. Each language keeps its variables, and all share the files.

        You get the output, the value of the last expression, and matplotlib figures as images.
        Python cells may use IPython's magics and `!command`.
        `language` is python, javascript, typescript or shell. `timeout` is in seconds.
        """
        async with self._workspace.use() as session:
            result = await session.exec(code, language=language, timeout=timeout)
            return await _report(session, result)

    async def run_command(
        self,
        argv: list[str],
        cwd: str | None = None,
        stdin: str = "",
        timeout: float | None = None,
        user: str | None = None,
    ) -> CallToolResult:
        """Run a program, such as ["pytest", "-q"]. For pipes and globs, use run_code with shell."""
        async with self._workspace.use() as session:
            result = await session.command(argv, cwd=cwd, stdin=stdin, timeout=timeout, user=user)
            return await _report(session, result)

    async def install_packages(self, packages: list[str], language: str = "python") -> str:
        """Install packages such as ["polars", "rich>=13"]: from PyPI, or for javascript from npm.

        It needs no network, and keeps the variables. Only popular packages are allowed.
        """
        async with self._workspace.use() as session:
            await session.install(packages, language=language)
        return f"installed {', '.join(packages)}"

    async def read_file(self, path: str, offset: int = 0) -> CallToolResult:
        """Read a text file, 20,000 bytes at a time from `offset`, or look at a PNG, JPEG or GIF."""
        data = await self._read(path, offset, MOST_CHARS + 1)
        if offset == 0 and _image(data):
            if image := _image(await self._read(path, 0, LARGEST_IMAGE + 1)):
                return CallToolResult(content=[image])
            raise ToolError("the image is larger than 1 MiB; make a smaller copy with code")
        if b"\0" in data:
            raise ToolError("the file is not UTF-8 text; look into it with code")
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        has_more = len(data) > MOST_CHARS
        text = decoder.decode(data[:MOST_CHARS], final=not has_more)
        if has_more:
            text += f"\n[more follows at offset {offset + MOST_CHARS - len(decoder.getstate()[0])}]"
        return CallToolResult(content=[_text(text)])

    async def write_file(
        self, path: str, content: str, encoding: Literal["text", "base64"] = "text"
    ) -> str:
        """Create or replace a file, and make the folders on the way."""
        try:
            is_text, packed = encoding == "text", "".join(content.split())
            data = content.encode() if is_text else base64.b64decode(packed, validate=True)
        except ValueError as error:
            raise ToolError(f"the content is not valid {encoding}: {error}") from error
        async with self._workspace.use() as session:
            await session.write_file(path, data)
        return f"wrote {len(data)} bytes"

    async def list_files(self, path: str = ".") -> CallToolResult:
        """List a folder."""
        async with self._workspace.use() as session:
            files = await session.list_files(path)
        lines = [f"{f.name}/" if f.is_dir else f"{f.name} ({f.size} bytes)" for f in files]
        if len(lines) > MOST_LISTED:
            lines[MOST_LISTED:] = [f"[{len(lines) - MOST_LISTED} more]"]
        return CallToolResult(content=[_text("\n".join(lines) or "the folder is empty")])

    async def _read(self, path: str, offset: int, count: int) -> bytes:
        """Reads a range in the guest, so that a large file is never transferred whole."""
        if offset < 0:
            raise ToolError("offset must not be negative")
        async with self._workspace.use() as session:
            path = f"{(await session.info()).home}{path[1:]}" if path.startswith("~/") else path
            argv = ["dd", f"if={path}", f"skip={offset}", f"count={count}", "bs=64K", "status=none"]
            result = await session.command(
                [*argv, "iflag=skip_bytes,count_bytes"], limits={"max_stdout": count}
            )
        if not result.ok:
            raise ToolError(result.reason or result.stderr.removeprefix("dd: ").strip())
        return result.stdout_bytes


class Server(MCPServer[None]):
    """Adds an account of the sandbox to the description of `run_code`."""

    def __init__(self, workspace: Workspace, instructions: str) -> None:
        super().__init__(
            "cloche", instructions=instructions, version=cloche.__version__, log_level="WARNING"
        )
        self._workspace = workspace
        self._account: asyncio.Task[str] | None = None

    async def list_tools(self) -> list[Tool]:
        self._account = account = self._account or asyncio.create_task(self._workspace.describe())
        await asyncio.wait([account], timeout=LONGEST_WAIT_TO_DESCRIBE)
        tools = await super().list_tools()
        if account.done() and account.exception():  # The first call will report the cause.
            self._account = None
        elif account.done():
            [run_code] = (tool for tool in tools if tool.name == "run_code")
            run_code.description = f"{run_code.description}\n{account.result()}"
        return tools


async def serve(
    client: cloche.AsyncClient,
    options: cloche.SessionOptions,
    uploads: Sequence[Path],
    image: str | None,
    opens_ports: bool,
) -> None:
    network = "access to the internet" if options.get("allow_network") else ""
    if domains := options.get("allowed_domains"):
        network = f"access to {', '.join(domains)} alone"
    if network != "access to the internet" and (
        options.get("allow_registries") or options.get("secrets")
    ):
        network = "a limited network"
    workspace = Workspace(client, options, uploads)
    server = Server(workspace, INSTRUCTIONS.format(network=network or "no network"))
    tools = Tools(workspace)
    terminals = Terminals(workspace)

    async def save_image() -> str:
        """Keep the sandbox's files as they are now, as an image for later sandboxes."""
        async with workspace.use() as session:
            await session.commit(str(image))
        return f"saved as {image}"

    async def open_port(port: int) -> str:
        """Get a URL at which the user can see a web server that runs in the sandbox."""
        async with workspace.use() as session:
            if os.environ.get("CLOCHE_URL", "").startswith("http"):
                return await session.port_url(port)
            return (await session.expose(port)).url

    reading = tools.read_file, tools.list_files, terminals.list_terminals
    writing: list[Callable[..., object]] = [tools.run_code, tools.run_command, tools.write_file]
    writing += tools.install_packages, terminals.start_terminal, terminals.use_terminal
    writing += [save_image] if image else []
    writing += [open_port] if opens_ports else []
    for tool in (*writing, *reading):
        goes_out = tool == tools.install_packages or (bool(network) and tool not in reading)
        hints = ToolAnnotations(read_only_hint=tool in reading, open_world_hint=goes_out)
        server.add_tool(tool, annotations=hints, structured_output=False)
    async with client:
        await server.run_stdio_async()
