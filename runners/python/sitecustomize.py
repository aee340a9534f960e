"""Holds a real `python3 main.py` just before it opens the script.

src/guest/interpreter.h describes the steps. The program must find the interpreter as it would on
any machine, so this loads only modules that are built in or loaded already.
"""

import _signal  # type: ignore[import-not-found]
import atexit
import os
import sys

FROM_AGENT, TO_AGENT = 3, 4
LONGEST_TEXT = 16_000
SCRIPT = os.path.abspath(sys.argv[0])


def take_job() -> None:
    os.write(TO_AGENT, b"!")
    if os.read(FROM_AGENT, 1) != b"+":
        return
    with open("/run/cloche/job", "rb", buffering=0) as job:
        _source, count, *rest = job.read().split(b"\0")[:-1]
    args = [os.fsdecode(arg) for arg in rest[: int(count)]]
    sys.argv[1:] = args
    sys.orig_argv[2:] = args
    for entry in rest[int(count) :]:
        name, _, value = entry.partition(b"=")
        os.environb[name] = value


def flush_and_die(_number: int, _frame: object) -> None:
    """The agent's last word at a time limit."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os.kill(os.getpid(), _signal.SIGKILL)


def shorten(text: str) -> bytes:
    if len(text) > LONGEST_TEXT:
        text = f"{text[: LONGEST_TEXT // 2]}\n[...]\n{text[-LONGEST_TEXT // 2 :]}"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


def ended_the_program(error: BaseException) -> bool:
    """pytest and debuggers also leave exceptions in `sys.last_value`, which they caught."""
    if error.__traceback__ is None:
        return isinstance(error, SyntaxError)
    code = error.__traceback__.tb_frame.f_code
    return (code.co_filename, code.co_name) == (SCRIPT, "<module>")


def report_exception(main_pid: int) -> None:
    error = getattr(sys, "last_value", None)
    if error is None or os.getpid() != main_pid or not ended_the_program(error):
        return
    try:
        import traceback

        parts = type(error).__name__, str(error), "".join(traceback.format_exception(error))
        with open("/run/cloche/exception", "wb") as report:
            report.write(b"\0".join(map(shorten, parts)))
    except Exception:  # The program may have broken anything; its own traceback is on stderr.
        return


def hold(path: str) -> None:
    """A path hook: Python's last step before it opens a script is to ask if it is a package."""
    if path != SCRIPT:
        raise ImportError(path)
    sys.path_hooks.remove(hold)  # type: ignore[arg-type]
    take_job()
    os.close(FROM_AGENT)
    os.close(TO_AGENT)


def start() -> None:
    sys.path.remove(os.path.dirname(__file__))
    sys.path_importer_cache.pop(os.path.dirname(__file__), None)
    del os.environ["PYTHONPATH"]
    # As on a terminal: a line is seen when it is printed, and survives a crash.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _signal.signal(_signal.SIGRTMAX, flush_and_die)
    atexit.register(report_exception, os.getpid())
    sys.path_hooks.append(hold)  # type: ignore[arg-type]
    # The module that this one hides takes its place. If there is none, `site` says nothing.
    del sys.modules[__name__]
    __import__(__name__)


start()
