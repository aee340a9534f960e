"""The real LlamaIndex agent, the official MCP client, and the walk-through."""

import asyncio
import base64
import os
import subprocess
import sys
from pathlib import Path

import mcp
import pytest
from llama_index.core.agent.workflow import CodeActAgent
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel, Field

import cloche as sdk
from cloche.integrations.llama_index import CodeExecutor
from harness import HANG_TIMEOUT, ROOT, assert_refused, eventually
from service import KEY, curl

pytestmark = pytest.mark.on("quick")


class Scripted(CustomLLM):
    replies: list[str]
    prompts: list[str] = Field(default_factory=list)

    @property
    def metadata(self):
        return LLMMetadata(context_window=99_999)

    def complete(self, prompt, **_):
        self.prompts.append(prompt)
        reply = self.replies.pop(0)
        return CompletionResponse(text=reply, delta=reply)

    def stream_complete(self, prompt, **_):
        yield self.complete(prompt)


def test_a_code_act_agent_calls_a_host_tool_and_keeps_the_variable(server, remote):
    asked = []

    async def price(item: str) -> int:
        """The price in cents."""
        asked.append((item, os.getpid()))
        return 617

    steps = "cents = price('tea')", "cents / 0", "print(cents * 2)"
    model = Scripted(replies=[*(f"<execute>{step}</execute>" for step in steps), "Done."])
    tools = [FunctionTool.from_defaults(price, name="another_name")]

    async def main():
        client = sdk.AsyncClient(server.url, api_key=KEY)
        async with CodeExecutor(tools, client=client, timeout=200) as executor:
            agent = CodeActAgent(
                executor.code_execute_fn,
                tools=tools,
                llm=model,
                system_prompt=await executor.describe(),
            )
            assert str(await agent.run("What do two teas cost?")) == "Done."
        assert await client.sessions() == []
        async with CodeExecutor(tools, client=client) as executor:  # The list has grown.
            assert (await executor.session.info()).tools == ["price"]

    asyncio.run(main())
    assert asked == [("tea", os.getpid())]
    assert "Python libraries include: numpy" in model.prompts[0]
    assert "ZeroDivisionError" in model.prompts[2]
    assert ("1234" in model.prompts[2], "1234" in model.prompts[3]) == (False, True)


def test_llama_index_tools_keep_their_defaults_bindings_and_callbacks(environment):
    class Row(BaseModel):
        size: int

    def rows(size: int = Field(3, description="How many")):
        return [Row(size=size)]

    def fetch(path: str, token: str):
        return [path, token]

    def secret():
        return "hunter2"

    tools = [
        rows,
        FunctionTool.from_defaults(fetch, partial_params={"token": "t"}),
        FunctionTool.from_defaults(secret, callback=lambda _: "hidden"),
    ]

    async def main():
        async with CodeExecutor(tools, client=client) as executor:
            await executor.code_execute_fn("*rows(), *rows(4), fetch('a'), secret()")
            assert executor.last_result.value == "({'size': 3}, {'size': 4}, ['a', 't'], 'hidden')"
            for code in ("fetch('a', token='mine')", "fetch('a', 'mine')"):
                assert "TypeError" in await executor.code_execute_fn(code)
        await client.close()

    client = sdk.AsyncClient(pool=0)
    asyncio.run(main())


@pytest.fixture
def launch(cloche, environment):
    environment.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    environment.delenv("CLOCHE_BINARY")

    def parameters(*args):
        command = {"command": str(cloche.binary), "args": ["mcp", "-t", "200", *args]}
        return mcp.Client(mcp.StdioServerParameters(**command, env=dict(os.environ)))

    return parameters


def test_the_mcp_client_gets_a_plot_and_works_with_files(launch, folder):
    (folder / "given.txt").write_text("é" * 10_001)

    async def main():
        async with launch("--upload", "given.txt", "-e", "K=v", "--allow-domain=a.test") as client:

            async def call(tool, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                assert result.is_error == fails, result
                return result.content

            described = {tool.name: tool.description for tool in (await client.list_tools()).tools}
            assert "seaborn" in described["run_code"]
            assert described["run_code"].endswith("The network reaches only a.test.")
            files = {"read_file", "write_file", "list_files"}
            terminals = {"start_terminal", "use_terminal", "list_terminals"}
            assert described.keys() == {
                "run_code",
                "run_command",
                "install_packages",
                *files,
                *terminals,
            }
            [text] = await call("install_packages", True, packages=["reqeusts"])
            assert "did you mean 'requests'" in text.text
            [text] = await call("run_command", True, argv=["curl", "-s", "denied.test"])
            assert "[denied]\ndenied.test:80" in text.text
            await call("write_file", path="d/n.txt", content="1 3 2")
            await call("run_code", code="numbers = [*map(int, open('d/n.txt').read().split())]")
            code = "import matplotlib.pyplot as plt; plt.plot(numbers); plt.savefig('p.png')"
            text, plot = await call("run_code", code=code)
            assert ("p.png" in text.text, plot.mime_type) == (True, "image/png")
            assert base64.b64decode(plot.data).startswith(b"\x89PNG")
            assert (await call("read_file", path="p.png"))[0].mime_type == "image/png"

            [text] = await call("run_command", argv=["sh", "-c", "echo $K; echo $USER"])
            assert text.text == "exit code 0\n[stdout]\nv\nuser"
            assert (await call("list_files", path="d"))[0].text == "n.txt (5 bytes)"
            [text] = await call("read_file", path="given.txt")
            assert text.text == "é" * 10_000 + "\n[more follows at offset 20000]"
            assert (await call("read_file", path="~/given.txt", offset=20_000))[0].text == "é"
            late = "(until [ -e go ]; do sleep 0.1; done; echo late; touch done) &"
            await call("run_code", code=late, language="bash")
            wait = "touch go; until [ -e done ]; do :; done"
            [text] = await call("run_command", argv=["sh", "-c", wait])
            assert text.text.endswith("[printed in the background]\nlate")
            assert "No such file" in (await call("read_file", True, path="absent"))[0].text
            assert "NameError" in (await call("run_code", True, code="absent"))[0].text

    asyncio.run(main())


def test_the_mcp_client_has_a_placeholder_and_opens_a_port(launch, environment):
    environment.setenv("TOKEN", "the-real-value")
    serve = "echo $TOKEN > index.html; python3 -m http.server > /dev/null 2>&1 &"

    async def main():
        async with launch("--secret", "TOKEN@a.test", "--registries", "--ports") as client:
            described = {tool.name: tool.description for tool in (await client.list_tools()).tools}
            assert "npm can install packages. $TOKEN is a credential" in described["run_code"]
            await client.call_tool("run_code", {"code": serve, "language": "bash"})
            [url] = (await client.call_tool("open_port", {"port": 8000})).content
            assert curl(url.text).stdout.startswith("cloche_secret_")

    asyncio.run(main())


@pytest.mark.on(None)
def test_the_mcp_client_has_root_and_a_terminal(launch):
    async def main():
        async with launch(
            "--root", "--user", "user", "--cwd", "/tmp", "--commit", "mine"
        ) as client:

            async def call(tool, **arguments):
                return (await client.call_tool(tool, arguments)).content[0].text

            described = {tool.name: tool.description for tool in (await client.list_tools()).tools}
            assert "as user, who has sudo." in described["run_code"]
            assert "save_image" in described
            assert (await call("run_command", argv=["id", "-u"], user="root")).endswith("\n0")
            ask = ["sh", "-c", "echo name?; read name; echo $name $PWD; exit 3"]
            assert await call("start_terminal", argv=ask, wait=200) == "[terminal 1]\nname?\n"
            assert (await call("list_terminals")).startswith("1: sh -c")
            shown = await call("use_terminal", number=1, keys="Ada\n")
            while "has ended" not in shown:
                shown += await call("use_terminal", number=1)
            assert ("Ada /tmp" in shown, "exit code 3" in shown) == (True, True)

    asyncio.run(main())


def test_mcp_tells_of_an_expired_sandbox_and_makes_another(launch, server, remote, environment):
    environment.setenv("CLOCHE_URL", server.url)
    environment.setenv("CLOCHE_API_KEY", KEY)

    async def main():
        async with launch("--idle-timeout", "3") as client:
            assert not (await client.call_tool("run_code", {"code": "x = 1"})).is_error
            eventually(lambda: not remote.sessions(), pause=0.1)
            [told] = (await client.call_tool("run_code", {"code": "x"})).content
            assert ("expired" in told.text, "new sandbox" in told.text) == (True, True)
            assert not (await client.call_tool("run_code", {"code": "1"})).is_error

    asyncio.run(main())
    eventually(lambda: not remote.sessions())


@pytest.mark.usefixtures("launch")
def test_mcp_refuses_bad_options_in_one_line(cloche):
    assert_refused(cloche("mcp", "--upload", "absent"), "absent", "does not exist")
    assert_refused(cloche("mcp", "--netwrok"), "--netwrok")


def test_the_walk_through_turns_a_csv_into_a_table_and_a_plot(environment, folder):
    environment.setenv("CLOCHE_POOL", "0")
    command = [sys.executable, ROOT / "examples/data_analysis.py", "out"]
    printed = subprocess.check_output(command, text=True, timeout=HANG_TIMEOUT)
    assert "Variables in python" in printed
    assert (folder / "out/revenue.png").read_bytes().startswith(b"\x89PNG")
    assert "<table" in (folder / "out/revenue.html").read_text()

    total = 0
    for row in (ROOT / "examples/sales.csv").read_text().splitlines()[1:]:
        _month, _region, units, price = row.split(",")
        total += int(units or 0) * int(price)
    rows = (folder / "out/revenue.csv").read_text().splitlines()[1:]
    assert sum(float(cell or 0) for row in rows for cell in row.split(",")[1:]) == total
