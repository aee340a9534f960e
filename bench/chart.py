"""Draws the latencies in compare.py's report as a bar chart.

compare.py calls `draw`. To redraw the chart in docs/performance.md from a report:

    python3 bench/chart.py build/bench/bench.json docs/latency.svg
"""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# The report's short names, as docs/performance.md spells them.
BASELINES = {"bare": "No sandbox", "runsc": "runsc do"}
PROGRAMS = {
    "pandas": "Import pandas, and call describe()",
    "plot": "Import matplotlib, and draw a plot",
    "JavaScript": "console.log(1)",
    "shell": "echo 1",
}
CLOCHE_STARTS = ("boot", "snapshot", "pool")
COLUMNS = 2


def draw_program(panel: Axes, program: str, contenders: dict[str, Any]) -> None:
    """The scale is linear, so that the bars' lengths show the true ratios."""
    medians = [times["median_ms"] for times in contenders.values()]
    bars = panel.barh(
        [
            f"Cloche, {name}" if name in CLOCHE_STARTS else BASELINES.get(name, name)
            for name in contenders
        ],
        medians,
        color=["tab:green" if name in CLOCHE_STARTS else "tab:gray" for name in contenders],
    )
    panel.bar_label(bars, [f"{ms:.1f}" if ms < 15 else f"{ms:.0f}" for ms in medians], padding=3)
    panel.set_title(PROGRAMS.get(program, program), loc="left", fontsize=11, fontweight="bold")
    panel.set(xlim=(0, 1.15 * max(medians)), xticks=[])
    panel.invert_yaxis()
    panel.spines[["top", "right", "bottom"]].set_visible(False)


def draw(report: dict[str, Any], path: Path) -> None:
    programs = report["latency"]
    rows = -(-len(programs) // COLUMNS)
    figure = Figure(figsize=(9, 0.6 + 2 * rows), layout="constrained")
    figure.suptitle(
        "Median time from the call to the result, in ms. Each panel has its own scale.\n"
        + report["host"]
    )
    for place, (program, contenders) in enumerate(programs.items(), start=1):
        draw_program(figure.add_subplot(rows, COLUMNS, place), program, contenders)
    # With a fixed salt and no date, the same report always gives the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cloche"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw the latencies in a benchmark's report.")
    parser.add_argument("report", type=Path, help="the bench.json that `./dev bench` wrote")
    parser.add_argument("chart", type=Path, help="the SVG or PNG file to write")
    args = parser.parse_args()
    draw(json.loads(args.report.read_text()), args.chart)


if __name__ == "__main__":
    main()
