"""A CSV goes in; a table and a plot come out.

    ./dev python examples/data_analysis.py FOLDER

Each cell here is what a model might write in one step. The figures in sales.csv are made up.
"""

import sys
from pathlib import Path

import cloche


def target(region: str) -> int:
    """A region's target for monthly revenue. It stands for a database on the host."""
    return {"North": 3500, "South": 3200, "West": 3000}[region]


def step(session: cloche.Session, code: str) -> cloche.ExecResult:
    result = session.exec(code)
    print(result.to_text(), end="\n\n")  # This is what the model would read.
    if not result.ok:
        sys.exit(1)
    return result


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with cloche.session(tools=[target], timeout=120) as session:
        # 1. Load the data once, and look for gaps.
        session.upload(Path(__file__).with_name("sales.csv"))
        step(
            session,
            """
import pandas as pd
sales = pd.read_csv("sales.csv")
sales[sales.isna().any(axis="columns")]
""",
        )

        # 2. `sales` is still there. A table that ends a cell also comes back as HTML.
        table = step(
            session,
            """
sales["revenue"] = sales.units * sales.price
revenue = sales.pivot(index="month", columns="region", values="revenue")
revenue.to_csv("revenue.csv")
revenue
""",
        )
        (out / "revenue.html").write_text(table.displays[0]["text/html"], encoding="utf-8")
        session.download("revenue.csv", out)

        # 3. `target` runs here, on the host. The open figure comes back as a PNG.
        plot = step(
            session,
            """
axes = revenue.plot(marker="o", figsize=(8, 4), title="Monthly revenue, with targets dotted")
for line in list(axes.lines):
    axes.axhline(target(line.get_label()), color=line.get_color(), linestyle=":")
""",
        )
        (out / "revenue.png").write_bytes(plot.images[0])

        # 4. A reminder of the state, for the next prompt.
        print(session.summary())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
