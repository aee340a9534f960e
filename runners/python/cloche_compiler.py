"""Turns a cell's source into code objects, and reads from them what the session needs to know."""

from _ast import Expr, Expression, PyCF_ALLOW_TOP_LEVEL_AWAIT, PyCF_ONLY_AST
from io import StringIO
from linecache import cache
from opcode import opmap
from sys import modules
from types import CodeType
from typing import Any

IS_COROUTINE = 0x80
FUTURE_FLAGS = 0x1FE0000
STORES = opmap["STORE_NAME"], opmap["STORE_GLOBAL"]
EXTENDED_ARG = opmap["EXTENDED_ARG"]
LOOP_RUNNERS = frozenset(("run", "run_until_complete", "run_forever"))
# A cell that is not Python is worth loading IPython for only if it has one of these.
IPYTHON_SYNTAX = r"(?m)^\s*([%!?]|>>> |In \[)|=\s*[%!]|\?\s*$|\A\s*?^[ \t]+\S"
# The magics that are commonly written with no %. Some of those lines would compile as Python.
BARE_MAGICS = frozenset((b"cat", b"cd", b"ls", b"mkdir", b"pip", b"pwd"))


class Compiler:
    def __init__(self, names: dict[str, object]) -> None:
        self._names = names
        self._flags = PyCF_ALLOW_TOP_LEVEL_AWAIT

    def compile(self, code: bytes, name: str) -> list[CodeType]:
        """Returns the cell's statements, and separately its last expression."""
        if b"get_ipython" in code:
            _load_shell()
        if self._is_bare_magic(code):
            code = _from_ipython(code)
        try:
            return self._compile_python(code, name)
        except SyntaxError:
            pass  # If the cell is not IPython's either, the same error comes again.
        return self._compile_python(_as_python(code), name)

    def _is_bare_magic(self, code: bytes) -> bool:
        word, _, rest = code.strip().partition(b" ")
        is_command = (
            word in BARE_MAGICS and b"\n" not in rest and not rest.lstrip().startswith(b"=")
        )
        return is_command and word.decode() not in self._names

    def _compile_python(self, code: bytes, name: str) -> list[CodeType]:
        source = code.decode(errors="replace")
        lines = StringIO(source + "\n", None).readlines() if "\n" in source else [source + "\n"]
        cache[name] = len(source), None, lines, name
        # Many cells are one expression, and a syntax tree would cost them more than all else.
        if len(lines) == 1:
            try:
                return [compile(code, name, "eval", self._flags, True)]
            except SyntaxError:
                pass
        tree: Any = compile(code, name, "exec", self._flags | PyCF_ONLY_AST, True)
        last, parts = None, []
        if tree.body and type(tree.body[-1]) is Expr and not _is_silenced(tree.body[-1], lines):
            last = Expression(tree.body.pop().value)
        if tree.body:
            parts.append(compile(tree, name, "exec", self._flags, True))
            self._flags |= parts[0].co_flags & FUTURE_FLAGS
        return [*parts, compile(last, name, "eval", self._flags, True)] if last else parts


def _as_python(code: bytes) -> bytes:
    from re import search
    from textwrap import dedent

    source = code.decode(errors="surrogateescape")
    if search(r"\A\s*?(?m:^)[ \t]+\S", source):
        source = dedent(source)
    code = source.encode(errors="surrogateescape")
    return _from_ipython(code) if search(IPYTHON_SYNTAX, source) else code


def _load_shell() -> Any:
    """None if the image has no IPython."""
    before = set(modules)
    try:
        from cloche_ipython import shell
    except ModuleNotFoundError:
        return None
    except BaseException:
        # These packages are pure Python, so one that was stopped half-way can load again afresh.
        for name in sorted(modules.keys() - before):
            if "." in name and name.rpartition(".")[0] not in modules:
                del modules[name]
        raise
    return shell


def _from_ipython(code: bytes) -> bytes:
    """Returns the same code if it is plain Python, or if the image has no IPython."""
    if (shell := _load_shell()) is None:
        return code
    source = code.decode(errors="surrogateescape")
    translated: str = shell.transform_cell(source)
    if translated.strip() == source.strip():
        return code
    # IPython drops leading blank lines, which would change the numbers of the others.
    blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
    return ("\n" * blank_lines + translated).encode(errors="surrogateescape")


def _is_silenced(last: Any, lines: list[str]) -> bool:
    """True if a semicolon follows the last expression, which hides its value as in Jupyter."""
    line = lines[last.end_lineno - 1] if last.end_lineno <= len(lines) else ""
    return ";" in line and line.encode()[last.end_col_offset :].lstrip().startswith(b";")


def needs_a_loop(code: CodeType) -> bool:
    """True for a cell that awaits, or that starts a task and runs no event loop of its own."""
    names = code.co_names
    if code.co_flags & IS_COROUTINE:
        return True
    starts_task = "asyncio" in names and ("create_task" in names or "ensure_future" in names)
    return starts_task and LOOP_RUNNERS.isdisjoint(names)


def names_stored_by(code: CodeType) -> set[str]:
    """Comparing ids misses a name that was rebound to the same object, or at the same address."""
    names: set[str] = set()
    instructions, argument = code.co_code, 0
    if STORES[0] not in instructions and STORES[1] not in instructions:
        return names
    for operation, low in zip(instructions[::2], instructions[1::2], strict=True):
        if operation in STORES:
            names.add(code.co_names[argument | low])
        argument = (argument | low) << 8 if operation == EXTENDED_ARG else 0
    return names
