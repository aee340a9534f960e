"""The latencies in compare.py's report, as a picture."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

OURS = ("boot", "snapshot", "pool")


def draw(report: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(14, 3.5), layout="constrained")
    figure.suptitle(f"From the call to the result: median and p99, in ms\n{report['host']}")
    shown = report["latency"]
    panels = figure.subplots(1, len(shown), sharex=True, sharey=True)
    for panel, (workload, found) in zip(panels, shown.items(), strict=True):
        medians = [times["median_ms"] for times in found.values()]
        tails = [times["p99_ms"] - times["median_ms"] for times in found.values()]
        bars = panel.barh(
            [f"Cloche: {name}" if name in OURS else name for name in found],
            medians,
            xerr=[[0] * len(tails), tails],
            color=["tab:green" if name in OURS else "tab:gray" for name in found],
        )
        panel.bar_label(bars, [f"{median:,.0f}" for median in medians], padding=3)
        panel.set(title=workload, xscale="log", xlim=(1, 300_000), ylim=(len(found) - 0.5, -0.5))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
