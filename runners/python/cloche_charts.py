"""Reads the kind, the labels and the data of each chart in a Matplotlib figure."""

import re
from typing import Any

from matplotlib import collections, container, dates, patches

Chart = dict[str, Any]


def describe(figure: Any) -> Chart:
    charts = [_chart_of(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if len(charts) == 1:
        return charts[0]
    return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}


def _chart_of(axes: Any) -> Chart:
    chart: Chart = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    if wedges := [patch for patch in axes.patches if isinstance(patch, patches.Wedge)]:
        return chart | {"type": "pie", "elements": list(map(_slice_of, wedges))}
    for kind, read in ("box_and_whisker", _boxes), ("bar", _bars):
        if elements := read(axes):
            return chart | _labels_of(axes) | {"type": kind, "elements": elements}
    clouds = [it for it in axes.collections if isinstance(it, collections.PathCollection)]
    series = [(cloud, cloud.get_offsets()) for cloud in clouds]
    series += [(line, line.get_xydata()) for line in axes.lines]
    elements = [
        {"label": _name_of(artist, number), "points": _points(axes, points)}
        for number, (artist, points) in enumerate(series)
        if len(points)
    ]
    if not elements:
        return chart
    kind = "scatter" if clouds else "line"
    return chart | _labels_of(axes) | _scales_of(axes) | {"type": kind, "elements": elements}


def _name_of(artist: Any, number: int) -> str:
    label = str(artist.get_label())
    return f"Group {number}" if label.startswith("_") else label


def _labels_of(axes: Any) -> Chart:
    """A unit is what a label has in brackets."""
    found: Chart = {}
    for name, label in ("x", axes.get_xlabel()), ("y", axes.get_ylabel()):
        unit = re.search(r"[(\[](.*?)[)\]]", label)
        found |= {f"{name}_label": label or None, f"{name}_unit": unit and unit[1]}
    return found


def _scale_of(axis: Any) -> str:
    if isinstance(axis.get_major_locator(), dates.DateLocator):
        return "datetime"
    return "categorical" if hasattr(axis.units, "_mapping") else str(axis.get_scale())


def _values(axis: Any, numbers: Any) -> list[Any]:
    if _scale_of(axis) == "datetime":
        return [dates.num2date(number).isoformat() for number in numbers]
    if _scale_of(axis) == "categorical":
        return [_tick_at(axis, number) for number in numbers]
    return list(map(float, numbers))


def _points(axes: Any, points: Any) -> list[Any]:
    xs, ys = _values(axes.xaxis, points[:, 0]), _values(axes.yaxis, points[:, 1])
    return list(zip(xs, ys, strict=True))


def _scales_of(axes: Any) -> Chart:
    found: Chart = {}
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        found[f"{name}_scale"] = _scale_of(axis)
        found[f"{name}_ticks"] = _values(axis, axis.get_ticklocs())
        found[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    return found


def _tick_at(axis: Any, place: float) -> str:
    """The label of the nearest tick if the ticks are names, and else the place itself."""
    if type(axis.get_major_formatter()).__name__ in ("ScalarFormatter", "NullFormatter"):
        return f"{place:g}"
    if _scale_of(axis) == "datetime":
        return str(dates.num2date(place).isoformat())
    ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True)
    return str(min(ticks, key=lambda tick: abs(tick[0] - place))[1].get_text())


def _slice_of(wedge: Any) -> Chart:
    angle = round(float(wedge.theta2 - wedge.theta1), 4)
    return {"label": wedge.get_label(), "angle": angle, "radius": float(wedge.r)}


def _bars(axes: Any) -> list[Chart]:
    bars = []
    groups = [it for it in axes.containers if isinstance(it, container.BarContainer)]
    for number, group in enumerate(groups):
        is_lying = int(group.orientation == "horizontal")
        for bar, value in zip(group, group.datavalues, strict=True):
            label = _tick_at(axes.yaxis if is_lying else axes.xaxis, bar.get_center()[is_lying])
            bars.append({"label": label, "group": _name_of(group, number), "value": float(value)})
    return bars


def _boxes(axes: Any) -> list[Chart]:
    """Matplotlib keeps no record of a box plot, so it is known by the lines that it draws.

    For each box they are two whiskers, two caps, the median and the outliers, after the outline.
    """
    lines = [line.get_xydata() for line in axes.lines]
    step = 7 if lines and len(lines[0]) > 2 else 6  # The outline may be a patch instead.
    if not lines or len(lines) % step:
        return []
    boxes = []
    for end in range(step, len(lines) + 1, step):
        *parts, outliers = lines[end - 6 : end]
        if any(len(part) != 2 for part in parts):
            return []
        low, high, cap, _, median = parts
        along = int(low[0][0] == low[1][0] == high[0][0])  # 1 if the values are on the y axis.
        if not cap[0][along] == cap[1][along] == low[1][along]:
            return []
        values = low[1], low[0], median[0], high[0], high[1]
        names = "min", "first_quartile", "median", "third_quartile", "max"
        box: Chart = {name: float(at[along]) for name, at in zip(names, values, strict=True)}
        box["label"] = _tick_at(axes.xaxis if along else axes.yaxis, low[0][1 - along])
        boxes.append(box | {"outliers": outliers[:, along].tolist()})
    return boxes
