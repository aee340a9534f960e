"""The host's functions that a session's code may call. What the code sends is never trusted."""

import ast
import asyncio
import builtins
import functools
import inspect
import json
import keyword
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar, copy_context
from typing import Any

from .._api.values import LARGEST_MESSAGE, pack, unpack
from .._errors import InvalidRequestError
from .._transport.blocking import in_daemon_thread

Function = Callable[..., object]
Tools = Iterable[Function] | Mapping[str, Function] | None

answering: ContextVar[tuple[str, ...]] = ContextVar("answering", default=())
"""The ids of the sessions whose tool calls the current thread or task is answering."""


class Tool:
    def __init__(self, name: str, function: Function) -> None:
        if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            raise InvalidRequestError(
                f"a tool cannot be called {name!r}; name it in a dict, as in {{'search': f}}"
            )
        self.name, self.function = name, function
        # Keywords that a partial has bound may be secrets, so the guest cannot see or set them.
        self._bound = set(function.keywords) if isinstance(function, functools.partial) else set()
        try:
            signature = inspect.signature(function)
        except ValueError:
            signature = inspect.signature(lambda *args, **kwargs: None)
        shown = [_shown(p) for p in signature.parameters.values() if p.name not in self._bound]
        self._signature = signature.replace(parameters=shown)

    def describe(self) -> dict[str, str]:
        description = inspect.getdoc(_innermost(self.function)) or ""
        return {"name": self.name, "signature": str(self._signature), "description": description}

    def bind(self, arguments: str) -> Callable[[], object]:
        given: Any = json.loads(arguments)
        args, kwargs = unpack(given["args"]), unpack(given["kwargs"])
        if not (isinstance(args, list) and isinstance(kwargs, dict)):
            raise TypeError("the call is malformed")
        if names := self._bound & kwargs.keys():
            raise TypeError(f"{self.name}() got an unexpected keyword argument {min(names)!r}")
        return functools.partial(self.function, *args, **kwargs)


class _Elided:
    def __repr__(self) -> str:
        return "..."


def _shown(parameter: inspect.Parameter) -> inspect.Parameter:
    """The guest can show only a default that is a literal."""
    try:
        if parameter.default is not parameter.empty:
            ast.literal_eval(repr(parameter.default))
    except (ValueError, SyntaxError):
        return parameter.replace(default=_Elided())
    return parameter


def _innermost(function: Function) -> Function:
    return function.func if isinstance(function, functools.partial) else function


class Toolbox:
    def __init__(self, tools: Tools) -> None:
        if callable(tools) or isinstance(tools, str):
            raise InvalidRequestError("tools is a list of functions, as in tools=[search]")
        if isinstance(tools, Mapping):
            named = list(tools.items())
        else:
            named = [(getattr(_innermost(it), "__name__", repr(it)), it) for it in tools or ()]
        self._tools: dict[str, Tool] = {}
        for name, function in named:
            if not callable(function):
                raise InvalidRequestError(f"the tool {name} cannot be called; give a function")
            if name in self._tools:
                raise InvalidRequestError(f"two tools are named {name!r}; name them in a dict")
            self._tools[name] = Tool(name, function)

    def describe(self) -> list[dict[str, str]]:
        return [tool.describe() for tool in self._tools.values()]

    def check_among(self, names: Iterable[str]) -> None:
        if extra := self._tools.keys() - names:
            raise InvalidRequestError(
                f"the session has no tool named {min(extra)!r}; name tools when it is opened"
            )

    def answer(self, session_id: str, call: Mapping[str, Any]) -> bytes:
        """Runs the tool on this thread."""
        token = answering.set((*answering.get(), session_id))
        try:
            value = self._bind(call)()
            return _success(_wait_for(value) if inspect.isawaitable(value) else value)
        except Exception as error:
            return failure(error)
        finally:
            answering.reset(token)

    async def answer_async(self, session_id: str, call: Mapping[str, Any]) -> bytes:
        """Needs a task of its own. A plain function gets a thread, so as not to block the loop."""
        answering.set((*answering.get(), session_id))
        try:
            bound = self._bind(call)
            is_async = inspect.iscoroutinefunction(bound)
            value, raised = (bound(), None) if is_async else await _on_own_thread(bound)
            if raised is not None:
                raise raised
            return _success(await value if inspect.isawaitable(value) else value)
        except Exception as error:
            return failure(error)

    def _bind(self, call: Mapping[str, Any]) -> Callable[[], object]:
        if call["name"] not in self._tools:
            raise NameError(f"the client that runs this cell was not given the tool {call['name']}")
        return self._tools[call["name"]].bind(call["arguments"])


async def _on_own_thread(tool: Callable[[], object]) -> tuple[object, Exception | None]:
    """Returns the tool's exception, as asyncio's futures refuse or replace some kinds."""

    def call() -> tuple[object, Exception | None]:
        try:
            return tool(), None
        except Exception as error:
            return None, error

    return await asyncio.wrap_future(in_daemon_thread(copy_context().run, call))


def _success(value: object) -> bytes:
    answer = json.dumps({"value": pack(value)}).encode()
    if len(answer) > LARGEST_MESSAGE:
        raise ValueError("the tool's result passes 16 MiB as JSON; have it write a file")
    return answer


def failure(error: Exception) -> bytes:
    """The answer for a tool that raised. Its traceback is not sent to the guest."""
    kinds = type(error).__mro__
    base = next(kind for kind in kinds if vars(builtins).get(kind.__name__) is kind)
    details = {"name": type(error).__name__, "message": str(error)[:16_000], "base": base.__name__}
    return json.dumps({"error": details}).encode()


@functools.cache
def _loop_of(_process: int) -> asyncio.AbstractEventLoop:
    """One loop serves all async tools, since their state may be tied to the loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="cloche-tools", daemon=True).start()
    return loop


def _wait_for(work: Awaitable[object]) -> object:
    async def finish() -> object:
        return await work

    future = asyncio.run_coroutine_threadsafe(finish(), _loop_of(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()
