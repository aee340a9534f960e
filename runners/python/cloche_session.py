"""Runs a session's cells in one `__main__`. src/guest/session/resident.h has the protocol.

Under emulation, each line on a cell's path costs tens of microseconds. So rare work has a guard.
"""

import _ast
import _signal  # type: ignore[import-not-found]
import builtins
import linecache
import sys
from io import StringIO
from opcode import opmap
from os import O_RDONLY, O_WRONLY, _exit, close, environb, fstat, getpid, lseek, read, write
from os import open as open_file
from types import CodeType
from typing import Any

import cloche_hooks
import cloche_installs
import cloche_notes
import cloche_output
import cloche_variables

FOLDER = "/run/cloche/session/python"
IS_COROUTINE = 0x80
FUTURE_FLAGS = 0x1FE0000
STORES = opmap["STORE_NAME"], opmap["STORE_GLOBAL"]
EXTENDED_ARG = opmap["EXTENDED_ARG"]
LOOP_RUNNERS = frozenset(("run", "run_until_complete", "run_forever"))
PLAIN = frozenset((str, bytes, int, float, bool, list, tuple, dict, set))


class Cell:
    def __init__(self, down: int) -> None:
        message = read(down, 400)  # Python has a quicker allocator for so little.
        while not self._parse(message):
            message += read(down, 2**16) or _exit(0)

    def _parse(self, message: bytes) -> bool:
        """False if it has not all come yet."""
        try:
            number, self.flags, count, rest = message.split(b"\0", 3)
            fields = rest.split(b"\0", int(count) + 1)
            self.code = fields[int(count) + 1]
        except (ValueError, IndexError):
            return False
        self.number, self.env = int(number), fields[:-2]
        self.name = f"<cell {self.number}>"
        return len(self.code) == int(fields[-2])


class Resident:
    def __init__(self) -> None:
        self.names = vars(sys.modules["__main__"])
        self.process = getpid()
        self.output = cloche_output.Output()
        self.down = self._channel("down", O_RDONLY)
        self.up = self._channel("up", O_WRONLY)
        self.flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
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
        _signal.signal(_signal.SIGINT, interrupt)
        write(self.up, b"ready\n")
        while True:
            try:
                if self.loop:
                    self._run_tasks_until_the_next_cell()
                cell = Cell(self.down)
            except BaseException as error:  # From a signal handler of the code's.
                fstat(self.down)  # Unless the code has closed this, which is final.
                _complain(_traceback_of(error))
                continue
            if _signal.getsignal(_signal.SIGINT) is not interrupt:
                _signal.signal(_signal.SIGINT, interrupt)
            if b"o" in cell.flags:
                cloche_output.reopen(f"{FOLDER}/out", O_WRONLY, 1)
                cloche_output.reopen(f"{FOLDER}/err", O_WRONLY, 2)
            if b"p" in cell.flags:
                cloche_installs.notice_layer()
            if b"r" in cell.flags:
                self._guarded(_reseed)
            exit_code = self._run(cell) if cell.number else self._describe()
            write(self.up, b"%d\n" % exit_code)

    def _interrupt(self, _number: int, _frame: object) -> None:
        # The agent repeats itself, which must not cut a `finally` short.
        if self.is_interruptible and not isinstance(sys.exc_info()[1], KeyboardInterrupt):
            raise KeyboardInterrupt

    def _describe(self) -> int:
        variables = list(self.names.items())
        cloche_variables.note_variables(v for v in variables if v[1] is not self.tools.get(v[0], v))
        return 0

    def _run(self, cell: Cell) -> int:
        # Addresses, because references would keep alive what the cell lets go of.
        names, addresses = list(self.names), list(map(id, self.names.values()))
        env_before = _set_variables(cell.env) if cell.env else None
        if b"i" in cell.flags:
            _switch_input(f"{FOLDER}/in")
        self.output.begin(cell.number, self.loop is not None)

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
            for name, value in env_before.items():
                environb.pop(name, None) if value is None else environb.update({name: value})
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
            _complain(f"{request.code}\n")
            return 1
        except BaseException as error:
            is_interrupt = isinstance(error, KeyboardInterrupt)
            if is_interrupt and getpid() == self.process:
                write(self.up, b"stopped\n")
            self.output.flush()
            text = _traceback_of(error)
            _complain(text)
            if getpid() == self.process:
                cloche_notes.note_exception(error, text)
            return 130 if is_interrupt else 1
        return 0

    def _execute(self, cell: Cell, stored: set[str]) -> None:
        source = cell.code.decode(errors="replace")
        lines = StringIO(source + "\n", None).readlines() if "\n" in source else [source + "\n"]
        linecache.cache[cell.name] = len(source), None, lines, cell.name
        parts = self._compile(cell, lines)
        value = None
        needs_a_loop = defines_code = False
        for part in parts:
            needs_a_loop |= _needs_a_loop(part)
            defines_code |= CodeType in map(type, part.co_consts)
        if needs_a_loop:
            value = self._run_in_the_loop(parts, cell.number)
        else:
            for part in parts:
                value = eval(part, self.names)
        if parts and (STORES[0] in parts[0].co_code or STORES[1] in parts[0].co_code):
            stored.update(_names_stored_by(parts[0]))
        # Only the lines of a cell that defines something can be in a later traceback.
        if not defines_code:
            linecache.cache.pop(cell.name, None)
        if value is not None and getpid() == self.process:
            _present(value)

    def _compile(self, cell: Cell, lines: list[str]) -> list[CodeType]:
        """Its statements, and apart from them its last expression."""
        # Many cells are one expression, and a syntax tree would cost them more than all else.
        if len(lines) == 1:
            try:
                return [compile(cell.code, cell.name, "eval", self.flags, True)]
            except SyntaxError:
                pass
        tree: Any = compile(cell.code, cell.name, "exec", self.flags | _ast.PyCF_ONLY_AST, True)
        last, parts = None, []
        if (
            tree.body
            and type(tree.body[-1]) is _ast.Expr
            and not _is_silenced(tree.body[-1], lines)
        ):
            last = _ast.Expression(tree.body.pop().value)
        if tree.body:
            parts.append(compile(tree, cell.name, "exec", self.flags, True))
            self.flags |= parts[0].co_flags & FUTURE_FLAGS
        return [*parts, compile(last, cell.name, "eval", self.flags, True)] if last else parts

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
            except (SystemExit, KeyboardInterrupt):  # A task's, which has no cell to end.
                continue
            finally:
                self.loop.remove_reader(self.down)


def _is_silenced(last: Any, lines: list[str]) -> bool:
    """By a semicolon, as in Jupyter."""
    line = lines[last.end_lineno - 1] if last.end_lineno <= len(lines) else ""
    return ";" in line and line.encode()[last.end_col_offset :].lstrip().startswith(b";")


def _needs_a_loop(code: CodeType) -> bool:
    """A cell that starts a task gets one too, unless it brings its own."""
    names = code.co_names
    if code.co_flags & IS_COROUTINE:
        return True
    starts_task = "asyncio" in names and ("create_task" in names or "ensure_future" in names)
    return starts_task and LOOP_RUNNERS.isdisjoint(names)


def _names_stored_by(code: CodeType) -> set[str]:
    """An address cannot show that a name was bound to the same object, or to one in its place."""
    names, argument = set(), 0
    instructions = code.co_code
    for operation, low in zip(instructions[::2], instructions[1::2], strict=True):
        if operation in STORES:
            names.add(code.co_names[argument | low])
        argument = (argument | low) << 8 if operation == EXTENDED_ARG else 0
    return names


def _present(value: object) -> None:
    vars(builtins)["_"] = value
    text = repr(value)
    cloche_notes.note("value", text)
    if type(value) not in PLAIN:
        import cloche_display

        cloche_display.display_if_rich(value, text)


def _set_variables(entries: list[bytes]) -> dict[bytes, bytes | None]:
    """Returns what they were."""
    given = dict(entry.split(b"=", 1) for entry in entries)
    before = {name: environb.get(name) for name in given}
    environb.update(given)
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


def _complain(text: str) -> None:
    try:
        write(2, text.encode(errors="backslashreplace"))
    except OSError:  # The code has closed it. The result still has the exception.
        return


def _traceback_of(error: BaseException) -> str:
    try:
        import traceback

        # What lies before the cell's first frame is the runner's, or its event loop's.
        first = error.__traceback__
        while first and not first.tb_frame.f_code.co_filename.startswith("<cell "):
            first = first.tb_next
        report: Any = traceback.TracebackException(type(error), error, first, compact=True)
        part = report
        while part:
            part.stack[:] = [f for f in part.stack if not f.filename.startswith("/run/cloche/")]
            part = part.__cause__ or part.__context__
        return "".join(report.format())
    except Exception:  # The code may have broken anything.
        return f"{type(error).__name__}\n"


def _reseed() -> None:
    import cloche_chance

    cloche_chance.reseed()


def serve() -> None:
    sys.path[:2] = [""]  # In the place of the runners' folder and the program's.
    sys.argv[:] = [""]
    for name in ("__file__", "__cached__"):
        vars(sys.modules["__main__"]).pop(name, None)
    cloche_notes.path = f"{FOLDER}/notes"
    cloche_hooks.install()
    cloche_hooks.watch_seeds()
    cloche_installs.expect()
    Resident().serve()
