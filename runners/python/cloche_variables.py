"""Describes variables in a line each, without calling any method that the code wrote."""

import reprlib
from collections.abc import Iterable
from itertools import islice
from typing import Any

import cloche_notes

MOST_VARIABLES = 200
LONGEST = 120
# The objects of these modules have a `repr` that is quick and harmless.
TRUSTED = frozenset(("datetime", "decimal", "fractions", "pathlib", "re", "uuid"))
SCALARS = frozenset((bool, float, complex, range, type(None)))
CONTAINERS = (dict, list, tuple, set, frozenset)


class Brief(reprlib.Repr):
    def repr1(self, x: Any, level: int) -> str:
        kind = type(x)
        package = str(kind.__module__).partition(".")[0]
        if kind in SCALARS or package in TRUSTED:
            return repr(x)
        if kind is int:
            return repr(x) if x.bit_length() < 300 else f"<{x.bit_length()} bits>"
        if kind in (str, bytes, bytearray):
            return repr(x[:60]) + ("..." if len(x) > 60 else "")
        if package in ("numpy", "pandas"):
            return _of_array(x)
        if hasattr(kind, "__dataclass_fields__") and level > 0:
            fields = islice(vars(x).items(), 6)
            text = ", ".join(f"{name}={self.repr1(value, level - 1)}" for name, value in fields)
            return f"{kind.__name__}({text})"
        for base in CONTAINERS:
            if issubclass(kind, base):
                return self._of_container(x, base, level)
        return _of_other(x)

    def _of_container(self, x: Any, base: Any, level: int) -> str:
        """Only the first items are looked at, where reprlib would sort them all."""
        sample = base(islice(base.items(x) if base is dict else base.__iter__(x), 7))
        text: str = getattr(self, f"repr_{base.__name__}")(sample, level)
        size = base.__len__(x)
        return f"{size} items: {text}" if size > 4 and level == self.maxlevel else text


def _of_array(x: Any) -> str:
    shape = getattr(x, "shape", None)
    if type(x).__name__ == "DataFrame" and shape:
        return f"{shape[0]} rows, {shape[1]} columns: {', '.join(map(str, x.columns[:20]))}"
    if shape and hasattr(x, "dtype"):
        return f"shape {shape}, {x.dtype}"
    return str(x) if shape == () or hasattr(x, "isoformat") else f"<{type(x).__name__}>"


def _of_other(x: Any) -> str:
    if type(x) is type(_of_other):
        code = getattr(x, "__wrapped__", x).__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return f"{x.__name__}({', '.join(names)})"
    if issubclass(type(x), type | type(reprlib)):
        return str(x.__name__)
    return f"<{type(x).__name__}>"


_brief = Brief()
_brief.maxlevel = 2


def note_variables(variables: Iterable[tuple[object, object]]) -> None:
    notes: list[str] = []
    for name, value in variables:
        if not isinstance(name, str) or name.startswith("_"):
            continue
        try:
            text = _brief.repr(value)
        except Exception:
            text = f"<{type(value).__name__}>"
        if len(text) > LONGEST:
            text = text[: LONGEST - 3] + "..."
        notes += "variable", name[:LONGEST], type(value).__name__[:LONGEST], text
        if len(notes) > 4 * MOST_VARIABLES:  # One more than the host keeps, so that it can tell.
            break
    if notes:
        cloche_notes.note(*notes)
