"""LangChain's conformance suite for sandboxes, and what it leaves out."""

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import sandboxes

from cloche.integrations.deepagents import Sandbox
from deployments import for_framework_suite

# In these the suite disagrees with deepagents' own BaseSandbox, whose methods they test.
GLOBS = "", "_basic_pattern", "_with_directories", "_hidden_files_explicitly"
GLOBS += "_with_character_class", "_with_question_mark"
EXCEPTIONS = {f"test_glob{kind}": "glob gives absolute paths, of files alone" for kind in GLOBS}
EXCEPTIONS["test_write_existing_file_fails"] = "write replaces a file"


@pytest.fixture(autouse=True)
def _expect(request):
    if reason := EXCEPTIONS.get(request.node.name):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture(scope="module")
def backend(warm, pytestconfig):
    with for_framework_suite(warm, pytestconfig) as deployment, deployment.session() as session:
        yield Sandbox(session)


class TestConformance(sandboxes.SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, backend):
        return backend


def test_the_model_is_told_of_limits(session):
    sandbox = Sandbox(session, max_file_bytes=3)
    late = sandbox.execute("echo out; echo err >&2; echo four > /tmp/four; sleep 99", timeout=3)
    assert (late.exit_code, late.output.startswith("out\nerr\n\n[")) == (124, True), late
    assert "not run" in sandbox.execute("true", timeout=10**6).output
    [large] = sandbox.download_files(["/tmp/four"])
    assert (large.content, "3 bytes" in large.error) == (None, True), large


def test_an_agent_sets_a_long_result_aside(backend):
    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    call = {"name": "execute", "args": {"command": "seq 40000"}, "id": "long"}
    model = Scripted(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("Done")]))
    account = backend.describe()
    assert "Writable folders: /home/user" in account
    agent = create_deep_agent(model, backend=backend.for_agent(), system_prompt=account)
    assert len(agent.invoke({"messages": "Count"})["messages"][-2].text) < 5000
    assert "\n39999\n" in backend.execute("cat /tmp/large_tool_results/*").output
