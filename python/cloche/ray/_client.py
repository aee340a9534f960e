"""The SDK's client, with Ray in the place of a socket."""

import math
import time
from collections.abc import Generator, Iterable, Mapping
from typing import Any

import ray
from ray.util.client import ray as ray_client

from .. import _base, _map
from .._blocking_io import exchange_with
from .._errors import (
    BusyError,
    InvalidConfigError,
    InvalidRequestError,
    NodeLostError,
    UnreachableError,
)
from .._lines import Lines
from .._options import Job, Options, SessionOptions
from .._protocol import Call, run_call
from .._result import ExecResult, result_from
from .._session import Session
from .._tools import Tools
from .._typing import Self, Unpack
from ._lines import Placement

# What a server counts a run as. See `capacity` in docs/service.md.
USUAL_MEMORY_MB, OVERHEAD_MB, LEAST_CPUS = 512, 192, 0.25
ATTEMPTS = 3  # A job may itself be what kills its nodes.
FEWEST_AT_ONCE, MOST_AT_ONCE = 8, 2048
OWN_OPTIONS = ("num_cpus", "memory", "max_retries", "num_returns", "retry_exceptions")


class RayClient(_base.BaseClient):
    """As Client, on whichever node Ray finds room. Threads may share one."""

    def __init__(
        self,
        *,
        pool: int | None = None,
        s3_bucket: str | None = None,
        s3_region: str | None = None,
        ray_options: Mapping[str, Any] | None = None,
    ) -> None:
        """The first three override the nodes' settings of the same names.

        `ray_options` go to each run's task, as in {"resources": {"kvm": 0.001}}.
        """
        super().__init__()
        given = {"pool": pool, "s3_bucket": s3_bucket, "s3_region": s3_region}
        self._settings = {name: value for name, value in given.items() if value is not None}
        self._ray_options = dict(ray_options or {})
        if taken := [name for name in OWN_OPTIONS if name in self._ray_options]:
            raise InvalidConfigError(
                f"ray_options cannot set {taken[0]}; give a run's `cpus` and `memory_mb` instead"
            )
        if ray_client.is_connected():  # type: ignore[no-untyped-call]
            raise InvalidConfigError(
                "a ray:// address cannot stream; run this on a node, as with `ray job submit`"
            )
        if not ray.is_initialized():
            ray.init()
        self._cpus, self._cpus_until = 0.0, 0.0

    def exec(self, code: str, **options: Unpack[Options]) -> ExecResult:
        """As Client.exec. It waits until Ray has room, and raises NodeLostError."""
        return self._run(run_call({**options, "code": code}), self._lines)

    def map(
        self, jobs: Iterable[Job], *, concurrency: int | None = None, **options: Unpack[Options]
    ) -> Generator[_map.Outcome, None, None]:
        """As Client.map. A job whose node is lost runs again, unless it had a network."""
        _map.check_arguments(jobs, concurrency)
        cpus = max(_amount("cpus", options.get("cpus"), 1), LEAST_CPUS)

        def width() -> int:
            """Twice what fits, so that a job is always waiting, and an autoscaler sees demand."""
            fitting = int(2 * self._cluster_cpus() / cpus)
            return concurrency or min(max(fitting, FEWEST_AT_ONCE), MOST_AT_ONCE)

        return _map.in_threads(self._run_somewhere, Lines(self._lines), jobs, width, options)

    def session(
        self,
        *,
        tools: Tools = (),
        reserve_cpus: float | None = None,
        **options: Unpack[SessionOptions],
    ) -> Session:
        """As Client.session. It holds its memory and `reserve_cpus` (by default `cpus`) in Ray."""
        endpoint = self._place(options, reserve_cpus).endpoint
        return self._open_session(tools, False, options, self._lines, endpoint)

    def close(self) -> None:
        """Cancels this client's runs, and ends its sessions. Ray stays connected."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _run(self, call: Call, lines: Lines) -> ExecResult:
        try:
            result = result_from(exchange_with(self._place(call.fields).endpoint, call, lines))
        except UnreachableError as error:  # Nothing has run, and `map` waits out a BusyError.
            raise BusyError(f"a node is leaving ({error}); try again") from error
        if result.status == "cancelled":
            raise NodeLostError("the node that had this shut down; the code may have run")
        return result

    def _run_somewhere(self, call: Call, lines: Lines) -> ExecResult:
        for _ in range(ATTEMPTS - 1):
            try:
                return self._run(call, lines)
            except NodeLostError:
                if call.has_begun or _has_network(call.fields):
                    raise
        return self._run(call, lines)

    def _place(self, fields: Mapping[str, Any], cpus: float | None = None) -> Placement:
        if cpus is None:
            cpus = max(_amount("cpus", fields.get("cpus"), 1), LEAST_CPUS)
        cpus = _amount("reserve_cpus", cpus, 0)
        memory_mb = _amount("memory_mb", fields.get("memory_mb"), USUAL_MEMORY_MB) + OVERHEAD_MB
        # Ray has fractions only below one.
        needs = {"num_cpus": math.ceil(cpus) if cpus > 1 else cpus, "memory": int(memory_mb) << 20}
        return Placement(self._settings, self._ray_options | needs)

    def _cluster_cpus(self) -> float:
        if time.monotonic() > self._cpus_until:
            self._cpus = ray.cluster_resources().get("CPU", 0)
            self._cpus_until = time.monotonic() + _map.RETHINK_SECONDS
        return self._cpus


def _amount(name: str, value: Any, usual: float) -> float:
    """Ray needs these before a server can judge them."""
    if value is None:
        return usual
    if not (hasattr(value, "__float__") and 0 <= float(value) < 2**20):
        raise InvalidRequestError(f"{name} is {value!r}; give a number that a node can meet")
    return float(value)


def _has_network(fields: Mapping[str, Any]) -> bool:
    return any(fields.get(name) for name in ("allow_network", "allowed_domains", "expose_ports"))
