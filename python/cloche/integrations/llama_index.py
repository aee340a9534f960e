"""Runs the code of LlamaIndex's CodeActAgent in a session.

async with CodeExecutor(tools) as executor:
    agent = CodeActAgent(code_execute_fn=executor.code_execute_fn, tools=tools, llm=llm)
"""

import functools
import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import cloche
from cloche._api.values import pack
from cloche._session.tools import Function
from cloche._typing import Self, Unpack
from cloche.integrations._prompt import text_of_step

try:
    from llama_index.core.tools import BaseTool, FunctionTool, ToolOutput
    from pydantic_core import to_jsonable_python
except ModuleNotFoundError as missing:
    raise ImportError(f"{missing}; in a clone, run `pip install '.[llama-index]'`") from missing

__all__ = ["CodeExecutor"]

AGENTS_OWN = ("execute", "handoff")


class CodeExecutor:
    session: cloche.AsyncSession
    """For giving the agent files, and taking what it has made."""
    last_result: cloche.ExecResult | None = None
    """The whole of what the model last got as text, with its plots."""

    def __init__(
        self,
        tools: Iterable[BaseTool | Function] = (),
        *,
        client: cloche.AsyncClient | None = None,
        max_chars: int = 4000,
        **options: Unpack[cloche.SessionOptions],
    ) -> None:
        """Give it the agent's `tools`. The model sees up to `max_chars` of each step's outcome."""
        self._open = functools.partial(
            client.session if client else cloche.session_async,
            tools=[_for_guest(tool) for tool in tools if not _is_agents_own(tool)],
            **options,
        )
        self._max_chars = max_chars

    async def describe(self) -> str:
        """For the agent's `system_prompt`."""
        return await self.session.describe()

    async def code_execute_fn(self, code: str) -> str:
        """Runs Python code, and keeps its variables for the next step."""
        self.last_result = await self.session.exec(code)
        return await text_of_step(self.session, self.last_result, self._max_chars)

    async def __aenter__(self) -> Self:
        self.session = await self._open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.session.__aexit__(*exception)


def _is_agents_own(tool: BaseTool | Function) -> bool:
    """An agent appends its own tools to the list that it was given."""
    return isinstance(tool, BaseTool) and tool.metadata.name in AGENTS_OWN


def _for_guest(given: BaseTool | Function) -> Function:
    """Wraps a tool in a function with the name and signature that the agent's prompt shows."""
    tool = given if isinstance(given, BaseTool) else FunctionTool.from_defaults(given)
    if not isinstance(tool, FunctionTool) or tool.requires_context:
        raise cloche.InvalidRequestError(
            f"CodeActAgent cannot use the tool {tool.metadata.name}; give a function or a "
            "FunctionTool, with no Context parameter"
        )
    signature = inspect.signature(tool.real_fn)
    kinds = {parameter.kind for parameter in signature.parameters.values()}

    @functools.wraps(tool.real_fn)
    async def call(*args: Any, **kwargs: Any) -> object:
        # LlamaIndex adds its defaults as keywords, which would clash with positional arguments.
        if not kinds & {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL}:
            signature.bind_partial(*args, **kwargs)
            args, kwargs = (), dict(zip(signature.parameters, args, strict=False)) | kwargs
        return _value_of(await tool.acall(*args, **kwargs))

    return functools.partial(call, **tool.partial_params)


def _value_of(output: ToolOutput) -> object:
    """The tool's own value if it can be sent and no callback replaced it; else its text."""
    value = output.raw_output
    if output.blocks and output.content != str(value):
        return output.content
    with suppress(TypeError):
        pack(value)
        return value
    with suppress(ValueError):
        return to_jsonable_python(value)
    return output.content
