"""Runs a session's cells in one `__main__`.

src/guest/session/session_interpreter.h has the protocol.

Under emulation, each line on a cell's path costs tens of microseconds. So rare work has a guard.
"""

import builtins
import sys
from _signal import SIGINT, getsignal, signal  # type: ignore[import-not-found]
from collections.abc import Mapping
from linecache import cache as source_cache
from os import (
    O_RDONLY,
    O_WRONLY,
    _exit,
    close,
    environb,
    fstat,
    getpid,
    lseek,
    putenv,
    read,
    unsetenv,
    write,
)
from os import open as open_file
from sys import exc_info
from types import CodeType
from typing import Any

import cloche_hooks
import cloche_installs
import cloche_notes
import cloche_output
import cloche_variables
from cloche_compiler import IS_COROUTINE, Compiler, names_stored_by, needs_a_loop
from cloche_errors import note_interrupted_import, print_error, traceback_of

FOLDER = environb.pop(b"_cloche_folder", b"/run/cloche/session/python").decode()
PLAIN = frozenset((str, bytes, int, float, bool, list, tuple, dict, set))
# What os.environ holds. Its methods call os.putenv, which the code may have replaced.
ENVIRONMENT: dict[bytes, bytes] = vars(environb)["_data"]


class Cell:
    def __init__(self, down: int) -> None:
        message = read(down, 400)  # Python allocates small objects more quickly.
        while not self._parse(message):
            message += read(down, 2**16) or _exit(0)

    def _parse(self, message: bytes) -> bool:
        """False if the message is not complete yet."""
        try:
            number, self.flags, count, rest = message.split(b"\0", 3)
            fields = rest.split(b"\0", int(count) + 1)
            self.code = fields[int(count) + 1]
        except (ValueError, IndexError):
            return False
        self.number, self.env = int(number), fields[:-2]
        self.name = f"<cell {self.number}>"
        return len(self.code) == int(fields[-2])


class SessionInterpreter:
    def __init__(self) -> None:
        self.names = vars(sys.modules["__main__"])
        self.process = getpid()
        self.output = cloche_output.Output()
        self.down = self._channel("down", O_RDONLY)
        self.up = self._channel("up", O_WRONLY)
        self.compiler = Compiler(self.names)
        self.loop: Any = None
        self.is_interruptible = False
        self.tools = self._define_tools()

    @staticmethod
    def _channel(name: str, flags: int) -> int:
        low = open_file(f"{FOLDER}/{name}", flags)
        high = cloche_output.move_up(low)
        close(low)
        return high

    def _define_tools(self) -> dict[str, object]:
        with open(f"{FOLDER}/../tools", encoding="utf-8", newline="") as file:
            fields = file.read().split("\0")[:-1]
        if not fields:
            return {}
        import cloche_tools

        tools = {
            fields[i]: cloche_tools.define(*fields[i : i + 3]) for i in range(0, len(fields), 3)
        }
        self.names.update(tools)
        return dict(tools)

    def serve(self) -> None:
        interrupt = self._interrupt
        signal(SIGINT, interrupt)
        write(self.up, b"ready\n")
        while True:
            try:
                if self.loop:
                    self._run_tasks_until_the_next_cell()
                cell = Cell(self.down)
            except BaseException as error:  # From a signal handler of the code's.
                fstat(self.down)  # Raises if the code has closed the channel, and so exits.
                print_error(traceback_of(error))
                continue
            if getsignal(SIGINT) is not interrupt:
                signal(SIGINT, interrupt)
            if b"o" in cell.flags:
                cloche_output.reopen(f"{FOLDER}/out", O_WRONLY, 1)
                cloche_output.reopen(f"{FOLDER}/err", O_WRONLY, 2)
            if b"p" in cell.flags:
                cloche_installs.reload_layer()
            if b"r" in cell.flags:
                self._guarded(_reseed)
            exit_code = self._run(cell) if cell.number else self._describe()
            write(self.up, b"%d\n" % exit_code)

    def _interrupt(self, _number: int, _frame: object) -> None:
        # The agent sends the signal repeatedly, and a repeat must not cut a `finally` short.
        if self.is_interruptible and not isinstance(exc_info()[1], KeyboardInterrupt):
            raise KeyboardInterrupt

    def _describe(self) -> int:
        variables = list(self.names.items())
        cloche_variables.note_variables(v for v in variables if v[1] is not self.tools.get(v[0], v))
        return 0

    def _run(self, cell: Cell) -> int:
        # Addresses, because references would keep alive what the cell lets go of.
        names, addresses = list(self.names), list(map(id, self.names.values()))
        env_before = cell.env and _set_variables(dict(one.split(b"=", 1) for one in cell.env))
        if b"i" in cell.flags:
            _switch_input(f"{FOLDER}/in")
        self.output.begin(cell.number, self.loop is not None)

        cloche_notes.is_structured = b"s" in cell.flags
        stored: set[str] = set()
        exit_code = self._guarded(self._execute, cell, stored)
        if getpid() != self.process:  # A forked child ends with the cell, as with a script.
            self.output.flush()
            _exit(exit_code)
        if "cloche_display" in sys.modules:
            exit_code = self._finish_figures(exit_code)

        self.output.end()
        if b"i" in cell.flags or not _is_input_open():
            _switch_input("/dev/null")
        if env_before:
            _set_variables(env_before)
        if stored or addresses != list(map(id, self.names.values())):
            before = dict(zip(names, addresses, strict=False))
            cloche_variables.note_variables(
                (name, value)
                for name, value in list(self.names.items())
                if id(value) != before.get(name) or name in stored
            )
        return exit_code

    def _finish_figures(self, exit_code: int) -> int:
        """After an interrupt there is no time to draw, so they stay open for the next cell."""
        if exit_code == 130:
            return exit_code
        return self._guarded(sys.modules["cloche_display"].show_figures) or exit_code

    def _guarded(self, work: Any, *args: object) -> int:
        """Runs the user's code, and returns the exit code that a script would have had."""
        try:
            try:
                self.is_interruptible = True
                work(*args)
            finally:
                self.is_interruptible = False
        except SystemExit as request:
            if request.code is None or isinstance(request.code, int):
                return (request.code or 0) & 255
            print_error(f"{request.code}\n")
            return 1
        except BaseException as error:
            is_interrupt = isinstance(error, KeyboardInterrupt)
            if is_interrupt and getpid() == self.process:
                write(self.up, b"stopped\n")
            self.output.flush()
            text = traceback_of(error)
            if not cloche_notes.is_structured or getpid() != self.process:
                print_error(text)
            if getpid() == self.process:
                cloche_notes.note_exception(error, text)
                if isinstance(error, KeyboardInterrupt | MemoryError):
                    note_interrupted_import(error)
            return 130 if is_interrupt else 1
        return 0

    def _execute(self, cell: Cell, stored: set[str]) -> None:
        parts = self.compiler.compile(cell.code, cell.name)
        ipython = sys.modules.get("cloche_ipython")
        if ipython is None:
            value = self._evaluate(parts, cell.number)
        else:
            source = cell.code.decode(errors="replace")
            value = ipython.shell.run_as_cell(source, lambda: self._evaluate(parts, cell.number))
        defines_code = False
        for part in parts:
            defines_code |= CodeType in map(type, part.co_consts)
        if parts:
            stored.update(names_stored_by(parts[0]))
        # Only the lines of a cell that defines something can be in a later traceback.
        if not defines_code:
            source_cache.pop(cell.name, None)
        if value is not None and getpid() == self.process:
            _report_value(value)
        if ipython and parts and (exit_code := ipython.shell.exit_code_of(parts[-1])):
            raise SystemExit(exit_code)

    def _evaluate(self, parts: list[CodeType], number: int) -> object:
        if any(map(needs_a_loop, parts)):
            return self._run_in_the_loop(parts, number)
        value = None
        for part in parts:
            value = eval(part, self.names)
        return value

    def _run_in_the_loop(self, parts: list[CodeType], number: int) -> object:
        import asyncio

        async def run() -> object:
            cloche_output.cell_of_task.set(number)
            for part in parts:
                value = eval(part, self.names)
                if part.co_flags & IS_COROUTINE:
                    value = await value
            return value

        if not self.loop or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(run())
        try:
            return self.loop.run_until_complete(task)
        except BaseException:
            if task.cancel():
                self.loop.run_until_complete(asyncio.wait([task]))
            task.cancelled() or task.exception()  # Or else asyncio would complain of it.
            raise

    def _run_tasks_until_the_next_cell(self) -> None:
        has_come: list[bool] = []

        def wake() -> None:
            has_come.append(True)
            self.loop.stop()

        self.output.begin(0, True)
        while not (has_come or self.loop.is_closed()):
            self.loop.add_reader(self.down, wake)
            try:
                self.loop.run_forever()
            except (SystemExit, KeyboardInterrupt):  # From a task, while no cell is running.
                continue
            finally:
                self.loop.remove_reader(self.down)


def _report_value(value: object) -> None:
    vars(builtins)["_"] = value
    text = repr(value)
    cloche_notes.note("value", text)
    if type(value) not in PLAIN or (
        cloche_notes.is_structured
        and (type(value) in (dict, list) or len(text) > cloche_notes.LONGEST_TEXT)
    ):
        import cloche_display

        cloche_display.display_value(value, text)


def _set_variables(given: Mapping[bytes, bytes | None]) -> dict[bytes, bytes | None]:
    """Sets environment variables, or unsets those that are None. Returns their previous values."""
    before = {name: ENVIRONMENT.get(name) for name in given}
    for name, value in given.items():
        if value is None:
            unsetenv(name)
            ENVIRONMENT.pop(name, None)
        else:
            putenv(name, value)
            ENVIRONMENT[name] = value
    return before


def _is_input_open() -> bool:
    """`exit()` closes the stream, and `open(0).read()` its descriptor."""
    try:
        return lseek(sys.stdin.fileno(), 0, 1) >= 0
    except Exception:
        return False


def _switch_input(name: str) -> None:
    cloche_output.reopen(name, O_RDONLY, 0)
    sys.stdin = vars(sys)["__stdin__"] = open(0, closefd=False, errors="surrogateescape")  # noqa: SIM115


def _reseed() -> None:
    import cloche_random

    cloche_random.reseed()


def serve() -> None:
    sys.path[:2] = [""]  # In the place of the runners' folder and the program's.
    sys.argv[:] = [""]
    for name in ("__file__", "__cached__"):
        vars(sys.modules["__main__"]).pop(name, None)
    cloche_notes.path = f"{FOLDER}/notes"
    cloche_hooks.adapt_for_session()
    cloche_installs.prepare()
    SessionInterpreter().serve()
