"""Inspect AI's conformance suite for sandboxes, and a whole evaluation."""

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, sandbox
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

import cloche as sdk
from cloche.integrations.inspect_ai import Config, Sandbox, describe_sandbox
from deployments import for_framework_suite
from service import KEY

EXCEPTIONS = {"test_exec_large_command": "arguments and variables may have 1 MiB together"}


@pytest.fixture(scope="module")
def opened(warm, pytestconfig):
    with for_framework_suite(warm, pytestconfig) as deployment, deployment.session() as session:
        yield session


@pytest.fixture
def sandbox_env(opened, backend_name, request):
    if "_as_" in request.node.originalname and request.node.originalname.endswith("_user"):
        options = Config(root=True).model_dump()
        opened = request.getfixturevalue("remote").session(timeout=200, **options)
    if reason := EXCEPTIONS.get(request.node.originalname):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    return Sandbox(sdk.AsyncSession(opened))


async def test_a_models_mistake_is_told_and_ends_nothing(sandbox_env):
    for command, words in ("a\0b", "NUL"), ("x" * 200_000, "131071 bytes"):
        result = await sandbox_env.exec(["bash", "-c", command])
        assert (result.success, words in result.stderr) == (False, True)
    with pytest.raises(PermissionError, match="put /app/a beneath /home/user"):
        await sandbox_env.write_file("/app/a", "")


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
    task = inspect_ai.Task(samples, solver=[describe_sandbox(), look_around()], sandbox=spec)
    [log] = inspect_ai.eval(task, model="mockllm/model", display="none", log_dir=str(cloche.cwd))
    assert log.status == "success", log.error
    assert [sample.output.completion for sample in log.samples] == ["one ready\n", "two ready\n"]
    assert "with 256 MB of memory" in log.samples[0].messages[0].text
    assert remote.sessions() == []
