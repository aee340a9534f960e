"""Code that was written for Jupyter works in a cell."""

import pytest

from each_backend import EVERY_BACKEND

pytestmark = pytest.mark.on(*EVERY_BACKEND)


def ok(session, code, **options):
    result = session.exec(code, **options)
    assert (result.ok, result.state) == (True, "kept"), result.to_text()
    return result


def test_only_a_cell_that_needs_ipython_loads_it(session):
    has_loaded = "'IPython' in __import__('sys').modules"
    assert ok(session, "\n    a = 7 % 4\n    a != 2\n").value == "True"
    assert session.exec("a = (1,").exception.name == "SyntaxError"
    assert ok(session, "pwd = 'mine'\ncat = 1").variables.keys() == {"pwd", "cat"}
    assert ok(session, "pwd").value == "'mine'"
    assert ok(session, has_loaded).value == "False"
    assert ok(session, "__ = 'own'\n%matplotlib inline").stdout == ""
    assert (ok(session, "7").value, ok(session, "_, __").value) == ("7", "(7, 'own')")
    assert ok(session, "'get_ipython', '''\n  \n'''").value == repr(("get_ipython", "\n  \n"))
    assert ok(session, has_loaded).value == "True"
    assert ok(session, "pwd, In if 'In' in dir() else 0").value == "('mine', 0)"


def test_magics_work_as_in_jupyter(session):
    timed = ok(session, "%%time\nx = 20\nx + 1")
    assert ("Wall time" in timed.stdout, timed.value, list(timed.variables)) == (True, "21", ["x"])
    assert ok(session, "  %time y = 2\n  y").value == "2"
    for _ in range(2):  # The second uses the thread that the first has left.
        script = ok(session, "%%bash\necho out; echo err >&2")
        assert (script.stdout, script.stderr) == ("out\n", "err\n")
    assert ok(session, "%%capture kept\n!echo a\nprint('b')").stdout == ""
    assert ok(session, "kept.stdout").value == repr("a\nb\n")
    assert "number of items" in ok(session, "len?").stdout
    assert ok(session, "get_ipython().run_line_magic('env', 'K=v')").stdout == "env: K=v\n"

    ok(session, "%cd /workspace")
    assert ok(session, "pwd").value == "'/workspace'"
    ok(session, "%%writefile mine.py\ndef f(): return 1")
    assert ok(session, "%load_ext autoreload\n%autoreload 2\nimport mine\nmine.f()").value == "1"
    session.write_file("/workspace/mine.py", "def f(): return 22")
    session.command(["touch", "-d", "+1 minute", "/workspace/mine.py"])
    assert ok(session, "mine.f()").value == "22"


def test_shell_commands_keep_their_streams_and_the_last_gives_the_exit_code(session):
    result = ok(session, "print(1)\n!echo {1 + 1}; echo e >&2; false\nprint(3)")
    assert (result.stdout, result.stderr) == ("1\n2\n3\n", "e\n")
    assert ok(session, "def f(word):\n    !echo $word\nf('local')").stdout == "local\n"
    assert ok(session, "lines = !seq 2\nlines").value == "['1', '2']"
    failed = session.exec("!exit 3")
    assert (failed.exit_code, failed.exception, failed.state) == (3, None, "kept")
    stopped = session.exec("!sleep 99\nprint('after')", timeout=1)
    assert (stopped.status, stopped.stdout, stopped.state) == ("timeout", "", "kept")


def test_an_error_within_a_magic_fails_the_cell(session):
    session.write_file("/tmp/bad.py", "raise KeyError('script')")
    assert 'File "/tmp/bad.py", line 1' in session.exec("%run /tmp/bad.py").stderr
    for code, name in {
        "%%time\n1 / 0": "ZeroDivisionError",
        "%%capture\n1 / 0": "ZeroDivisionError",
        "%run /tmp/bad.py": "KeyError",
        "%absent": "UsageError",
        "!echo\n1 +": "SyntaxError",
    }.items():
        result = session.exec(code)
        assert (result.exit_code, result.exception.name) == (1, name), code
        assert "/IPython/" not in result.stderr
    assert "line 4" in session.exec("\n\n!true\n1 / 0").stderr
    assert ok(session, "1").value == "1"


def test_ipython_loads_again_if_its_load_was_stopped(session):
    session.exec("""import sys
class Stop:
    def find_spec(self, name, *_):
        if name == "IPython.core.interactiveshell":
            sys.meta_path.remove(self)
            raise KeyboardInterrupt
sys.meta_path.insert(0, Stop())""")
    stopped = session.exec("!echo hi")
    assert (stopped.exit_code, "SyntaxError" in stopped.stderr) == (130, False)
    assert ok(session, "!echo hi").stdout == "hi\n"


def test_a_notebooks_progress_bar_is_a_plain_one(session):
    assert "3/3" in ok(session, "from tqdm.notebook import trange; list(trange(3))").stderr


def test_a_run_is_plain_python(remote):
    assert remote.exec("%matplotlib inline").exception.name == "SyntaxError"


def test_with_no_network_pip_finds_what_is_there_and_the_result_says_how_to_get_more(session):
    assert ok(session, "%pip install pandas").warnings == []
    missing = session.exec("!pip install humanize")
    assert (missing.exit_code, missing.warning_codes) == (1, ["install_needs_network"])
    assert "Retrying" not in missing.stderr
    assert "a session's `install`" in missing.to_text()


SHOWN = """
_ = "own"
from IPython.display import display, HTML, Markdown, publish_display_data, clear_output
from IPython.core.display import display as old_display
display(HTML("<style>b {}</style><b>a</b>"))
clear_output()
old_display(Markdown("# b"), display_id=True).update(Markdown("# c"))
publish_display_data({"text/csv": "d"})
assert _ == "own"
"""


def test_ipythons_displays_reach_the_result(remote, session):
    for result in ok(session, SHOWN), remote.exec(SHOWN, timeout=200):
        assert result.to_text() == "exit code 0\n[displays]\na\n# b\n# c\ntext/csv"
        assert result.displays[0]["text/html"] == "<style>b {}</style><b>a</b>"
    drawn = ok(session, "import matplotlib.pyplot as plt; plt.plot([1]); display(plt.gcf())")
    assert len(drawn.images) == 1


def test_a_plotly_chart_is_a_display(remote, session):
    code = "import plotly.graph_objects as go\nfig = go.Figure(go.Bar(y=[3]), {'title': 'T'})\n"
    results = [ok(session, code + end) for end in ("fig.show()", "fig", "fig.show('notebook')")]
    for result in [*results, remote.exec(code + "fig.show()", timeout=200)]:
        [chart] = result.displays
        assert chart["application/vnd.plotly.v1+json"]["data"] == [{"y": [3], "type": "bar"}]
        assert ("<script" in chart["text/html"], chart["text/plain"]) == (
            True,
            "<Plotly figure 'T': bar>",
        )


def test_a_cell_prints_all_of_a_tables_columns(session):
    code = "import pandas; print(pandas.DataFrame({f'a_long_name_{n}': [n] for n in range(10)}))"
    printed = ok(session, code).stdout
    assert [f"a_long_name_{n}" in printed for n in range(10)] == [True] * 10


def test_an_import_that_was_stopped_half_way_is_reported(session):
    session.write_file("slow/part.py", "")
    session.write_file("slow/__init__.py", "import slow.part, time; time.sleep(99)")
    session.write_file("single.py", "import time; time.sleep(99)")
    result = session.exec("import slow", timeout=2)
    assert (result.state, result.warning_codes) == ("kept", ["import_interrupted"])
    assert ("'slow'" in result.warnings[0], "reset()" in result.warnings[0]) == (True, True)
    assert session.exec("import single", timeout=1).warnings == []


def test_a_javascript_cell_waits_for_work_that_ends(session):
    for code, printed in {
        "setTimeout(() => console.log('tick'), 100); console.log('start')": "start\ntick\n",
        "n = 0, t = setInterval(() => ++n > 2 ? clearInterval(t) : console.log(n), 9)": "1\n2\n",
        "void require('child_process').exec('printf hi', (_, out) => console.log(out))": "hi\n",
        "require('crypto').pbkdf2('a', 'b', 2e4, 8, 'sha1', () => console.log('key'))": "key\n",
        "setTimeout(() => console.log('never'), 900).unref()": "",
        "require('net').createServer().listen(0).close(); require('fs').watch('.').close()": "",
        "setTimeout(() => process.exit(0), 10)": "",
    }.items():
        result = ok(session, code, language="js")
        assert (result.stdout, result.warning_codes.count("still_running")) == (printed, 0), code
    late = session.exec("setTimeout(() => { throw new RangeError() }, 50)", language="js")
    assert (late.exit_code, late.exception.name) == (1, "RangeError")


def test_javascript_work_that_goes_on_is_mentioned_and_does_not_hold_the_cell(session):
    for code, value, name in [
        ("require('http').createServer().listen(0)", "[Server]", "a server"),
        ("setTimeout(() => {}, 1e6)", "[Timeout]", "a timer"),
        ("setInterval(() => {}, 50)", "[Timeout]", "a timer"),
        ("(function again() { setTimeout(again, 50) })()", None, "a timer"),
        ("require('child_process').spawn('sleep', ['99'])", "[ChildProcess]", "a child process"),
    ]:
        result = ok(session, code, language="js", timeout=3)
        assert (result.value, result.warning_codes[0]) == (value, "still_running")
        assert f": {name};" in result.warnings[0]
    assert ok(session, "1", language="js").warnings == []
