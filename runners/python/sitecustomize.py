"""Holds a real `python3 main.py` just before it reads the script.

src/guest/exec/interpreter.h describes the steps. The program must find the interpreter as it would
on any machine, so this loads only modules that are built in or loaded already.
"""

import _frozen_importlib_external as importlib
import _signal  # type: ignore[import-not-found]
import atexit
import os
import sys
from os import getpid, kill

import cloche_exit
import cloche_hooks
import cloche_originals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

globals()["__builtins__"] = cloche_originals.BUILTINS
FROM_AGENT, TO_AGENT = 3, 4
SCRIPT = os.path.abspath(sys.argv[0])
SOURCE_LOADER = importlib.SourceFileLoader
IS_PREPARED = os.path.exists("/run/cloche/finished")

if IS_PREPARED:
    import cloche_clocks

sentinel: "cloche_exit.Sentinel | None" = None  # Set if the shutdown may be skipped.
main_pid = getpid()
is_forked = False


def await_program() -> "tuple[bytes, Any]":
    """Does any imports that the agent asks for meanwhile. See src/guest/exec/preload.h."""
    global sentinel
    if IS_PREPARED:
        cloche_clocks.restart()
    os.write(TO_AGENT, b"!")
    preloader = None
    while (command := os.read(FROM_AGENT, 1)) == b"i":
        preloader = preloader or __import__("cloche_imports").Preloader()
        answer = preloader.preload()
        if sentinel:
            may_skip = preloader.may_skip_shutdown
            sentinel = cloche_exit.prepare(has_libraries=True) if may_skip else None
        cloche_clocks.restart()
        os.write(TO_AGENT, answer)
    return command, preloader


def take_job() -> None:
    command, preloader = await_program()
    if command == b"f":
        read_job()
        fork_for_cases()
    else:
        os.close(FROM_AGENT)  # Under a low limit on open files, the job needs its place.
    if preloader:
        preloader.renew()
    if command == b"+":
        read_job()


def fork_for_cases() -> None:
    global sentinel, main_pid, is_forked
    with cloche_originals.restored:
        import cloche_cases

    # Nobody watches a case's output as it comes, so it is buffered as on any pipe.
    sys.stdout.reconfigure(line_buffering=False)  # type: ignore[union-attr]
    if sentinel:  # This also keeps the collector away from the pages that the children share.
        sentinel = cloche_exit.prepare(has_libraries=True)
    cloche_cases.serve(FROM_AGENT, SCRIPT)
    main_pid, is_forked = getpid(), True


def read_job() -> None:
    with open("/run/cloche/job", "rb", buffering=0) as job:
        _source, count, *rest = job.read().split(b"\0")[:-1]
    args = [os.fsdecode(arg) for arg in rest[: int(count)]]
    sys.argv[1:] = args
    sys.orig_argv[2:] = args
    for entry in rest[int(count) :]:
        name, _, value = entry.partition(b"=")
        os.environb[name] = value
        if entry == b"PYTHONINTMAXSTRDIGITS=0" and hasattr(sys, "set_int_max_str_digits"):
            sys.set_int_max_str_digits(0)


def flush_and_die(_number: int, _frame: object) -> None:
    """Handles the signal that the agent sends at a time limit."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        kill(getpid(), _signal.SIGKILL)


def ended_the_program(error: BaseException) -> bool:
    """pytest and debuggers also leave exceptions in `sys.last_value`, which they caught."""
    if error.__traceback__ is None:
        return isinstance(error, SyntaxError)
    code = error.__traceback__.tb_frame.f_code
    return (code.co_filename, code.co_name) == (SCRIPT, "<module>")


def at_exit() -> None:
    is_main = getpid() == main_pid
    error = getattr(sys, "last_value", None)
    if is_main and error is None and sentinel:
        cloche_exit.skip_shutdown(sentinel, stops=not is_forked)
    cloche_exit.allow_shutdown(sentinel)
    if is_main and error is not None and ended_the_program(error):
        report_exception(error)


def report_exception(error: BaseException) -> None:
    try:
        with cloche_originals.restored:
            import traceback

            import cloche_notes

            cloche_notes.note_exception(error, "".join(traceback.format_exception(error)))
    except Exception:  # The program may have broken anything; its own traceback is on stderr.
        return


def hold(name: str, path: str) -> object:
    """Stands in for the script's loader, which Python makes just before it reads the script."""
    global sentinel
    loader = SOURCE_LOADER(name, path)
    if name != "__main__":
        return loader
    vars(importlib)["SourceFileLoader"] = SOURCE_LOADER
    # An interpreter that was started for this very program may have options that act at exit. From
    # Python 3.14 on, the collector has other generations.
    if IS_PREPARED and atexit._ncallbacks() == 1 and sys.version_info < (3, 14):
        compile("print(1)", path, "exec")  # The compiler's first use is its slowest.
        sentinel = cloche_exit.prepare()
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
    del sys.modules["cloche_exit"], sys.modules["cloche_hooks"], sys.modules["cloche_originals"]
    cloche_hooks.install()
    if sys.version_info >= (3, 13):
        cloche_originals.ExceptHook()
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
    atexit.register(at_exit)
    # Load the sitecustomize that this one hides. If there is none, `site` ignores the ImportError.
    del sys.modules[__name__]
    try:
        cloche_originals.real_import(__name__)
    finally:
        vars(importlib)["SourceFileLoader"] = hold


start()
