"""What the blocking and async classes of sessions and commands have in common."""

from typing import NoReturn

from .._api.options import FileOptions
from .._api.result import ExposedPort, ports_from
from .files import Files
from .operations import CommandOperations, SessionOperations


class BaseSession:
    def __init__(self, source: "SessionOperations | BaseSession") -> None:
        self._ops: SessionOperations = source._ops if isinstance(source, BaseSession) else source
        self.id = self._ops.id

    @property
    def exposed_ports(self) -> list[ExposedPort]:
        """As this handle knows them. `info` also has those that other handles have exposed."""
        return ports_from(self._ops.description)

    def _files(self, options: FileOptions) -> Files:
        return Files(self._ops, options)

    def __repr__(self) -> str:
        return f"<cloche.{type(self).__name__} {self.id}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a session cannot be pickled; pass its id, and use `attach`")


class BaseCommand:
    def __init__(self, source: CommandOperations) -> None:
        self._ops = source
        self.number, self.argv = source.number, source.argv

    def __repr__(self) -> str:
        return f"<cloche.{type(self).__name__} {self.number} of session {self._ops.session.id}>"
