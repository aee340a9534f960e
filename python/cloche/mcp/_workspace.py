"""The one session behind an MCP connection. It opens on first use, and again if it has ended."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from mcp.server.mcpserver.exceptions import ToolError

import cloche
from cloche._errors import SESSION_IS_GONE


class Workspace:
    def __init__(
        self, client: cloche.AsyncClient, options: cloche.SessionOptions, uploads: Sequence[Path]
    ) -> None:
        self._client, self._options, self._uploads = client, options, uploads
        self._session: cloche.AsyncSession | None = None
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def use(self) -> AsyncIterator[cloche.AsyncSession]:
        """Turns errors into ToolErrors, which the model gets to read."""
        session = None
        try:
            async with self._opening:
                session = self._session = self._session or await self._open()
            yield session
        except SESSION_IS_GONE as error:
            if self._session is session:
                self._session = None
            raise ToolError(
                f"{str(error).rpartition('; ')[0] or error}. Its variables and files are gone, and "
                "the next call gets a new sandbox."
            ) from error
        except (cloche.SandboxError, OSError) as error:
            raise ToolError(str(error)) from error

    async def describe(self) -> str:
        """It leaves the session unopened, which could otherwise expire before its first use."""
        if self._session:
            return await self._session.describe()
        async with self._client.session(**self._options) as brief:
            return await brief.describe()

    async def _open(self) -> cloche.AsyncSession:
        session = await self._client.session(**self._options)
        try:
            for path in self._uploads:
                await session.upload(path)
        except BaseException:
            await session.close()
            raise
        return session
