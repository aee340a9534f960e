"""A session for each sample of an Inspect AI task, which asks for it with sandbox="cloche"."""

import asyncio
import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, overload

import cloche
from cloche._client.default import _shared
from cloche._errors import SESSION_IS_GONE

try:
    from inspect_ai.solver import Generate, Solver, TaskState, solver, system_message
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxEnvironment,
        SandboxEnvironmentConfigType,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        sandbox,
        sandboxenv,
    )
    from pydantic import BaseModel
except ModuleNotFoundError as missing:
    raise ImportError(f"{missing}; in a clone, run `pip install '.[inspect]'`") from missing

__all__ = ["Config", "Sandbox", "describe_sandbox"]

USERS = (None, "user", "1000")
CANNOT_EXECUTE = 126
# More than this might not fit in a request, so it goes by way of a file.
LARGEST_INPUT = 2**20
FROM_FILE = "sh", "-c", 'exec < "$0" && rm "$0" && exec "$@"'


class Config(BaseModel, frozen=True, extra="forbid"):
    """A session's keywords, as in sandbox=SandboxEnvironmentSpec("cloche", Config(cpus=2))."""

    image: str | None = None
    root: bool | None = None
    user: str | None = None
    cwd: str | None = None
    backend: str | None = None
    require: tuple[str, ...] | None = None
    memory_mb: int | None = None
    cpus: float | None = None
    disk_mb: int | None = None
    max_processes: int | None = None
    packages: tuple[str, ...] | None = None
    validate_packages: bool | None = None
    allow_network: bool | None = None
    allowed_domains: tuple[str, ...] | None = None
    allow_registries: bool | None = None


@sandboxenv(name="cloche")
class Sandbox(SandboxEnvironment):
    def __init__(self, session: cloche.AsyncSession) -> None:
        super().__init__()
        self.session = session

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return Config(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        """A `config` that is text names an image."""
        options = config.model_dump() if isinstance(config, BaseModel) else {"image": config}
        client = _shared(cloche.AsyncClient)
        # Inspect has limits of its own, so these are as long as the server allows.
        most = (await client.status())["ceilings"]
        options |= {"timeout": most["timeout"], "idle_timeout": most["max_lifetime"]}
        while True:
            try:
                return {"default": cls(await client.session(id=task_name, **options))}
            except cloche.BusyError as full:  # Until another sample ends.
                await asyncio.sleep(full.retry_after or 1)

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(Sandbox).session.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Ignores the last two arguments: nothing is retried, and the server queues commands."""
        out, err = _Stream(), _Stream()
        argv = cmd
        with _as_user(self.session, user):
            if input and len(input) > LARGEST_INPUT:
                await self.session.write_file(
                    path := f"/tmp/.input-{uuid.uuid4()}", input, user=user
                )
                argv, input = [*FROM_FILE, path, *cmd], None
            try:
                result = await self.session.command(
                    argv,
                    cwd=cwd,
                    user=user,
                    env_vars=env,
                    stdin=input,
                    timeout=timeout,
                    on_stdout=out.add,
                    on_stderr=err.add,
                )
            except cloche.InvalidRequestError as error:  # The model's mistake, so tell the model.
                return ExecResult(False, CANNOT_EXECUTE, "", f"not run: {error}")
        if result.status == "timeout":
            raise SandboxTimeoutError(str(result.reason), f"{out}{err}", reason="command")
        stderr = result.stderr.strip()
        is_ours = result.exit_code == CANNOT_EXECUTE and stderr.startswith("cloche: ")
        if is_ours and stderr.endswith("Permission denied"):
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        ending = f"\n[{result.reason}]" if result.status == "out_of_memory" else ""
        return ExecResult(result.ok, result.exit_code, str(out), f"{err}{ending}")

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _as_user(self.session, user, file):
            await self.session.write_file(file, contents, user=user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        with _as_user(self.session, user, file):
            limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
            content = await self.session.read_file(file, max_bytes=limit, user=user)
        return content.decode() if text else content


@solver
def describe_sandbox() -> Solver:
    """Adds a system message that says what the sample's sandbox has."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        text = await sandbox().as_type(Sandbox).session.describe()
        return await system_message("{sandbox}", sandbox=text)(state, generate)

    return solve


class _Stream:
    """Inspect allows more output than a result may hold. Past that, the command is ended."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._room = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE

    def add(self, text: str) -> None:
        self._room -= len(text.encode())
        if self._room < 0:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, str(self))
        self._pieces.append(text)

    def __str__(self) -> str:
        return "".join(self._pieces)


@contextmanager
def _as_user(
    session: cloche.AsyncSession, user: str | None, file: str | None = None
) -> Iterator[None]:
    """Checks the user, and turns errors into those that Inspect's tools show to a model."""
    if user not in USERS and not session._ops.description.get("root"):
        raise SandboxUserUnsupportedError(f"to be {user!r}, a sandbox needs Config(root=True)")
    try:
        yield
    except SESSION_IS_GONE as error:
        raise SandboxUnavailableError(str(error)) from error
    except cloche.FileError as error:
        if error.errno == errno.EFBIG:
            limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
            raise OutputLimitExceededError(limit, None) from error
        cause = os.strerror(error.errno or errno.EIO)
        if error.errno == errno.EROFS:  # Inspect's tools pass on only the usual kinds.
            advice = f"{cause}, so put {file} beneath /home/user or /tmp"
            raise PermissionError(errno.EROFS, advice, file) from error
        raise OSError(error.errno, cause, file) from error
