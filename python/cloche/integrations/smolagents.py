"""Runs the code of a smolagents CodeAgent in a session.

executor = SandboxExecutor()
with CodeAgent(tools, model, executor=executor, instructions=executor.describe()) as agent:
    agent.run(task)
"""

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cloche
from cloche._api.text import shorten
from cloche._errors import SESSION_IS_GONE
from cloche._typing import Unpack

try:
    from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
except ModuleNotFoundError as missing:
    raise ImportError(f"{missing}; in a clone, run `pip install '.[smolagents]'`") from missing

if TYPE_CHECKING:
    from cloche.ray import RayClient

__all__ = ["SandboxExecutor"]

# An agent may bring other tools to each run, so all go through one session tool, `_use_tool`.
DEFINE_TOOLS = """
def _define(name):
    def tool(*args, **kwargs):
        return _use_tool(name, args, kwargs)

    def final_answer(*args, **kwargs):
        from cloche_values import pack

        def plain(value):
            try:
                pack(value)
            except TypeError:
                return str(value)
            return value

        tool(*map(plain, args), **{{key: plain(value) for key, value in kwargs.items()}})
        raise SystemExit  # It ends the cell, and passes `except Exception`.

    chosen = final_answer if name == "final_answer" else tool
    chosen.__name__ = chosen.__qualname__ = name
    return chosen

globals().update({{name: _define(name) for name in {names!r}}});
"""
VARIABLE_FILE = "/tmp/.agent-variable"
LOAD_VARIABLE = f"""
with open({VARIABLE_FILE!r}, "rb") as _file:
    globals().update(__import__("pickle").load(_file))
__import__("os").remove({VARIABLE_FILE!r})
"""


class SandboxExecutor(PythonExecutor):  # type: ignore[misc]
    session: cloche.Session
    """For giving the agent files, and taking what it has made."""
    last_result: cloche.ExecResult | None = None
    """The whole of the last step, with its plots."""

    def __init__(
        self,
        *,
        client: "cloche.Client | RayClient | None" = None,
        max_chars: int = 50_000,
        **options: Unpack[cloche.SessionOptions],
    ) -> None:
        """The model sees up to `max_chars` of what each step prints."""
        open_session = client.session if client else cloche.session
        tools = {"_use_tool": self._use_tool}
        self._open: Callable[[], cloche.Session] = lambda: open_session(tools=tools, **options)
        self.session = self._open()
        self.state = {"_print_outputs": ""}  # The agent looks here after an error.
        self._max_chars = max_chars
        self._tools: dict[str, Callable[..., object]] = {}
        self._variables: dict[str, object] = {}
        self._answers: list[object] = []

    def describe(self) -> str:
        """For the agent's `instructions`, since its own prompt allows only a few imports."""
        return f"{self.session.describe()}\nYou may import any module that is installed."

    def send_tools(self, tools: dict[str, Callable[..., object]]) -> None:
        self._tools = dict(tools)
        self._prepare("the tools", DEFINE_TOOLS.format(names=list(tools)))

    def send_variables(self, variables: dict[str, Any]) -> None:
        """Sends them as pickles, which is safe only from the host to the guest."""
        try:  # An agent sends these first in each run, which may come long after the last.
            self.session.info()
        except SESSION_IS_GONE:
            self.session = self._open()
        self._variables = dict(variables)
        for name, value in variables.items():
            try:
                self.session.write_file(VARIABLE_FILE, pickle.dumps({name: value}, protocol=4))
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                problem = f"cannot send the variable {name}: {error}; make it a tool, or plain data"
                raise cloche.InvalidRequestError(problem) from error
            self._prepare(f"the variable {name}", LOAD_VARIABLE)

    def __call__(self, code_action: str) -> CodeOutput:
        self._answers.clear()
        try:
            result = self.last_result = self.session.exec(code_action, language="python")
            late = self.session.background_output()
        except SESSION_IS_GONE as error:
            self.state["_print_outputs"] = ""
            self._restore()
            problem = f"{error}\nThere is a new sandbox, without your variables and files."
            raise InterpreterError(problem) from error
        traceback = result.exception.traceback if result.exception else ""
        printed = late.stdout + late.stderr + result.stdout + result.stderr.removesuffix(traceback)
        logs = self.state["_print_outputs"] = shorten(printed, self._max_chars)
        if result.state == "lost":
            self._restore()
        if self._answers:
            return CodeOutput(output=self._answers[0], logs=logs, is_final_answer=True)
        if not result.ok:
            raise InterpreterError(shorten(_failure_in(result), self._max_chars))
        return CodeOutput(output=result.value, logs=logs, is_final_answer=False)

    def cleanup(self) -> None:
        self.session.close()

    def _restore(self) -> None:
        self.send_variables(self._variables)
        self.send_tools(self._tools)

    def _use_tool(self, name: str, args: list[object], kwargs: dict[str, object]) -> object:
        value = self._tools[name](*args, **kwargs)
        if name != "final_answer":
            return value
        self._answers.append(value)
        return None

    def _prepare(self, subject: str, code: str) -> None:
        result = self.session.exec(code, language="python")
        if not result.ok:
            cause = result.exception.message if result.exception else result.reason
            raise cloche.InvalidRequestError(
                f"the sandbox cannot load {subject}: {cause}; add the package that it needs, or "
                "send plain data"
            )


def _failure_in(result: cloche.ExecResult) -> str:
    traceback = result.exception.traceback if result.exception else ""
    lost = "The interpreter was restarted, and its variables are gone." * (result.state == "lost")
    parts = traceback, result.reason or "", lost
    return "\n".join(filter(None, map(str.strip, parts))) or f"exit code {result.exit_code}"
