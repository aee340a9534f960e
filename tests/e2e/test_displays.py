"""Plots, tables and images, in sessions and in single runs."""

import json

import pytest

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 3, 2]); plt.title('气温 気温 기온')\n"


def test_a_plot_and_then_a_table(session):
    plot = session.exec(PLOT)
    # Matplotlib warns on stderr of each glyph that no font has.
    assert (len(plot.displays), len(plot.images), plot.stderr) == (1, 1, "")
    code = "import pandas as pd\n"
    table = session.exec(
        code + "pd.DataFrame({'day': pd.to_datetime(['2024-02-29', None]), 'x': [1, None]})"
    )
    [bundle] = table.displays
    assert (sorted(bundle), table.images) == (["text/html", "text/plain"], [])
    assert [text in bundle["text/html"] for text in ("<table", "2024-02-29", "NaN")] == [True] * 3

    counts = {
        "plt.plot([1]); plt.show(); plt.plot([2]); plt.show()": 2,
        "figure, axes = plt.subplots(); figure": 1,
        "figure": 1,
        "plt.plot([1]); plt.savefig('saved.png'); plt.close()": 0,
        "from PIL import Image; Image.new('RGB', (2, 2))": 1,
        "Image.new('RGB', (2, 2)).show()": 1,
    }
    assert {code: len(session.exec(code).images) for code in counts} == counts


@pytest.mark.parametrize("first", ["", "%matplotlib inline"], ids=["alone", "with IPython"])
def test_any_object_can_show_itself(session, first):
    code = """
class Rich:
    def _repr_markdown_(self): return '*é*'
    def _repr_json_(self): return {'x': float('nan')}
    def _repr_html_(self): return 1 / 0
    def __repr__(self): return 'rich'
display(Rich(), 7); display({'text/csv': 'a,b'}, raw=True)"""
    result = session.exec(first + code)
    assert result.displays == [
        {"text/markdown": "*é*", "application/json": {"x": None}, "text/plain": "rich"},
        {"text/plain": "7"},
        {"text/csv": "a,b"},
    ]
    assert (result.ok, "_repr_html_ failed" in result.stderr) == (True, True)


def test_the_numbers_in_a_display_arrive_unchanged(cloche, remote_cli, session):
    numbers = [1.0, -0.0, 10**30, 0.1 + 0.2, 1e-07, 1.7976931348623157e308, 123456.78901234567]
    for _ in range(30):  # As deep as a display may be.
        numbers = [numbers]
    code = f"display({{'application/json': {numbers}}}, raw=True)"
    for displays in (
        session.exec(code).displays,
        *(command.result(code)["displays"] for command in (cloche, remote_cli)),
    ):
        assert repr(displays) == repr([{"application/json": numbers}])


def test_too_many_displays_are_left_out_with_a_warning(session):
    for code, count in (("for n in range(150): display(n)", 100), ("display('x' * 2**21, 1)", 1)):
        result = session.exec(code)
        assert (result.ok, len(result.displays), len(result.warnings)) == (True, count, 1)


def test_a_single_run_has_displays_and_the_command_saves_them(cloche):
    code = PLOT + "plt.show()\ndisplay({'text/html': '<b>é</b>'}, raw=True)\nplt.plot([1])"
    run = cloche("run", "-t", "200", "--json", "--displays", "out", "-c", code)
    kinds = [sorted(bundle)[0] for bundle in json.loads(run.stdout)["displays"]]
    assert kinds == ["image/png", "text/html", "image/png"]
    first, second, third = sorted((cloche.cwd / "out").iterdir())
    assert (first.read_bytes()[:4], third.suffix) == (b"\x89PNG", ".png")
    assert second.read_text() == "<b>é</b>"
