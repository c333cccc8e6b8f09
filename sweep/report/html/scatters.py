"""Draws the scatter plots: search progress, the roofline, and time against energy."""

import math
from collections.abc import Sequence
from typing import Any

from sweep.analysis import noise
from sweep.analysis.limits import Limit, Roofs, arithmetic_intensity, limit_of
from sweep.analysis.overview import BEST, Marks
from sweep.analysis.points import PooledPoint, fastest, group_by
from sweep.analysis.quantities import ARITHMETIC, ENERGY, TIME, quantity_for
from sweep.analysis.ranking import Ranking
from sweep.analysis.rows import BASELINE
from sweep.analysis.searches import parameters, score, trials
from sweep.model import units
from sweep.model.status import Status
from sweep.report.describe import measured_in
from sweep.report.html.figure_parts import (
    COLOURS,
    REFERENCE_COLOUR,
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
)
from sweep.report.winners import format_setting

MAX_DOTS = 1500
HEIGHT = 320

_RED = "#d9432f"
_ROOF_DASHES = ("solid", "dot", "dashdot", "longdash")


def _dots(
    name: str, x: Sequence[float], y: Sequence[float], hovers: list[str], **marker: Any
) -> dict[str, Any]:
    """Return a Plotly scatter trace with a marker and a tooltip for each point."""
    trace = {
        "type": "scatter",
        "mode": "markers",
        "name": legend_name(name),
        "showlegend": bool(name and x),
    }
    return trace | {"x": x, "y": y, "marker": {"size": 7, **marker}, "hoverinfo": "text", "hovertext": hovers}


def _figure(
    traces: list[dict[str, Any]], x_axis: dict[str, Any], y_axis: dict[str, Any], count: int
) -> Figure:
    """Assemble a scatter figure, with a note if its `count` points were downsampled."""
    note = f"Of {count:,} points, {MAX_DOTS:,} evenly spaced ones have a dot." if count > MAX_DOTS else ""
    height = HEIGHT + legend_height(traces)
    return {"data": traces, "layout": {"xaxis": x_axis, "yaxis": y_axis, "height": height}, "note": note}


def _axis(title: str, values: Sequence[float]) -> dict[str, Any]:
    """Return a Plotly axis for these values, which is logarithmic if they span a wide range."""
    axis = {"title": {"text": escape_label(title)}, "tickformat": ",~g"}
    if not values or not 0 < 5 * min(values) < max(values):
        return axis
    return axis | {"type": "log", "dtick": "D2" if max(values) < 500 * min(values) else 1}


def search_progress(ranking: Ranking, axis: str | None, marks: Marks) -> Figure:
    """Plot each setting's score in the order tried, coloured by `axis`. Failures are marked along the top."""
    quantity = quantity_for(ranking.by)
    tried = list(enumerate(trials(ranking), 1))
    scored = [(number, point) for number, point in tried if score(ranking, point)]
    scale = Scale.fitting([*ranking.ranked[:1], *(point for _, point in scored)], quantity)
    improvements: list[tuple[int, PooledPoint]] = []
    for number, point in scored:
        if not improvements or quantity.of(point) < quantity.of(improvements[-1][1]):
            improvements.append((number, point))

    def dots(name: str, numbered: list[tuple[int, PooledPoint]], **marker: Any) -> dict[str, Any]:
        points = [point for _, point in numbered]
        heights = [scale.values([point])[0] if point.ok else 1.2 * scale.top for point in points]
        hovers = [hover(point, quantity, ranking.over) for point in points]
        return _dots(name, [number for number, _ in numbered], heights, hovers, **marker)

    wrong = [(number, point) for number, point in tried if point.status == Status.WRONG]
    broken = [(number, point) for number, point in tried if point.failed and point.status != Status.WRONG]
    best = dots("best so far", [*improvements, *((len(tried), point) for _, point in improvements[-1:])])
    by_value = group_by(
        downsample(scored, MAX_DOTS), lambda one: parameters(one[1], ranking.over).get(axis or "")
    )
    values = sorted(
        by_value, key=lambda value: (0, value, "") if isinstance(value, int | float) else (1, 0, str(value))
    )
    is_label = axis in ranking.over and scored
    colours = colour_indices([point for _, point in scored], str(axis)) if is_label else {}
    traces = [
        best | {"mode": "lines", "line": {"shape": "hv", "color": REFERENCE_COLOUR, "width": 2}},
        *(
            dots(
                units.format_labels({axis: value}, [axis]) if axis else "tried",
                by_value[value],
                color=COLOURS[colours.get(value, index) % len(COLOURS)],
            )
            for index, value in enumerate(values)
        ),
        dots("wrong", downsample(wrong, MAX_DOTS), color=_RED, symbol="x", size=9),
        dots("failed", downsample(broken, MAX_DOTS), color=REFERENCE_COLOUR, symbol="x-thin-open"),
    ]
    for number, point in scored:
        for mark in marks.get(point.indices[0], ()):
            symbol, size = ("star-open", 20) if mark == BEST else ("square-open", 16)
            traces.append(
                dots(
                    mark,
                    [(number, point)],
                    color=_RED if mark == BEST else REFERENCE_COLOUR,
                    symbol=symbol,
                    size=size,
                )
            )
    heights = scale.values([point for _, point in scored])
    return _figure(traces, _axis("settings tried", []), _axis(scale.title, heights), len(scored))


def roofline(points: list[PooledPoint], *, roofs: Roofs, names: Sequence[str], axis: str | None) -> Figure:
    """Plot FLOP rate against arithmetic intensity. The legend names each of a few dots, or else their limits."""
    scale = Scale.fitting(points, ARITHMETIC)

    colours = colour_indices(points, axis) if axis else {}
    few = len(points) <= len(SYMBOLS)

    def name(point: PooledPoint) -> str:
        limit, own = (
            limit_of(point, roofs),
            units.format_labels(point.labels, names if few else [axis] if axis else []),
        )
        words = (
            "the limit cannot be told" if limit == Limit.UNKNOWN else f"{'limited by ' * (not own)}{limit}"
        )
        return f"{own}{own and ': '}{words}"

    traces = []
    for index, (label, members) in enumerate(group_by(downsample(points, MAX_DOTS), name).items()):
        intensities = [arithmetic_intensity(point) or 0 for point in members]
        hovers = [hover(point, ARITHMETIC, names) for point in members]
        symbol = SYMBOLS[index if few else list(Limit).index(limit_of(members[0], roofs))]
        colour = COLOURS[colours.get(members[0].labels.get(axis or ""), 0)]
        marker = {"color": colour, "symbol": symbol, "size": 11, "line": {"width": 2}}
        traces.append(_dots(label, intensities, scale.values(members), hovers, **marker))
    intensities = [arithmetic_intensity(point) or 0 for point in points]
    left, right, top = min(intensities) / 2, max(intensities) * 2, 1.5 * scale.top
    bandwidth = (points[0].first("peak_bytes_per_second") or math.inf) / scale.divisor
    for index, roof in enumerate(sorted(roofs.values(), key=lambda roof: -roof.rate)):
        height, labels = roof.rate / scale.divisor, roof.point.labels
        owner = (
            units.format_label(BASELINE, labels[BASELINE]) if roof.of_baseline else measured_in(roof.point)
        )
        dtype = units.format_labels(labels, ["dtype"] * (len(roofs) > 1))
        label = f"highest{dtype and ' '}{dtype}: {units.quantity(roof.rate, ARITHMETIC.units)}{owner and f' ({owner})'}"
        ridge = height / bandwidth or left
        left, right, top = min(left, ridge / 2), max(right, ridge * 2), max(top if index else 0, height)
        traces.append(
            reference_line(label, [ridge, right], [height] * 2, _ROOF_DASHES[index % len(_ROOF_DASHES)])
        )
    if bandwidth < math.inf:
        ends = [min(left, top / bandwidth / 2), min(right, max(top, scale.top) / bandwidth)]
        label = f"memory: {units.quantity(bandwidth * scale.divisor, units.BYTE_RATES)}"
        traces.append(reference_line(label, ends, [end * bandwidth for end in ends]))
    horizontal, vertical = ([value for trace in traces for value in trace[side]] for side in "xy")
    x_axis, y_axis = _axis("operations for each byte", horizontal), _axis(scale.title, vertical)
    return _figure(traces, x_axis | {"type": "log"}, y_axis | {"type": "log"}, len(points))


def time_against_energy(ranking: Ranking, axis: str | None = None) -> Figure:
    """Plot energy against time, coloured by `axis`. The legend names a few settings, or else the notable ones."""
    # A search's short timings cannot be set beside its finalists'.
    points = [point for point in ranking.ranked if point.is_finalist == ranking.ranked[0].is_finalist]
    horizontal, vertical = Scale.fitting(points, TIME), Scale.fitting(points, ENERGY)
    colours = colour_indices(points, axis) if axis else {}
    few = len(points) <= len(SYMBOLS)
    remarks = {fastest(points): "lowest time", **dict.fromkeys(ranking.ties() * few, "ties for least energy")}
    remarks[points[0]] = "least energy"

    def name(point: PooledPoint) -> str:
        if not few and point not in remarks:
            return units.format_labels(point.labels, [axis]) if axis else "other settings"
        return ": ".join(filter(None, [remarks.get(point), format_setting(point, ranking.varied_axes)]))

    def time_error(point: PooledPoint) -> float:
        own, time = point.uncertainty(), horizontal.values([point])[0]
        return float(f"{noise.ratio_interval(time, [own], 1)[1] - time:.3g}") if own else 0

    traces = []
    drawn = list(dict.fromkeys([points[0], *remarks, *downsample(points, MAX_DOTS)]))
    for index, (label, members) in enumerate(group_by(drawn, name).items()):
        hovers = [hover(point, ENERGY, ranking.over) for point in members]
        colour = COLOURS[colours.get(members[0].labels.get(axis or ""), 0)]
        trace = _dots(label, horizontal.values(members), vertical.values(members), hovers, color=colour)
        if few or members[0] in remarks:
            style = {"thickness": 1, "width": 2, "color": colour}
            trace["marker"] |= {"symbol": SYMBOLS[index], "size": 11, "line": {"width": 2}}
            trace["error_x"] = {"array": list(map(time_error, members)), **style}
            trace["error_y"] = vertical.error_bars(members) | style
        traces.append(trace)
    x_axis, y_axis = (_axis(scale.title, scale.values(points)) for scale in (horizontal, vertical))
    return _figure(traces, x_axis, y_axis, len(points))
