"""Plotly figures as plain dicts: its Python classes take longer to load than the page takes to write."""

import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.analysis.points import PooledPoint, distinct, group_by, split
from sweep.analysis.roles import BANDWIDTH, Measure
from sweep.model import units

Figure = dict[str, Any]
# A series' colour and dash, by its values of the series axes.
Styles = Mapping[tuple[Any, ...], tuple[str, str]]

MAX_LINE_POINTS = 400
MAX_LABELLED_CELLS = 120

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555", "#b8a800")
_DASHES = ("solid", "dot", "dash", "dashdot")
_GUIDE = "#6b7280"


@dataclass(frozen=True)
class Scale:
    """The unit and the extent that the panels of one group share."""

    measure: Measure
    divisor: float
    unit: str
    top: float
    peak: float | None

    @classmethod
    def fitting(cls, points: Sequence[PooledPoint], measure: Measure) -> "Scale":
        highest = max(map(measure.of, points))
        limited = (point for point in points if measure is BANDWIDTH and point.first("peak_fraction"))
        peak = next((point.first("peak_bytes_per_second") for point in limited), None)
        divisor, unit = units.unit_for(highest, measure.units)
        # Room for the whiskers, but one wild interval must not flatten the chart.
        reach = min(max(measure.interval(point)[1] for point in points), 1.5 * highest)
        return cls(measure, divisor, unit, (max(highest, reach, peak or 0) or divisor) / divisor, peak)

    def values(self, points: Sequence[PooledPoint]) -> list[float]:
        return [_rounded(self.measure.of(point) / self.divisor) for point in points]

    def whiskers(self, points: Sequence[PooledPoint], colour: str) -> dict[str, Any]:
        spans = [(self.measure.of(point), *self.measure.interval(point)) for point in points]
        return {
            "array": [_rounded(max(high - value, 0) / self.divisor) for value, _, high in spans],
            "arrayminus": [_rounded(max(value - low, 0) / self.divisor) for value, low, _ in spans],
            "color": colour,
            "thickness": 1,
            "width": 2,
        }

    def axis(self, headroom: float) -> dict[str, Any]:
        title = f"{self.measure.name} ({self.unit})"
        return {"title": {"text": title}, "range": [0, self.top * headroom], "tickformat": ",~g"}

    def peak_label(self) -> str:
        return f"peak {units.quantity(self.peak, units.BYTE_RATES)}"


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def _text(text: str, limit: int = 60) -> str:
    """Plotly reads tags and entities in every label."""
    return html.escape(units.clip(text, limit), quote=False)


def _hover(point: PooledPoint, measure: Measure, names: Sequence[str]) -> str:
    facts = [f"{units.seconds(point.time_s)} {units.spread(point.time_s, *point.interval())}"]
    if measure.units is not units.SECONDS:
        facts.append(units.quantity(measure.of(point), measure.units))
    if (fraction := point.pooled("peak_fraction")) is not None:
        facts.append(f"{units.share(fraction)} of peak")
    notes = ", ".join([f"timer {point.labels.get('timer')}", *point.warnings])
    lines = (units.settings(point.labels, names), ", ".join(facts), notes)
    return "<br>".join(_text(line, 120) for line in lines if line)


def line_styles(points: Sequence[PooledPoint], series: Sequence[str]) -> Styles:
    """The same in every panel. Of two axes, the first sets the dash and the second the colour."""
    keys = list(dict.fromkeys(point.key(series) for point in points))
    if len(series) == 2 and len(dashed := distinct(points, series[0])) <= len(_DASHES):
        coloured = distinct(points, series[1])
        return {key: (_COLOURS[coloured.index(key[1])], _DASHES[dashed.index(key[0])]) for key in keys}
    return {key: (_COLOURS[index], "solid") for index, key in enumerate(keys)}


def _guide(label: str, x: list[float], y: list[float], text_at: int, position: str) -> dict[str, Any]:
    """A trace and not a shape, whose place on a log axis differs between versions of Plotly."""
    return {
        "type": "scatter",
        "mode": "lines+text",
        "x": x,
        "y": y,
        "text": [label if end == text_at else "" for end in (0, 1)],
        "textposition": position,
        "textfont": {"color": _GUIDE, "size": 11},
        "line": {"color": _GUIDE, "width": 1, "dash": "dash"},
        "cliponaxis": False,
        "hoverinfo": "skip",
        "showlegend": False,
    }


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
    def place(point: PooledPoint) -> float:
        value: float = point.first("bytes_processed") if in_bytes else point.labels[along]
        return value

    traces, left_out = [], 0
    for members in split(points, series):
        line = _thinned(sorted(members, key=place))
        left_out += len(members) - len(line)
        colour, dash = styles[line[0].key(series)]
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": _text(units.settings(line[0].labels, series)),
                "showlegend": bool(series),
                "x": [place(point) for point in line],
                "y": scale.values(line),
                "error_y": scale.whiskers(line, colour),
                "line": {"color": colour, "dash": dash, "width": 2},
                "marker": {"size": 5},
                "hoverinfo": "text",
                "hovertext": [_hover(point, scale.measure, names) for point in line],
            }
        )
    places = sorted({place(point) for point in points})
    l2 = points[0].first("l2_bytes") if in_bytes else None
    if scale.peak:
        ends = [min(places[0], l2 or math.inf), max(places[-1], l2 or -math.inf)]
        traces.append(_guide(scale.peak_label(), ends, [scale.peak / scale.divisor] * 2, 0, "top right"))
    if l2:
        label = f" L2 {l2 / 2**20:g} MiB"
        traces.append(_guide(label, [l2, l2], [0, scale.top * 1.1], 0, "top right"))
    y_axis = scale.axis(headroom=1.1)
    values = scale.values(points)
    if not scale.measure.is_rate and 0 < 20 * min(values) < max(values):
        y_axis = {"title": y_axis["title"], "type": "log", "exponentformat": "power"}
    x_axis = _size_axis(places, along, in_bytes)
    note = f"{left_out:,} evenly spaced points are left out of this panel." if left_out else ""
    return {"data": traces, "layout": {"xaxis": x_axis, "yaxis": y_axis, "height": 380}, "note": note}


def _thinned(line: list[PooledPoint]) -> list[PooledPoint]:
    if len(line) <= MAX_LINE_POINTS:
        return line
    return [line[step * (len(line) - 1) // (MAX_LINE_POINTS - 1)] for step in range(MAX_LINE_POINTS)]


def _size_axis(places: list[float], along: str, in_bytes: bool) -> dict[str, Any]:
    # A log axis would drop a zero without a word.
    axis: dict[str, Any] = {
        "type": "log" if places[0] > 0 else "linear",
        "exponentformat": "SI",
        "minexponent": 2,
    }
    name = _text(units.title(along))
    if in_bytes:
        return axis | {"title": {"text": f"bytes processed, as {name} grows"}, "ticksuffix": "B"}
    if len(places) <= 8:
        axis |= {"tickvals": places, "ticktext": [units.setting(place) for place in places]}
    return axis | {"title": {"text": name}}


def heat_map(
    points: list[PooledPoint], *, measure: Measure, across: str, up: str, names: Sequence[str]
) -> Figure:
    """Cells sit at 0, 1, 2, ..., so they are equal in size whatever the axes' values."""
    scale = Scale.fitting(points, measure)
    columns, rows = sorted(distinct(points, across)), sorted(distinct(points, up))
    cells = {point.key([across, up]): point for point in points}
    grid = [[cells.get((column, row)) for column in columns] for row in rows]
    values = [[scale.values([point])[0] if point else None for point in line] for line in grid]
    trace = {
        "type": "heatmap",
        "z": values,
        "colorscale": [[0, "#f1f6fb"], [0.6, "#8fbfe0"], [1, "#08508c"]],
        "reversescale": not measure.is_rate,
        "colorbar": {"title": {"text": scale.unit}, "thickness": 10, "outlinewidth": 0, "tickformat": ",~g"},
        "xgap": 2,
        "ygap": 2,
        "hoverongaps": False,
        "hoverinfo": "text",
        "hovertext": [[_hover(point, measure, names) if point else "" for point in line] for line in grid],
    }
    if len(columns) * len(rows) <= MAX_LABELLED_CELLS:
        trace["text"] = [["" if value is None else units.number(value) for value in line] for line in values]
        trace["texttemplate"] = "%{text}"
    fastest = min(points, key=lambda point: point.time_s or 0)
    x, y = columns.index(fastest.labels[across]), rows.index(fastest.labels[up])
    outline = {"type": "rect", "x0": x - 0.5, "x1": x + 0.5, "y0": y - 0.5, "y1": y + 0.5}
    layout = {
        "xaxis": _positions([units.setting(value) for value in columns], across),
        "yaxis": _positions([units.setting(value) for value in rows], up),
        "shapes": [outline | {"line": {"color": _COLOURS[1], "width": 3}}],
        "height": max(300, 14 * len(rows)),
    }
    return {"data": [trace], "layout": layout}


def _positions(labels: list[str], name: str = "") -> dict[str, Any]:
    return {
        "title": {"text": _text(units.title(name))},
        "tickvals": list(range(len(labels))),
        "ticktext": [_text(label) for label in labels],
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
) -> Figure:
    groups = group_by(points, lambda point: point.key(categories))
    position = {key: index for index, key in enumerate(groups)}
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": _text(units.settings(members[0].labels, series)),
            "showlegend": bool(series),
            "y": [position[point.key(categories)] for point in members],
            "x": scale.values(members),
            "error_x": scale.whiskers(members, "#111827"),
            "marker": {"color": styles[members[0].key(series)][0]},
            "text": [f" {units.number(value)} " for value in scale.values(members)],
            "textposition": "auto",
            "insidetextanchor": "start",
            "textangle": 0,
            "textfont": {"size": 11},
            "constraintext": "none",
            "hoverinfo": "text",
            "hovertext": [_hover(point, scale.measure, names) for point in members],
        }
        for members in split(points, series)
    ]
    height = 120 + len(groups) * (17 * len(traces) + 10)
    extent = [len(groups) - 0.5, -0.5]
    if scale.peak:
        traces.append(_guide(scale.peak_label(), [scale.peak / scale.divisor] * 2, extent, 1, "top left"))
    labels = [units.settings(members[0].labels, categories) for members in groups.values()]
    y_axis = _positions(labels) | {"range": extent}
    return {"data": traces, "layout": {"xaxis": scale.axis(headroom=1.05), "yaxis": y_axis, "height": height}}
