"""Inspect AI's conformance suite for sandboxes, and a whole evaluation."""

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, sandbox
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

import cloche as sdk
from boxes import for_a_suite
from cloche.integrations.inspect_ai import Config, Sandbox
from service import KEY

ONE_USER = "a sandbox has one user, who cannot become another"
EXCEPTIONS = {
    "test_exec_as_user": ONE_USER,
    "test_read_file_as_user": ONE_USER,
    "test_write_file_as_user": ONE_USER,
    "test_exec_large_command": "arguments and variables may have 1 MiB together",
}


@pytest.fixture(scope="module")
def opened(warm, pytestconfig):
    with for_a_suite(warm, pytestconfig) as box, box.session() as session:
        yield session


@pytest.fixture
def sandbox_env(opened, request):
    if reason := EXCEPTIONS.get(request.node.originalname):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    return Sandbox(sdk.AsyncSession(opened))


async def test_a_models_mistake_is_told_and_ends_nothing(sandbox_env):
    for command, words in ("a\0b", "NUL"), ("x" * 200_000, "131071 bytes"):
        result = await sandbox_env.exec(["bash", "-c", command])
        assert (result.success, words in result.stderr) == (False, True)
    with pytest.raises(PermissionError, match="put /workspace/a beneath /home/user"):
        await sandbox_env.write_file("/workspace/a", "")


def test_each_sample_of_an_evaluation_has_its_own_sandbox(environment, server, remote, cloche):
    @solver
    def look_around():
        async def solve(state, _generate):
            state.output.completion = (await sandbox().exec(["sh", "-c", "cat *; touch z"])).stdout
            return state

        return solve

    environment.setenv("CLOCHE_URL", server.url)
    environment.setenv("CLOCHE_API_KEY", KEY)
    samples = [
        Sample("Look", files={name: f"{name} "}, setup="echo ready > x") for name in ("one", "two")
    ]
    spec = SandboxEnvironmentSpec("cloche", Config(memory_mb=256))
    task = inspect_ai.Task(samples, solver=look_around(), sandbox=spec)
    [log] = inspect_ai.eval(task, model="mockllm/model", display="none", log_dir=str(cloche.cwd))
    assert log.status == "success", log.error
    assert [sample.output.completion for sample in log.samples] == ["one ready\n", "two ready\n"]
    assert remote.sessions() == []
