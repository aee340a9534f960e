"""Holds a real `python3 main.py` just before it reads the script.

src/guest/interpreter.h describes the steps. The program must find the interpreter as it would on
any machine, so this loads only modules that are built in or loaded already.
"""

import _frozen_importlib_external as importlib
import _signal  # type: ignore[import-not-found]
import atexit
import os
import sys

import cloche_exit
import cloche_hooks

FROM_AGENT, TO_AGENT = 3, 4
SCRIPT = os.path.abspath(sys.argv[0])
SOURCE_LOADER = importlib.SourceFileLoader
IS_PREPARED = os.path.exists("/run/cloche/finished")

if IS_PREPARED:
    import cloche_clocks

exit_mark: "cloche_exit.Mark | None" = None  # Set if the shutdown may be skipped.


def await_program() -> bytes:
    """Does any imports that the agent asks for meanwhile, as src/guest/preload.h describes."""
    global exit_mark
    if IS_PREPARED:
        cloche_clocks.restart()
    os.write(TO_AGENT, b"!")
    ahead = None
    while (order := os.read(FROM_AGENT, 1)) == b"i":
        ahead = ahead or __import__("cloche_imports").ImportsAhead()
        answer = ahead.obey()
        if exit_mark:
            exit_mark = cloche_exit.prepare(has_libraries=True) if ahead.may_skip_shutdown else None
        cloche_clocks.restart()
        os.write(TO_AGENT, answer)
    if ahead:
        ahead.renew()
    return order


def take_job() -> None:
    has_job = await_program() == b"+"
    os.close(FROM_AGENT)  # Under a low limit on open files, the job needs its place.
    if not has_job:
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


def ended_the_program(error: BaseException) -> bool:
    """pytest and debuggers also leave exceptions in `sys.last_value`, which they caught."""
    if error.__traceback__ is None:
        return isinstance(error, SyntaxError)
    code = error.__traceback__.tb_frame.f_code
    return (code.co_filename, code.co_name) == (SCRIPT, "<module>")


def at_exit(main_pid: int) -> None:
    is_main = os.getpid() == main_pid
    error = getattr(sys, "last_value", None)
    if is_main and error is None and exit_mark:
        cloche_exit.attempt(exit_mark)
    cloche_exit.give_up(exit_mark)
    if is_main and error is not None and ended_the_program(error):
        report_exception(error)


def report_exception(error: BaseException) -> None:
    try:
        import traceback

        import cloche_notes

        cloche_notes.note_exception(error, "".join(traceback.format_exception(error)))
    except Exception:  # The program may have broken anything; its own traceback is on stderr.
        return


def hold(name: str, path: str) -> object:
    """Stands in for the script's loader, which Python makes just before it reads the script."""
    global exit_mark
    loader = SOURCE_LOADER(name, path)
    if name != "__main__":
        return loader
    vars(importlib)["SourceFileLoader"] = SOURCE_LOADER
    # An interpreter that was started for this very program may have options that act at exit. From
    # Python 3.14 on, the collector has other generations.
    if IS_PREPARED and atexit._ncallbacks() == 1 and sys.version_info < (3, 14):
        compile("print(1)", path, "exec")  # The compiler's first use is its slowest.
        exit_mark = cloche_exit.prepare()
    try:
        take_job()
    except BaseException as error:  # Python would skip the script, and exit with 0.
        print(f"cloche: cannot start the program: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)
    os.close(TO_AGENT)
    return loader


def start() -> None:
    sys.path.remove(os.path.dirname(__file__))
    sys.path_importer_cache.pop(os.path.dirname(__file__), None)
    del os.environ["PYTHONPATH"], sys.modules["gc"]
    del sys.modules["cloche_exit"], sys.modules["cloche_hooks"]
    cloche_hooks.install()
    if IS_PREPARED:
        cloche_clocks.install()
        cloche_hooks.adapt_on_import("resource", cloche_clocks)
    if (3, 12) <= sys.version_info < (3, 14) and os.path.exists("/run/cloche/stack_mb"):
        import cloche_stack

        cloche_stack.deepen()
        cloche_hooks.adapt_on_import("threading", cloche_stack)
    # As on a terminal: a line is seen when it is printed, and survives a crash.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _signal.signal(_signal.SIGRTMAX, flush_and_die)
    atexit.register(at_exit, os.getpid())
    # The module that this one hides takes its place. If there is none, `site` says nothing.
    del sys.modules[__name__]
    try:
        __import__(__name__)
    finally:
        vars(importlib)["SourceFileLoader"] = hold


start()
