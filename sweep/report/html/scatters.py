"""Draws the scatter plots: search progress, the roofline, and time against energy."""

import math
from collections.abc import Sequence
from typing import Any

from sweep.analysis.best import Ranking
from sweep.analysis.limits import arithmetic_intensity, compute_roofs, pareto_front
from sweep.analysis.points import PooledPoint, split
from sweep.analysis.quantities import ARITHMETIC, ENERGY, TIME, quantity_for
from sweep.analysis.searches import score, trials
from sweep.model import units
from sweep.model.status import Status
from sweep.report.html.figure_parts import (
    COLOURS,
    REFERENCE_COLOUR,
    SYMBOLS,
    Figure,
    Scale,
    downsample,
    escape_label,
    hover,
    reference_line,
)

MAX_DOTS = 1500
HEIGHT = 380

_RED = "#d9432f"


def _dots(
    name: str, x: Sequence[float], y: Sequence[float], hovers: list[str], **marker: Any
) -> dict[str, Any]:
    """Return a Plotly scatter trace with a marker and a tooltip for each point."""
    trace = {"type": "scatter", "mode": "markers", "name": escape_label(name), "showlegend": bool(name and x)}
    return trace | {"x": x, "y": y, "marker": {"size": 7, **marker}, "hoverinfo": "text", "hovertext": hovers}


def _figure(
    traces: list[dict[str, Any]], x_axis: dict[str, Any], y_axis: dict[str, Any], count: int
) -> Figure:
    """Assemble a scatter figure, with a note if its `count` points were downsampled."""
    note = f"Of {count:,} points, {MAX_DOTS:,} evenly spaced ones have a dot." if count > MAX_DOTS else ""
    return {"data": traces, "layout": {"xaxis": x_axis, "yaxis": y_axis, "height": HEIGHT}, "note": note}


def _axis(title: str, values: Sequence[float]) -> dict[str, Any]:
    """Return a Plotly axis for these values, which is logarithmic if they span a wide range."""
    axis = {"title": {"text": escape_label(title)}, "tickformat": ",~g"}
    if not values or not 0 < 5 * min(values) < max(values):
        return axis
    return axis | {"type": "log", "dtick": "D2" if max(values) < 500 * min(values) else 1}


def search_progress(ranking: Ranking) -> Figure:
    """Plot each setting's score in the order tried, with the best so far. Failures are marked along the top."""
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
    traces = [
        dots("tried", downsample(scored, MAX_DOTS), color=COLOURS[4], size=6),
        best | {"mode": "lines", "line": {"shape": "hv", "color": COLOURS[0], "width": 3}},
        dots("wrong", downsample(wrong, MAX_DOTS), color=_RED, symbol="x", size=9),
        dots("failed", downsample(broken, MAX_DOTS), color=REFERENCE_COLOUR, symbol="x-thin-open"),
    ]
    # The play-off timed the default for longer, which at the power limit gives another figure.
    default = ranking.default and ranking.default.key(ranking.over)
    for point in [point for _, point in scored if point.key(ranking.over) == default][:1]:
        traces.append(reference_line("default", [1, len(tried)], scale.values([point]) * 2, 1, "top left"))
    return _figure(traces, _axis("settings tried", []), _axis(scale.title, traces[0]["y"]), len(scored))


def roofline(points: list[PooledPoint], *, series: Sequence[str], names: Sequence[str]) -> Figure:
    """Plot FLOP rate against arithmetic intensity, with the memory roof and the measured compute roofs."""
    scale = Scale.fitting(points, ARITHMETIC)
    traces = []
    for index, members in enumerate(split(downsample(points, MAX_DOTS), series)):
        intensities = [arithmetic_intensity(point) or 0 for point in members]
        hovers = [hover(point, ARITHMETIC, names) for point in members]
        name = units.format_labels(members[0].labels, series)
        traces.append(
            _dots(
                name, intensities, scale.values(members), hovers, color=COLOURS[index], symbol=SYMBOLS[index]
            )
        )
    intensities = [arithmetic_intensity(point) or 0 for point in points]
    left, right = min(intensities) / 2, max(intensities) * 2
    roofs = sorted(compute_roofs(points), key=ARITHMETIC.of)
    bandwidth = (points[0].first("peak_bytes_per_second") or math.inf) / scale.divisor
    for roof, height in zip(roofs, scale.values(roofs), strict=True):
        label = f"{units.format_labels(roof.labels, ['dtype'])} {units.quantity(ARITHMETIC.of(roof), ARITHMETIC.units)}"
        ridge = min(height / bandwidth or left, arithmetic_intensity(roof) or 0)
        traces.append(
            reference_line(f"best measured: {label.strip()}", [ridge, right], [height] * 2, 1, "top left")
        )
        left = min(left, ridge / 2)
    if bandwidth < math.inf:
        ends = [left, max(min(right, 1.5 * scale.top / bandwidth), left * 2)]
        label = f"memory: {units.quantity(bandwidth * scale.divisor, units.BYTE_RATES)}"
        traces.append(reference_line(label, ends, [end * bandwidth for end in ends], 0, "bottom right"))
    horizontal, vertical = ([value for trace in traces for value in trace[side]] for side in "xy")
    x_axis, y_axis = _axis("operations for each byte", horizontal), _axis(scale.title, vertical)
    return _figure(traces, x_axis | {"type": "log"}, y_axis | {"type": "log"}, len(points))


def time_against_energy(points: list[PooledPoint], *, names: Sequence[str]) -> Figure:
    """Plot energy against time, and highlight the Pareto front."""
    horizontal, vertical = Scale.fitting(points, TIME), Scale.fitting(points, ENERGY)
    front = pareto_front(points)

    def dots(name: str, shown: list[PooledPoint], **marker: Any) -> dict[str, Any]:
        hovers = [hover(point, ENERGY, names) for point in shown]
        return _dots(name, horizontal.values(shown), vertical.values(shown), hovers, **marker)

    traces = [
        dots(
            "beaten",
            downsample([point for point in points if point not in front], MAX_DOTS),
            color=COLOURS[4],
        ),
        dots("nothing beats it on both", front, color=COLOURS[5], size=10) | {"mode": "lines+markers"},
    ]
    x_axis, y_axis = (_axis(scale.title, scale.values(points)) for scale in (horizontal, vertical))
    return _figure(traces, x_axis, y_axis, len(points))
