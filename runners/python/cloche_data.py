"""The data behind a table, a figure or a plain container, for `structured_output`."""

import sys
from contextlib import suppress
from json import dumps
from typing import Any

MOST_VALUES = 200_000


def data_behind(item: Any) -> dict[str, object]:
    """It is empty if there is too much, or if the item is too unusual to be read."""
    pandas, figures = sys.modules.get("pandas"), sys.modules.get("matplotlib.figure")
    with suppress(Exception):
        if type(item) in (dict, list) and len(dumps(item)) <= 10 * MOST_VALUES:
            return {"application/json": item}
        if pandas and isinstance(item, pandas.DataFrame) and item.size <= MOST_VALUES:
            columns = {str(name): column.tolist() for name, column in item.items()}
            return {"application/vnd.cloche.table+json": columns}
        if figures and isinstance(item, figures.Figure):
            import cloche_charts

            chart = cloche_charts.describe(item)
            if dumps(chart).count(",") <= MOST_VALUES:
                return {"application/vnd.cloche.chart+json": chart}
    return {}
