"""IPython's shell, for its magics and displays. It takes a second, so it is loaded on first need.

The session still compiles and runs each cell itself, and reports its value and its errors.
"""

import atexit
import builtins
import subprocess
import sys
from collections.abc import Callable
from signal import SIGINT
from traceback import extract_tb
from types import CodeType
from typing import Any

import cloche_display
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from traitlets.config import Config

COMMANDS = ("system",), ("run_line_magic",)  # `%pip` and the like call `system` too.
LAST_VALUES = "_", "__", "___"  # A new shell sets these, which may be the code's own variables.


class Publisher(DisplayPublisher):  # type: ignore[misc]
    def publish(self, data: dict[str, object], *_args: object, **_options: object) -> None:
        cloche_display.send(data)

    def clear_output(self, wait: bool = False) -> None:
        """A result keeps all of its output."""


class Shell(InteractiveShell):  # type: ignore[misc]
    _exit_code = 0  # Of the cell's last shell command.
    _failure: BaseException | None = None

    def run_as_cell(self, source: str, evaluate: Callable[[], object]) -> object:
        """Tells extensions such as autoreload about a cell, and raises what a magic has caught."""
        info = ExecutionInfo(source, False, False, True, None)
        self._failure, self._exit_code = None, 0
        self.events.trigger("pre_execute")
        self.events.trigger("pre_run_cell", info)
        try:
            value = evaluate()
        finally:
            self.events.trigger("post_execute")
            self.events.trigger("post_run_cell", ExecutionResult(info))
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        return value

    def exit_code_of(self, last: CodeType) -> int:
        """A cell whose last expression is a shell command ends as a script would."""
        is_command = last.co_names[:1] == ("get_ipython",) and last.co_names[1:] in COMMANDS
        return self._exit_code if is_command else 0

    def runs_scripts(self, target: object) -> bool:
        """True for the target of the thread that passes on the output of `%%bash` and its like."""
        loop = getattr(self.magics_manager.registry.get("ScriptMagics"), "event_loop", None)
        return loop is not None and target == loop.run_forever

    def showtraceback(self, exc_tuple: Any = None, *_args: object, **_options: object) -> None:
        _, error, step = exc_tuple or sys.exc_info()
        if sys._getframe(1).f_globals["__name__"] != "IPython.core.formatters":
            self._failure = error
        elif step:  # The object is still displayed in its other forms.
            method = next((f.name for f in extract_tb(step) if "/IPython/" not in f.filename), "")
            print(f"{method or 'a display'} failed: {error!r}", file=sys.stderr)

    def showsyntaxerror(self, *_args: object, **_options: object) -> None:
        self.showtraceback()

    def system(self, command: str) -> None:
        """Runs `!command` on the cell's own streams. IPython would merge them in a terminal."""
        argv = ["bash", "-c", self.var_expand(command, depth=1)]
        sys.stdout.flush()
        if sys.stdout is sys.__stdout__:
            status = subprocess.call(argv)
        else:  # As under %%capture.
            done = subprocess.run(
                argv, capture_output=True, text=True, errors="replace", check=False
            )
            sys.stdout.write(done.stdout)
            sys.stderr.write(done.stderr)
            status = done.returncode
        if status == -SIGINT:  # As in a shell, this stops the lines that follow.
            raise KeyboardInterrupt
        self.user_ns["_exit_code"] = status
        self._exit_code = status if status >= 0 else 128 - status

    def enable_matplotlib(self, gui: str | None = None) -> tuple[str, str]:
        """Figures are always shown inline."""
        return "inline", "agg"

    def enable_gui(self, gui: str | None = None) -> None:
        """There is no screen."""

    def init_user_ns(self) -> None:
        """Leaves out `In`, `Out` and `exit`, which would replace the code's own variables."""
        vars(builtins)["get_ipython"] = self.get_ipython
        self.user_ns["_dh"] = self.history_manager.dir_hist  # For %cd.

    def init_prompts(self) -> None:
        """Leaves out sys.ps1, which would make a run look interactive."""


def _make_shell() -> Shell:
    config = Config(
        HistoryManager={"enabled": False}, InteractiveShell={"colors": "nocolor", "cache_size": 0}
    )
    names = vars(sys.modules["__main__"])
    own = {name: names[name] for name in LAST_VALUES if name in names}
    made: Shell = Shell.instance(
        config=config,
        user_module=sys.modules["__main__"],
        display_pub_class=Publisher,
        ipython_dir="/tmp/.ipython",
    )
    for name in LAST_VALUES:
        names.pop(name, None)
    names.update(own)
    # Loaded later, they would import the code's own `ast.py` or `timeit.py`.
    getattr(made.magics_manager, "load_all_lazy_magics", lambda: None)()
    atexit.unregister(made.atexit_operations)  # It would delete the code's variables too early.
    made.set_hook("show_in_pager", lambda _shell, data, **_: print(data["text/plain"]))
    made.display_formatter.mimebundle_formatter.for_type_by_name(
        "matplotlib.figure", "Figure", cloche_display.bundle_of_figure
    )
    return made


shell = _make_shell()
