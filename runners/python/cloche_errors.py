"""Reports a cell's exception as the interpreter would, without the runner's own frames."""

from collections.abc import Iterator
from os import write
from sys import modules
from types import TracebackType
from typing import Any

import cloche_notes
from cloche_originals import restored


def print_error(text: str) -> None:
    try:
        write(2, text.encode(errors="backslashreplace"))
    except OSError:  # The code has closed it. The result still has the exception.
        return


def traceback_of(error: BaseException) -> str:
    # What lies before the cell's first frame is the runner's, or its event loop's. An error that a
    # magic caught starts in IPython instead.
    starts = (step for step in _steps(error) if _is_cell_or_ipython(_file_of(step)))
    first = next(starts, None)
    try:
        with restored:
            import traceback

            report: Any = traceback.TracebackException(type(error), error, first, compact=True)
            part = report
            while part:
                part.stack[:] = [frame for frame in part.stack if not _is_hidden(frame.filename)]
                part = part.__cause__ or part.__context__
            return "".join(report.format())
    except Exception:  # The code may have broken anything.
        steps = [step for step in _steps(error) if not _is_hidden(_file_of(step))]
        places = "".join(f'  File "{_file_of(step)}", line {step.tb_lineno}\n' for step in steps)
        last = f"{type(error).__name__}: {cloche_notes.message_of(error)}".removesuffix(": ")
        return f"Traceback (most recent call last):\n{places}{last}\n"


def note_interrupted_import(error: BaseException) -> None:
    """Python forgets a package whose import failed, but keeps those of its parts that had loaded.

    Importing it again then gives a package that lacks them, and native parts cannot load twice.
    """
    frames = [step.tb_frame for step in _steps(error) if step.tb_frame.f_code.co_name == "<module>"]
    names = [str(frame.f_globals.get("__name__")) for frame in frames]
    packages = [name.partition(".")[0] for name in names if name not in modules]
    if any(loaded.startswith(f"{package}.") for package in packages for loaded in list(modules)):
        cloche_notes.note("interrupted_import", packages[0])


def _steps(error: BaseException) -> Iterator[TracebackType]:
    step = error.__traceback__
    while step:
        yield step
        step = step.tb_next


def _file_of(step: TracebackType) -> str:
    return step.tb_frame.f_code.co_filename


def _is_cell_or_ipython(file: str) -> bool:
    return file.startswith(("<cell ", "<ipython-")) or "/IPython/" in file


def _is_hidden(file: str) -> bool:
    return file.startswith("/run/cloche/") or "/IPython/" in file
