"""What exec-sandbox does around each run and cell: its checks, its callbacks and its errors."""

import inspect
from collections.abc import Mapping
from dataclasses import replace

import cloche
from cloche._api.options import Callback

from .config import LOG, SchedulerConfig
from .exceptions import CodeValidationError, EnvVarValidationError, OutputLimitError, VmTimeoutError
from .models import ExecutionResult


def check_code(code: str) -> None:
    if not code.strip():
        raise CodeValidationError("the code is empty; pass the code to run")
    if "\0" in code:
        raise CodeValidationError("the code contains a NUL; remove it, or write it as an escape")


def check_env_vars(env_vars: Mapping[str, str] | None) -> None:
    for name, value in (env_vars or {}).items():
        if not (name.isascii() and name.isidentifier()) or "\0" in str(value):
            raise EnvVarValidationError(
                f"env_vars has {name!r}; use letters, digits and _ in a name, with no digit "
                "first, and no NUL in a value"
            )


def off_after_failure(callback: Callback | None) -> Callback | None:
    async def call(text: str) -> None:
        nonlocal callback
        try:
            if callback and inspect.isawaitable(outcome := callback(text)):
                await outcome
        except Exception:
            callback = None
            LOG.exception("an output callback raised, so it will not be called again")

    return call if callback else None


def finish(outcome: cloche.ExecResult, config: SchedulerConfig) -> ExecutionResult:
    result = ExecutionResult(**vars(outcome))
    LOG.debug("the code ended as %s after %s ms", result.status, result.execution_time_ms)
    error: VmTimeoutError | OutputLimitError
    if result.status == "timeout":
        if not config.raise_on_timeout:
            return replace(result, exit_code=-1)
        error = VmTimeoutError(result.reason)
    elif cut := [name for name in ("stdout", "stderr") if name in result.truncated]:
        error = OutputLimitError(
            f"the code wrote {result.truncated[cut[0]]} bytes to {cut[0]}, which is past the "
            "limit; print less, or write to a file"
        )
    else:
        return result
    error.result = result
    raise error
