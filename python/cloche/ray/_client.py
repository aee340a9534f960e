"""The SDK's client, with Ray in the place of a socket."""

import math
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

import ray
from ray.util.client import ray as ray_client

from .._api.judgement import Judgement, judgement_from, outcome_from
from .._api.options import Case, Job, JudgeOptions, MapOptions, Options, SessionOptions
from .._api.result import ExecResult, result_from
from .._client import batch
from .._client.base import BaseClient
from .._client.operations import open_session
from .._errors import (
    BusyError,
    InvalidConfigError,
    InvalidRequestError,
    NodeLostError,
    UnreachableError,
)
from .._protocol.call import Call, Reply, judge_call, run_call
from .._session.blocking import Session
from .._session.tools import Tools
from .._transport.blocking import perform
from .._transport.connections import Connections
from .._transport.operation import Operation, Send
from .._typing import Self, Unpack
from ._connections import Placement

# What a run counts as against a server's capacity. See docs/sharing.md.
USUAL_MEMORY_MB, OVERHEAD_MB, LEAST_CPUS = 512, 192, 0.25
ATTEMPTS = 3  # A job may itself be what kills its nodes.
FEWEST_AT_ONCE, MOST_AT_ONCE = 8, 2048
OWN_OPTIONS = ("num_cpus", "memory", "max_retries", "num_returns", "retry_exceptions")


class RayClient(BaseClient):
    """As Client, on whichever node Ray finds room. Threads may share one."""

    def __init__(
        self,
        *,
        pool: int | None = None,
        s3_bucket: str | None = None,
        s3_region: str | None = None,
        s3_prefix: str | None = None,
        ray_options: Mapping[str, Any] | None = None,
    ) -> None:
        """The first four override the nodes' settings of the same names.

        `ray_options` go to each run's task, as in {"resources": {"kvm": 0.001}}.
        """
        super().__init__()
        given = {"pool": pool, "s3_bucket": s3_bucket, "s3_region": s3_region}
        given["s3_prefix"] = s3_prefix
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
        call = run_call("/execute", {**options, "code": code})
        return result_from(perform(self._send(call, self._link.connections)))

    def judge(self, code: str, tests: Sequence[Case], **options: Unpack[JudgeOptions]) -> Judgement:
        """As Client.judge, and as `exec` here."""
        call = judge_call({**options, "code": code, "tests": tests})
        return judgement_from(perform(self._send(call, self._link.connections)))

    def map(
        self, jobs: Iterable[Job], *, concurrency: int | None = None, **options: Unpack[MapOptions]
    ) -> Generator[batch.Outcome, None, None]:
        """As Client.map. A job whose node is lost runs again, unless it had a network."""
        batch.check_arguments(jobs, concurrency)
        cpus = max(_amount("cpus", options.get("cpus"), 1), LEAST_CPUS)

        def width() -> int:
            """Twice what fits, so that a job is always waiting, and an autoscaler sees demand."""
            fitting = int(2 * self._cluster_cpus() / cpus)
            return concurrency or min(max(fitting, FEWEST_AT_ONCE), MOST_AT_ONCE)

        return batch.in_threads(self._run_somewhere, self._link.connections, jobs, width, options)

    def session(
        self,
        *,
        tools: Tools = (),
        reserve_cpus: float | None = None,
        **options: Unpack[SessionOptions],
    ) -> Session:
        """As Client.session. It holds its memory and `reserve_cpus` (by default `cpus`) in Ray."""
        endpoint = self._place(options, reserve_cpus).endpoint
        return Session(perform(open_session(self._link, tools, False, options, endpoint)))

    def close(self) -> None:
        """Cancels this client's runs, and ends its sessions. Ray stays connected."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _send(self, call: Call, via: Connections) -> Operation[Reply]:
        try:
            reply: Reply = yield Send(self._place(call.fields).endpoint, call, via)
        except UnreachableError as error:  # Nothing has run, and `map` waits out a BusyError.
            raise BusyError(f"a node is leaving ({error}); try again") from error
        if reply.get("status") == "cancelled":
            raise NodeLostError("the node that had this shut down; the code may have run")
        return reply

    def _run_somewhere(self, call: Call, via: Connections) -> Operation[ExecResult | Judgement]:
        for _ in range(ATTEMPTS - 1):
            try:
                return outcome_from((yield from self._send(call, via)))
            except NodeLostError:
                if call.has_begun or _has_network(call.fields):
                    raise
        return outcome_from((yield from self._send(call, via)))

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
            self._cpus_until = time.monotonic() + batch.RESIZE_SECONDS
        return self._cpus


def _amount(name: str, value: Any, usual: float) -> float:
    """Checks a number that Ray needs before any server has validated it."""
    if value is None:
        return usual
    if not (hasattr(value, "__float__") and 0 <= float(value) < 2**20):
        raise InvalidRequestError(f"{name} is {value!r}; give a number that a node can meet")
    return float(value)


def _has_network(fields: Mapping[str, Any]) -> bool:
    names = "allow_network", "allowed_domains", "secrets", "expose_ports"
    return any(fields.get(name) for name in names)
