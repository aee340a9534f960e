"""Run untrusted Python, JavaScript and shell in a fresh sandbox.

>>> import cloche
>>> cloche.exec("print(6 * 7)").stdout
'42\\n'
"""

from ._api.judgement import CaseResult as CaseResult
from ._api.judgement import Judgement as Judgement
from ._api.judgement import Verdict as Verdict
from ._api.options import Case as Case
from ._api.options import CellOptions as CellOptions
from ._api.options import CommandOptions as CommandOptions
from ._api.options import FileOptions as FileOptions
from ._api.options import InstallOptions as InstallOptions
from ._api.options import Job as Job
from ._api.options import JudgeOptions as JudgeOptions
from ._api.options import Limits as Limits
from ._api.options import MapOptions as MapOptions
from ._api.options import NetworkOptions as NetworkOptions
from ._api.options import Options as Options
from ._api.options import PortMapping as PortMapping
from ._api.options import Secret as Secret
from ._api.options import SessionOptions as SessionOptions
from ._api.options import StepOptions as StepOptions
from ._api.records import Cell as Cell
from ._api.records import Checkpoint as Checkpoint
from ._api.records import FileEvent as FileEvent
from ._api.records import FileInfo as FileInfo
from ._api.records import FileStatus as FileStatus
from ._api.records import ImageInfo as ImageInfo
from ._api.records import Output as Output
from ._api.records import SessionInfo as SessionInfo
from ._api.records import SessionUsage as SessionUsage
from ._api.result import ChangedFile as ChangedFile
from ._api.result import Denial as Denial
from ._api.result import ExceptionInfo as ExceptionInfo
from ._api.result import ExecResult as ExecResult
from ._api.result import ExposedPort as ExposedPort
from ._api.result import Isolation as Isolation
from ._api.result import State as State
from ._api.result import Status as Status
from ._api.result import Timing as Timing
from ._api.result import Usage as Usage
from ._api.result import Variable as Variable
from ._client.aio import AsyncClient as AsyncClient
from ._client.blocking import Client as Client
from ._client.default import exec as exec
from ._client.default import exec_async as exec_async
from ._client.default import is_enabled as is_enabled
from ._client.default import judge as judge
from ._client.default import judge_async as judge_async
from ._client.default import session as session
from ._client.default import session_async as session_async
from ._errors import AssetNotFoundError as AssetNotFoundError
from ._errors import AuthenticationError as AuthenticationError
from ._errors import BootError as BootError
from ._errors import BuildError as BuildError
from ._errors import BusyError as BusyError
from ._errors import ChecksumError as ChecksumError
from ._errors import ConnectionLostError as ConnectionLostError
from ._errors import DownloadError as DownloadError
from ._errors import FileError as FileError
from ._errors import GuestError as GuestError
from ._errors import InvalidConfigError as InvalidConfigError
from ._errors import InvalidRequestError as InvalidRequestError
from ._errors import IsolationUnavailableError as IsolationUnavailableError
from ._errors import MissingDependencyError as MissingDependencyError
from ._errors import NodeLostError as NodeLostError
from ._errors import NotFoundError as NotFoundError
from ._errors import PackageError as PackageError
from ._errors import PackageNotAllowedError as PackageNotAllowedError
from ._errors import PortInUseError as PortInUseError
from ._errors import QuotaExceededError as QuotaExceededError
from ._errors import RolledBackError as RolledBackError
from ._errors import SandboxError as SandboxError
from ._errors import SessionEndedError as SessionEndedError
from ._errors import UnreachableError as UnreachableError
from ._session.aio import AsyncCommand as AsyncCommand
from ._session.aio import AsyncSession as AsyncSession
from ._session.aio import AsyncWatch as AsyncWatch
from ._session.blocking import Command as Command
from ._session.blocking import Session as Session
from ._session.blocking import Watch as Watch

__version__ = "0.1.0"

# `exec` is left out, so that `from cloche import *` does not hide the built-in. Type checkers
# cannot read a computed __all__, so they are not shown it, and go by the `as` in each import.
globals()["__all__"] = [name for name in dir() if name[0] != "_" and name != "exec"]
