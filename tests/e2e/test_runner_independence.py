"""The runners keep working, whatever the code shadows or replaces."""

import pytest

from each_backend import EVERY_BACKEND

pytestmark = pytest.mark.on(*EVERY_BACKEND)

SHADOW = """
for name in "ast traceback token tokenize linecache re json textwrap code timeit decorator".split():
    with open(f"{name}.py", "w") as file:
        file.write(f"print('my {name}')")
"""
FAIL = "def f():\n    return 1 / 0\nf()"
LAST_LINES = "in f\n    return 1 / 0\n           ~~^~~\nZeroDivisionError: division by zero\n"
REPLACE_ALL = """
import builtins, io, os, signal, sys, time
keep = 1
def replace(modules, vars=vars, callable=callable, list=list, isinstance=isinstance, type=type):
    for names in [vars(module) for module in modules]:
        for name, item in list(names.items()):
            if callable(item) and not isinstance(item, type) and not name.startswith("__"):
                names[name] = None
sys.modules["ast"] = None
replace([os, os.path, io, signal, time, builtins])
"""


def assert_usual_traceback(result):
    assert result.stderr.endswith(LAST_LINES), result.stderr
    assert (result.stderr.count("Traceback"), result.exception.traceback) == (1, result.stderr)


def test_files_named_as_modules_spoil_no_report_of_a_cell(session):
    session.exec(SHADOW)
    for _ in range(2):  # Before and after the code has imported its own.
        failed = session.exec(FAIL)
        assert_usual_traceback(failed)
        shown = session.exec("!echo hi\nkept = %timeit -q -o -n1 -r1 1\ndisplay(3)")
        assert (failed.stdout, shown.stdout, shown.displays) == ("", "hi\n", [{"text/plain": "3"}])
        imported = session.exec("import ast, code, json; ast.__file__, json.__file__")
        assert imported.value == "('/home/user/ast.py', '/home/user/json.py')"


@pytest.mark.parametrize("then", ["", "import ast\n"])
def test_files_named_as_modules_spoil_no_traceback_of_a_run(remote, then):
    result = remote.exec(SHADOW + then + FAIL, timeout=200)
    assert_usual_traceback(result)
    assert result.stdout == ("my ast\n" if then else "")


def test_an_upload_may_have_the_name_of_a_module_that_the_runner_uses(remote, session):
    files = {f"{name}.py": f"word = '{name}'" for name in ("random", "resource")}
    code = "import random, resource; print(random.word, resource.word)"
    for name, text in files.items():
        session.write_file(name, text)
    for result in remote.exec(code, files=files, timeout=200), session.exec(code):
        assert (result.stdout, result.stderr) == ("random resource\n", "")


@pytest.mark.parametrize("first", ["1", "!true"])
def test_a_session_outlives_the_replacing_of_every_function(session, first):
    assert session.exec(first).ok
    assert session.exec(REPLACE_ALL).ok
    result = session.exec("keep, os.environ._data[b'K']", env_vars={"K": "v"}, stdin="unread")
    assert (result.value, result.stderr, result.state) == ("(1, b'v')", "", "kept")
    assert_usual_traceback(session.exec(FAIL))
    assert session.exec("while True: pass", timeout=0.5).state == "kept"
    assert session.exec("os.putenv, b'K' in os.environ._data").value == "(None, False)"


def test_a_run_reports_its_exception_after_the_replacing_of_every_function(remote):
    assert_usual_traceback(remote.exec(REPLACE_ALL + FAIL, timeout=200))


def test_a_javascript_session_outlives_the_replacing_of_globals(session):
    names = "Array Error JSON Map Math Number Object Promise Reflect RegExp Set String".split()  # noqa: SIM905
    code = f"const {', '.join(f'{name} = 1' for name in names)}; require('fs').openSync = null"
    assert session.exec(code, language="js").ok
    result = session.exec("let rows = [Map]; rows", language="js", env_vars={"K": "v"}, stdin="x")
    assert (result.value, result.variables["rows"].text) == ("[ 1 ]", "[ 1 ]")
    assert session.exec("null.x", language="js").exception.name == "TypeError"


@pytest.mark.parametrize("language", ["python", "javascript", "typescript", "shell"])
def test_a_new_session_has_no_background_output(remote, language):
    with remote.session(language=language, timeout=200) as session:
        first = session.exec("true" if language == "shell" else "1 + 1")
        assert (first.ok, first.state, first.warnings) == (True, "kept", [])
        late = session.background_output()
        assert (late.stdout, late.stderr) == ("", "")
