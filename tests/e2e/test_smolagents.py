"""A real CodeAgent, whose model follows a script."""

import os

import pytest
from smolagents import ChatMessage, CodeAgent, LogLevel, Model, tool
from smolagents.local_python_executor import InterpreterError

import cloche as sdk
from cloche.integrations.smolagents import SandboxExecutor

pytestmark = pytest.mark.on("quick")


class Scripted(Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps, self.read = list(steps), []

    def generate(self, messages, **_):
        self.read.append(messages[-1].content[-1]["text"])
        return ChatMessage("assistant", f"<code>\n{self.steps.pop(0)}\n</code>")


def agent_for(model, client, *tools, **options):
    executor = SandboxExecutor(client=client, timeout=200, **options)
    return CodeAgent(list(tools), model, executor=executor, verbosity_level=LogLevel.OFF)


def test_the_account_of_the_sandbox_reaches_the_prompt(remote):
    executor = SandboxExecutor(client=remote)
    with CodeAgent([], Scripted(), executor=executor, instructions=executor.describe()) as agent:
        assert "Python libraries include: numpy" in agent.system_prompt


def test_an_agent_uses_a_host_tool_and_gives_a_final_answer(remote):
    asked = []

    @tool
    def price(item: str) -> int:
        """The price in cents.

        Args:
            item: What to look up.
        """
        asked.append((item, os.getpid()))
        return 617

    model = Scripted(
        "import socket\ncents = price(item=wanted[0])\nprint(socket.if_nameindex())",
        "print('before')\ncents / 0",
        "try:\n    final_answer({'total': cents * 2})\nexcept Exception:\n    pass\nprice('late')",
        "final_answer(cents + 1)",
    )
    with agent_for(model, remote, price) as agent:
        assert agent.run("Two teas?", additional_args={"wanted": ("tea",)}) == {"total": 1234}
        assert agent.run("And a cent more?", reset=False) == 618
        assert agent.memory.steps[2].observations.endswith("before\n")
    assert asked == [("tea", os.getpid())]
    assert "[(1, 'lo')]" in model.read[1]
    assert "ZeroDivisionError" in model.read[2]
    assert remote.sessions() == []


def test_tools_and_variables_come_back_after_a_crash(remote):
    model = Scripted("import os\nos._exit(1)", "final_answer(given)")
    with agent_for(model, remote) as agent:
        assert agent.run("Go", additional_args={"given": 7}) == 7
        executor = agent.python_executor
        executor.session.close()
        with pytest.raises(InterpreterError, match="new sandbox"):
            executor("1")
        assert executor("final_answer(given)").output == 7
        with pytest.raises(sdk.InvalidRequestError, match="cannot send the variable odd"):
            agent.run("Go", additional_args={"odd": lambda: 0})
    assert "its variables are gone" in model.read[1]
