"""Draws line charts, heat maps and bar charts as plain dicts, since Plotly's classes are slow to import."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

from sweep.analysis.overview import DEFAULT, Marks
from sweep.analysis.points import PooledPoint, distinct, fastest, group_by, split
from sweep.analysis.quantities import Quantity
from sweep.analysis.roles import is_shape, magnitude
from sweep.model import units
from sweep.report.html.figure_parts import (
    COLOURS,
    SYMBOLS,
    Figure,
    Scale,
    colour_indices,
    downsample,
    escape_label,
    hover,
    legend_height,
    legend_name,
    reference_line,
    wrap,
)

# Maps a series' values of the series axes to its colour index and dash index.
Styles = Mapping[tuple[Any, ...], tuple[int, int]]

MAX_LINE_POINTS = 400
MAX_LABELLED_CELLS = 120
_TICK_WIDTH = 26

_DASHES = ("solid", "dot", "dash", "dashdot")
# Black digits have a contrast ratio above 5 even on the darkest colour.
_HEAT_MAP_COLOURS = [[0, "#fffbe0"], [0.6, "#a5dbc2"], [1, "#3589cc"]]
_DOT = {"type": "scatter", "mode": "markers+text", "textposition": "top center", "cliponaxis": False}
_BAR = {
    "type": "bar",
    "textposition": "auto",
    "insidetextanchor": "start",
    "insidetextfont": {"color": "#000000"},
    "textangle": 0,
    "constraintext": "none",
}


def series_styles(points: Sequence[PooledPoint], series: Sequence[str]) -> Styles:
    """Assign each series a colour and a dash for all panels. With two axes, the first sets the colour."""
    keys = list(dict.fromkeys(point.key(series) for point in points))
    if len(series) == 2 and len(dashed := distinct(points, series[1])) <= len(_DASHES):
        colours = colour_indices(points, series[0])
        return {key: (colours[key[0]], dashed.index(key[1])) for key in keys}
    if len(series) == 1:
        colours = colour_indices(points, series[0])
        return {key: (colours[key[0]], index % len(_DASHES)) for index, key in enumerate(keys)}
    return {key: (index, index % len(_DASHES)) for index, key in enumerate(keys)}


def lines(
    points: list[PooledPoint],
    *,
    scale: Scale,
    along: str,
    in_bytes: bool,
    series: Sequence[str],
    styles: Styles,
    names: Sequence[str],
) -> Figure:
    """Draw a line for each series against the axis `along`, or against bytes processed with `in_bytes`."""
    shapes = sorted(distinct(points, along), key=magnitude) if is_shape(points, along) else []
    ticks = {shape: index for index, shape in enumerate(shapes)}

    def x_value(point: PooledPoint) -> float:
        value = point.first("bytes_processed") if in_bytes else point.labels[along]
        return ticks.get(value, value)

    traces: list[dict[str, Any]] = []
    left_out = 0
    for members in split(points, series):
        line = downsample(sorted(members, key=x_value), MAX_LINE_POINTS)
        left_out += len(members) - len(line)
        hue, dash = styles[line[0].key(series)]
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": legend_name(units.format_labels(line[0].labels, series)),
                "showlegend": bool(series),
                "x": [x_value(point) for point in line],
                "y": scale.values(line),
                "error_y": scale.error_bars(line) | {"color": COLOURS[hue]},
                "line": {"color": COLOURS[hue], "dash": _DASHES[dash], "width": 2},
                "marker": {"size": 8 if len(line) < 50 else 5, "symbol": SYMBOLS[len(traces)]},
                "hoverinfo": "text",
                "hovertext": [hover(point, scale.quantity, names) for point in line],
            }
        )
    values = scale.values(points)
    is_log = not scale.quantity.is_rate and 0 < 20 * min(values) < max(values)
    if is_log:
        _widen_hidden_lines(traces, lambda y: math.log(y) / math.log(max(values) / min(values)))
    else:
        _widen_hidden_lines(traces, lambda y: y / (scale.top - scale.bottom))
    x_values = sorted({x_value(point) for point in points})
    l2 = points[0].first("l2_bytes") if in_bytes else None
    if scale.reference:
        ends = [min(x_values[0], l2 or math.inf), max(x_values[-1], l2 or -math.inf)]
        traces.append(reference_line(scale.reference_label, ends, [scale.reference] * 2))
    if l2:
        traces.append(reference_line(f"L2 {units.size(l2)}", [l2, l2], [0, scale.top * 1.1], "dot"))
    y_axis = scale.axis(headroom=1.1)
    if is_log:
        y_axis = {"title": y_axis["title"], "type": "log", "exponentformat": "power"}
    x_axis = (
        _category_axis([[shape] for shape in shapes], along)
        if shapes
        else _size_axis(x_values, along, in_bytes)
    )
    note = f"{left_out:,} evenly spaced points are left out of this panel." if left_out else ""
    return {
        "data": traces,
        "layout": {"xaxis": x_axis, "yaxis": y_axis, "height": 340 + legend_height(traces)},
        "note": note,
    }


def _widen_hidden_lines(traces: list[dict[str, Any]], height: Callable[[float], float]) -> None:
    """Widen each line that a later line would mostly cover. `height` maps y to a fraction of the chart's height."""
    heights = [dict(zip(trace["x"], map(height, trace["y"]), strict=True)) for trace in traces]
    for below, above in reversed(list(combinations(range(len(traces)), 2))):
        gaps = (abs(heights[above].get(x, math.inf) - y) for x, y in heights[below].items())
        if sum(gap < 0.01 for gap in gaps) > 0.8 * len(heights[below]):
            for part, size, step in (("line", "width", 2.5), ("marker", "size", 3)):
                traces[below][part][size] = max(traces[below][part][size], traces[above][part][size] + step)


def _size_axis(x_values: list[float], along: str, in_bytes: bool) -> dict[str, Any]:
    """Return the x axis of a line chart, which is logarithmic if all values are positive."""
    # A log axis would silently drop a zero.
    axis: dict[str, Any] = {
        "type": "log" if x_values[0] > 0 else "linear",
        "exponentformat": "SI",
        "minexponent": 2,
    }
    name = escape_label(units.title(along))
    if in_bytes:
        return axis | {"title": {"text": f"bytes processed, as {name} grows"}, "ticksuffix": "B"}
    if len(x_values) <= 8:
        axis |= {"tickvals": x_values, "ticktext": [units.format_value(x_value) for x_value in x_values]}
    return axis | {"title": {"text": name}}


def heat_map(
    points: list[PooledPoint],
    *,
    quantity: Quantity,
    x_name: str,
    y_name: str,
    names: Sequence[str],
    is_ranked: bool,
    marks: Marks,
) -> Figure:
    """Draw a heat map with equally sized cells. With `is_ranked`, the fastest cell and the default are outlined."""
    scale = Scale.fitting(points, quantity)
    columns, rows = sorted(distinct(points, x_name)), sorted(distinct(points, y_name))
    cells = {point.key([x_name, y_name]): point for point in points}
    grid = [[cells.get((column, row)) for column in columns] for row in rows]
    values = [[scale.values([point])[0] if point else None for point in line] for line in grid]
    trace = {
        "type": "heatmap",
        "z": values,
        "colorscale": _HEAT_MAP_COLOURS,
        "reversescale": not quantity.is_rate,
        "colorbar": {"title": {"text": scale.unit}, "thickness": 10, "outlinewidth": 0, "tickformat": ",~g"},
        "xgap": 2,
        "ygap": 2,
        "hoverongaps": False,
        "hoverinfo": "text",
        "hovertext": [[hover(point, quantity, names) if point else "" for point in line] for line in grid],
    }
    if len(columns) * len(rows) <= MAX_LABELLED_CELLS:
        trace["text"] = [["" if value is None else units.number(value) for value in line] for line in values]
        trace |= {"texttemplate": "%{text}", "textfont": {"color": "#000000"}}

    def outline(point: PooledPoint, **line: Any) -> dict[str, Any]:
        x, y = columns.index(point.labels[x_name]), rows.index(point.labels[y_name])
        return {"type": "rect", "x0": x - 0.5, "x1": x + 0.5, "y0": y - 0.5, "y1": y + 0.5, "line": line}

    outlines = [outline(fastest(points), color=COLOURS[5], width=3)] * is_ranked
    defaults = (point for point in points if DEFAULT in marks.get(point.indices[0], ()))
    outlines += [outline(point, color="#000000", width=2, dash="dot") for point in defaults]
    layout = {
        "xaxis": _category_axis([[units.format_value(value)] for value in columns], x_name),
        "yaxis": _category_axis([[units.format_value(value)] for value in rows], y_name),
        "shapes": outlines,
        "height": max(300, 14 * len(rows)),
    }
    return {"data": [trace], "layout": layout}


def _category_axis(labels: Sequence[Sequence[str]], name: str = "") -> dict[str, Any]:
    """Return a Plotly axis with a label, of one or more lines, at each of 0, 1, 2 and so on."""
    return {
        "title": {"text": escape_label(units.title(name))},
        "tickvals": list(range(len(labels))),
        "ticktext": ["<br>".join(map(escape_label, label)) for label in labels],
        "showgrid": False,
        "zeroline": False,
    }


def bars(
    points: list[PooledPoint],
    *,
    scale: Scale,
    categories: Sequence[str],
    series: Sequence[str],
    styles: Styles,
    names: Sequence[str],
    marks: Marks,
) -> Figure:
    """Draw horizontal bars, with a group for each combination of `categories` and a colour for each series."""
    groups = group_by(points, lambda point: point.key(categories))
    position = {key: index for index, key in enumerate(groups)}
    # A bar from zero would hide a speed-up of half a percent, so that gets a dot.
    trace_style = _DOT if scale.quantity.is_speedup else _BAR

    def text(point: PooledPoint) -> str:
        mark = ", ".join(marks.get(point.indices[0], ()))
        return f" {units.number(scale.values([point])[0])}{f' ({mark})' if mark else ''} "

    traces = [
        {
            **trace_style,
            "orientation": "h",
            "name": legend_name(units.format_labels(members[0].labels, series)),
            "showlegend": bool(series),
            "y": [position[point.key(categories)] for point in members],
            "x": scale.values(members),
            "error_x": scale.error_bars(members),
            "marker": {"color": COLOURS[styles[members[0].key(series)][0]]},
            "text": [text(point) for point in members],
            "hoverinfo": "text",
            "hovertext": [hover(point, scale.quantity, names) for point in members],
        }
        for members in split(points, series)
    ]
    labels = [
        wrap(units.format_labels(first.labels, categories), _TICK_WIDTH) for first, *_ in groups.values()
    ]
    band = max((26 if trace_style is _DOT else 17) * len(traces), 15 * max(map(len, labels))) + 10
    extent = [len(groups) - 0.5, -0.5]
    if scale.reference:
        traces.append(reference_line(scale.reference_label, [scale.reference] * 2, extent))
    layout = {"xaxis": scale.axis(headroom=1.05), "yaxis": _category_axis(labels) | {"range": extent}}
    return {"data": traces, "layout": layout | {"height": 120 + len(groups) * band, "scattermode": "group"}}
