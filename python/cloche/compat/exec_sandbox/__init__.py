"""Lets a program written for exec-sandbox run after a change of its import line.

    from cloche.compat.exec_sandbox import Scheduler, SchedulerConfig

docs/exec-sandbox.md lists the differences.
"""

from .config import SchedulerConfig as SchedulerConfig
from .config import configure_logging as configure_logging
from .exceptions import AssetChecksumError as AssetChecksumError
from .exceptions import AssetDownloadError as AssetDownloadError
from .exceptions import AssetError as AssetError
from .exceptions import AssetNotFoundError as AssetNotFoundError
from .exceptions import BalloonTransientError as BalloonTransientError
from .exceptions import CodeValidationError as CodeValidationError
from .exceptions import CommunicationError as CommunicationError
from .exceptions import CommunicationOutcomeUnknownError as CommunicationOutcomeUnknownError
from .exceptions import EnvVarValidationError as EnvVarValidationError
from .exceptions import GuestAgentError as GuestAgentError
from .exceptions import InputValidationError as InputValidationError
from .exceptions import OutputLimitError as OutputLimitError
from .exceptions import PackageNotAllowedError as PackageNotAllowedError
from .exceptions import PermanentError as PermanentError
from .exceptions import SandboxDependencyError as SandboxDependencyError
from .exceptions import SandboxError as SandboxError
from .exceptions import SessionClosedError as SessionClosedError
from .exceptions import SnapshotError as SnapshotError
from .exceptions import SocketAuthError as SocketAuthError
from .exceptions import TransientError as TransientError
from .exceptions import VmBootError as VmBootError
from .exceptions import VmBootTimeoutError as VmBootTimeoutError
from .exceptions import VmCapacityError as VmCapacityError
from .exceptions import VmConfigError as VmConfigError
from .exceptions import VmDependencyError as VmDependencyError
from .exceptions import VmError as VmError
from .exceptions import VmGvproxyError as VmGvproxyError
from .exceptions import VmOverlayError as VmOverlayError
from .exceptions import VmPermanentError as VmPermanentError
from .exceptions import VmQemuCrashError as VmQemuCrashError
from .exceptions import VmTimeoutError as VmTimeoutError
from .exceptions import VmTransientError as VmTransientError
from .models import ExecutionResult as ExecutionResult
from .models import ExposedPort as ExposedPort
from .models import FileInfo as FileInfo
from .models import Language as Language
from .models import PortMapping as PortMapping
from .models import TimingBreakdown as TimingBreakdown
from .scheduler import Scheduler as Scheduler
from .session import Session as Session
