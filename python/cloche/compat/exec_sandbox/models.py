"""exec-sandbox's names for languages and results."""

from enum import Enum

import cloche
from cloche import ExposedPort as ExposedPort
from cloche import FileInfo as FileInfo
from cloche import PortMapping as PortMapping

TimingBreakdown = cloche.Timing


class Language(str, Enum):
    PYTHON = "python"
    JAVASCRIPT = "javascript"
    RAW = "raw"


class ExecutionResult(cloche.ExecResult):
    @property
    def execution_time_ms(self) -> int:
        return round(self.timing.execute_ms)

    @property
    def external_cpu_time_ms(self) -> int:
        return round(self.usage.host_cpu_ms)

    @property
    def external_memory_peak_mb(self) -> int:
        return round(self.usage.host_memory_peak_mb)

    @property
    def external_cpu_nr_throttled(self) -> int | None:
        """Always None, as Cloche does not count it."""
        return None

    @property
    def warm_pool_hit(self) -> bool:
        return self.start == "pool"

    @property
    def l1_cache_hit(self) -> bool:
        return self.start == "snapshot"
