"""exec-sandbox's settings and environment variables, and the client that they describe."""

import logging
import os
import re
import warnings
from dataclasses import dataclass
from typing import Any

import cloche

from .exceptions import VmConfigError

LOG = logging.getLogger("cloche.compat.exec_sandbox")
_TUNING = re.compile("overcommit|reserve|uploads")
_Folder = str | os.PathLike[str] | None


def configure_logging(level: int | str = logging.INFO) -> None:
    """Writes this layer's messages to stderr. DEBUG adds a line for each run and cell."""
    if not LOG.handlers:
        LOG.addHandler(logging.StreamHandler())
    LOG.setLevel(level)


class _DropsTuning(type):
    def __call__(cls, **values: Any) -> Any:
        if tuning := sorted(filter(_TUNING.search, values)):
            advice = "Cloche admits work by what it uses; see docs/sharing.md"
            warnings.warn(f"these have no effect: {', '.join(tuning)}. {advice}", stacklevel=2)
        return super().__call__(**{name: values[name] for name in values.keys() - tuning})


@dataclass(frozen=True, kw_only=True)
class SchedulerConfig(metaclass=_DropsTuning):
    """None leaves a value to the EXEC_SANDBOX_ variables, and then to Cloche's own settings."""

    max_concurrent_vms: int | None = None
    warm_pool_size: int | None = None
    default_memory_mb: int | None = None
    default_timeout_seconds: float | None = None
    session_idle_timeout_seconds: float | None = None
    raise_on_timeout: bool = True
    images_dir: _Folder = None
    snapshot_cache_dir: _Folder = None
    disk_snapshot_cache_dir: _Folder = None
    memory_snapshot_cache_dir: _Folder = None
    s3_bucket: str | None = None
    s3_region: str | None = None
    s3_prefix: str | None = None
    enable_package_validation: bool = True
    auto_download_assets: bool = True


def concurrency_of(config: SchedulerConfig) -> int | None:
    """None if there is no limit."""
    name, given = "max_concurrent_vms", config.max_concurrent_vms
    if given is None:
        name = "EXEC_SANDBOX_MAX_CONCURRENT_VMS"
        if not (text := os.environ.get(name, "").strip()):
            return None
        given = int(text) if text.isdecimal() else 0
    if given < 1:
        raise VmConfigError(f"{name} must be a whole number, 1 or more")
    return given


def client_for(config: SchedulerConfig) -> cloche.AsyncClient:
    folder = (
        config.snapshot_cache_dir
        or config.disk_snapshot_cache_dir
        or config.memory_snapshot_cache_dir
        or config.images_dir
    )
    if os.environ.get("CLOCHE_URL"):
        if config.warm_pool_size or folder or config.s3_bucket or not config.auto_download_assets:
            raise VmConfigError(
                "with CLOCHE_URL, the server has the pool and the cache; leave out warm_pool_size, "
                "the folders, s3_bucket and auto_download_assets"
            )
        return cloche.AsyncClient()
    variable = os.environ.get
    is_offline = variable("EXEC_SANDBOX_OFFLINE", "").lower() not in ("", "0", "false", "no")
    folder = folder or variable("EXEC_SANDBOX_CACHE_DIR") or variable("EXEC_SANDBOX_IMAGES_DIR")
    return cloche.AsyncClient(
        pool=config.warm_pool_size,
        cache_dir=folder or None,
        offline=is_offline or not config.auto_download_assets or None,
        s3_bucket=config.s3_bucket,
        s3_region=config.s3_region if config.s3_bucket else None,
        s3_prefix=config.s3_prefix if config.s3_bucket else None,
    )
