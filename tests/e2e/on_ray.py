"""Tests on a real Ray cluster, which test_ray.py starts where there is no route out."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster

import cloche
from cloche.ray import RayClient
from harness import descendants, eventually, proc, vmms_of

assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []

SHELL = {"language": "shell", "timeout": 200}


class Nodes:
    """Each has one CPU, an audit log, and a resource by which to ask for it."""

    def __init__(self):
        self.cluster, self.named = Cluster(), {}
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        self.add("head", include_dashboard=False, _system_config=quick)

    def add(self, name, **options):
        self.named[name] = self.cluster.add_node(
            num_cpus=1,
            memory=4 << 30,
            resources={name: 1},
            env_vars={"CLOCHE_AUDIT_LOG": str(Path(f"{name}.audit").absolute())},
            **options,
        )

    def kill(self, name):
        self.cluster.remove_node(self.named.pop(name), allow_graceful=False)

    def ran(self, name):
        log = Path(f"{name}.audit")
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [line["id"] for line in map(json.loads, lines) if line.get("status") == "exited"]


@pytest.fixture(scope="module")
def nodes():
    made = Nodes()
    ray.init(made.cluster.address)
    yield made
    ray.shutdown()
    made.cluster.shutdown()


def client_on(name):
    return RayClient(pool=0, ray_options={"resources": {name: 0.01}})


def in_use(resource):
    total = ray.cluster_resources()[resource]
    return round(total - ray.available_resources().get(resource, 0), 2)


def test_a_run_is_as_it_is_anywhere(nodes):
    heard = []
    with RayClient(pool=0) as client:
        result = client.exec("cat; exit 3", stdin="é", on_stdout=heard.append, **SHELL)
        assert (result.exit_code, result.stdout, heard) == (3, "é", ["é"])
        with pytest.raises(cloche.InvalidRequestError, match="timeout"):
            client.exec("1", timeout=-1)
        with pytest.raises(cloche.InvalidRequestError, match="cpus"):
            client.exec("1", cpus="many")


def test_submissions_are_judged_alone_and_in_a_map(nodes):
    tests = [{"stdin": "1", "expected": "1"}]
    with RayClient(pool=0) as client:
        assert client.judge("print(input())", tests).verdict == "accepted"
        outcomes = client.map(["print(2)", "1 / 0"], tests=tests)
        assert [outcome.verdict for outcome in outcomes] == ["wrong_answer", "runtime_error"]


def test_ray_holds_what_a_session_needs_until_it_ends(nodes):
    with RayClient(pool=0) as client:
        tools = {"double": lambda n: n * 2}
        with client.session(tools=tools, cpus=0.5, timeout=200, backend="auto") as session:
            session.write_file("data", b"\xff" * 3_000_000)
            session.exec("x = double(len(open('data', 'rb').read()))")
            assert session.exec("x").value == "6000000"
            assert session.read_file("data") == b"\xff" * 3_000_000
            eventually(lambda: (in_use("CPU"), in_use("memory")) == (0.5, (512 + 192) << 20), 0.1)
            [fork] = session.fork(1)
            with fork:
                assert fork.exec("x + 1").value == "6000001"
        eventually(lambda: in_use("CPU") == 0, 0.1)


def test_two_hundred_programs_while_one_node_dies_and_another_joins(nodes):
    nodes.add("stays")
    nodes.add("dies")
    # The jobs go on until the new node has had one, however slowly it starts.
    numbers = takewhile(lambda n: n < 200 or not nodes.ran("joins"), range(2000))
    jobs = ({"code": f"echo {n}", "id": str(n)} for n in numbers)
    results = []
    with RayClient(pool=0) as client:
        for result in client.map(jobs, **SHELL):
            results.append(result)
            if "dies" in nodes.named and len(nodes.ran("dies")) >= 5:
                nodes.kill("dies")
                nodes.add("joins")
    assert [result.stdout for result in results] == [
        f"{n}\n" for n in range(max(len(results), 200))
    ]
    assert all(map(nodes.ran, ("head", "stays", "dies", "joins")))
    survivors = [job for name in nodes.named for job in nodes.ran(name) if job]
    assert len(survivors) == len(set(survivors))


def test_a_server_that_shuts_down_spoils_no_result(nodes):
    with client_on("head") as client, ThreadPoolExecutor() as threads:
        jobs = ["sleep 5; echo 1", "echo 2"]
        client.exec("true", **SHELL)
        eventually(lambda: not vmms_of(os.getpid()), 0.1)
        outcomes = threads.submit(list, client.map(jobs, concurrency=1, **SHELL))
        [vmm] = eventually(lambda: vmms_of(os.getpid()), 0.1)
        servers = [pid for pid in descendants(os.getpid()) if proc(pid, "comm") == "cloche\n"]
        [server] = [pid for pid in servers if vmm in descendants(pid)]
        os.kill(server, signal.SIGTERM)
        os.kill(server, signal.SIGINT)
        assert [result.stdout for result in outcomes.result()] == ["1\n", "2\n"]


def test_a_lost_node_ends_its_sessions_and_only_a_harmless_job_runs_again(nodes):
    nodes.add("spot")
    slow = {"code": "sleep 8; echo done", "cpus": 0.3}
    jobs = [slow, slow | {"allowed_domains": ["allowed.test"]}]
    with client_on("spot") as client, ThreadPoolExecutor() as threads:
        session = client.session(reserve_cpus=0, **SHELL)
        eventually(lambda: len(vmms_of(os.getpid())) == 1, 0.1)
        outcomes = threads.submit(list, client.map(jobs, **SHELL))
        eventually(lambda: len(vmms_of(os.getpid())) == 3, 0.1)
        nodes.kill("spot")
        nodes.add("spot")
        again, lost = outcomes.result()
        assert again.stdout == "done\n"
        assert isinstance(lost, cloche.NodeLostError)
        with pytest.raises(cloche.SessionEndedError, match="ended with its node"):
            session.exec("true")
