"""A session as the backend of LangChain's deepagents.

with cloche.session() as session:
    sandbox = Sandbox(session)
    agent = create_deep_agent(model, backend=sandbox.for_agent(), system_prompt=sandbox.describe())
"""

import errno

import cloche

try:
    from deepagents.backends import CompositeBackend
    from deepagents.backends.protocol import (
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
    )
    from deepagents.backends.sandbox import BaseSandbox
except ModuleNotFoundError as missing:
    raise ImportError(f"{missing}; in a clone, run `pip install '.[deepagents]'`") from missing

__all__ = ["Sandbox"]

# The command comes on stdin, since it may be longer than an argument can be.
SHELL = ("bash", "-c", 'exec 2>&1; set -- "$(cat)"; eval "shift; $1" < /dev/null')
FILE_ERRORS = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
}


class Sandbox(BaseSandbox):
    def __init__(self, session: cloche.Session, *, max_file_bytes: int = 100 * 2**20) -> None:
        """The session stays the caller's to close. Larger files are not downloaded."""
        self.session = session
        self._max_file_bytes = max_file_bytes

    def for_agent(self) -> CompositeBackend:
        """Has the agent save long results and old messages in /tmp, since / is read-only."""
        return CompositeBackend(self, routes={}, artifacts_root="/tmp")

    def describe(self) -> str:
        """For the agent's `system_prompt`."""
        return self.session.describe()

    @property
    def id(self) -> str:
        return self.session.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            result = self.session.command(SHELL, stdin=command, timeout=timeout)
        except cloche.InvalidRequestError as error:  # The model's mistake, so tell the model.
            return ExecuteResponse(output=f"[not run: {error}]")
        ending = f"\n[{result.reason}]" if result.reason else ""
        return ExecuteResponse(result.stdout + ending, result.exit_code, bool(result.truncated))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return list(map(self._download, paths))

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self.session.write_file(_absolute(path), content)
        except (cloche.FileError, cloche.InvalidRequestError) as error:
            return FileUploadResponse(path, error=_name_of(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            content = self.session.read_file(_absolute(path), max_bytes=self._max_file_bytes)
        except (cloche.FileError, cloche.InvalidRequestError) as error:
            return FileDownloadResponse(path, error=_name_of(error))
        return FileDownloadResponse(path, content)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise cloche.InvalidRequestError(f"deepagents takes only absolute paths, not {path!r}")
    return path


def _name_of(error: cloche.SandboxError) -> str:
    if isinstance(error, cloche.FileError):
        return FILE_ERRORS.get(error.errno or 0, str(error))
    return "invalid_path"
