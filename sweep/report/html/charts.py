"""Choosing charts from the axes that vary."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sweep.analysis.points import PooledPoint, dimensions, distinct, split, varies
from sweep.analysis.roles import BANDWIDTH, Measure, Roles, by_measure, changes_work, is_numeric, roles
from sweep.model import units
from sweep.report.html import figures

MAX_SERIES = 8
MAX_BARS = 40
MAX_HEAT_MAP_SIDE = 64
# With more values than this, a numeric axis reads better as a line than as bars.
MAX_BARS_FOR_A_NUMBER = 8


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[], figures.Figure]  # put off, since a huge run has more panels than the page shows


@dataclass(frozen=True)
class ChartGroup:
    title: str
    note: str
    panels: list[Panel]


def plan_charts(points: Sequence[PooledPoint]) -> list[ChartGroup]:
    """For the points of one task on one card."""
    groups = []
    names = dimensions(points)
    for measure, members in by_measure([point for point in points if point.ok]).items():
        for drawn, group in _groups(members, measure, members):
            scope = units.settings(drawn[0].labels, [name for name in names if not varies(drawn, name)])
            groups.append(replace(group, title=f"{group.title} ({scope})") if scope else group)
    return groups


def _groups(
    points: list[PooledPoint], measure: Measure, whole: list[PooledPoint]
) -> Iterator[tuple[list[PooledPoint], ChartGroup]]:
    """A run may join several grids, so each kind of chart takes only the points that give it a shape."""
    role = roles(points)
    knobs = sorted((a for a in role.tuning if is_numeric(points, a)), key=lambda a: -len(distinct(points, a)))
    knob_values = len(distinct(points, knobs[0])) if knobs else 0
    pair = [axis for axis in role.tuning if axis in knobs[:2]]
    mapped = _spanning(points, role, pair) if len(pair) == 2 and knob_values <= MAX_HEAT_MAP_SIDE else []
    along = role.sizes[:1] or (knobs[:1] if not mapped and knob_values > MAX_BARS_FOR_A_NUMBER else [])
    lined = _spanning(points, role, along) if along else []
    if lined:
        yield lined, _lines(lined, measure, role.among(lined), along[0])
    if mapped:
        yield mapped, _heat_maps(mapped, measure, role.among(mapped), pair)
    drawn = {*lined, *mapped}
    if not drawn:
        barred = _completed(points, whole)
        yield barred, _bars(barred, measure, role if len(barred) == len(points) else roles(barred))
    elif rest := [point for point in points if point not in drawn]:
        yield from _groups(rest, measure, whole)


def _completed(points: list[PooledPoint], whole: list[PooledPoint]) -> list[PooledPoint]:
    """With those that another chart took from their grid, since a missing bar reads as a failure."""
    values = {name: set(distinct(points, name)) for name in dimensions(whole)}
    return [point for point in whole if all(point.labels.get(name) in values[name] for name in values)]


def _spanning(points: list[PooledPoint], role: Roles, axes: Sequence[str]) -> list[PooledPoint]:
    """The points for which every one of `axes` varies while all else is held."""
    groups = split(points, [name for name in role.varying if name not in axes])
    kept = {point for group in groups if all(varies(group, axis) for axis in axes) for point in group}
    return [point for point in points if point in kept]


def _combinations(points: Sequence[PooledPoint], names: Sequence[str]) -> int:
    return len({point.key(names) for point in points})


def _panel(
    points: list[PooledPoint], facets: Sequence[str], draw: Callable[[list[PooledPoint]], figures.Figure]
) -> Panel:
    return Panel(units.settings(points[0].labels, facets), partial(draw, points))


def _direction(measure: Measure) -> str:
    return "Higher is faster." if measure.is_rate else "Lower is faster."


def _lines(points: list[PooledPoint], measure: Measure, role: Roles, along: str) -> ChartGroup:
    others = [name for name in role.varying if name != along]
    tuning = [name for name in role.tuning if name != along]
    note = f"{_direction(measure)} Whiskers are the intervals."
    in_bytes = measure is BANDWIDTH and _bytes_follow(points, along, role.varying)
    if _combinations(points, tuning) > MAX_SERIES:
        others = [name for name in others if name not in tuning]
        points = [
            min(group, key=lambda point: point.time_s or 0) for group in split(points, [*others, along])
        ]
        note += f" Each point is the fastest setting of {', '.join(map(units.title, tuning))}."
    series: list[str] = []
    # What a reader compares goes in one panel: settings, cards and runs first, then the fewest values.
    for name in sorted(
        others, key=lambda n: (n in points[0].rows.axes and n not in tuning, _combinations(points, [n]))
    ):
        if len(series) < 2 and _combinations(points, [*series, name]) <= MAX_SERIES:
            series.append(name)
    facets = [name for name in others if name not in series]
    scale = figures.Scale.fitting(points, measure)
    styles = figures.line_styles(points, series)
    draw = partial(
        figures.lines,
        scale=scale,
        along=along,
        in_bytes=in_bytes,
        series=series,
        styles=styles,
        names=role.varying,
    )
    panels = [_panel(members, facets, draw) for members in split(points, facets)]
    return ChartGroup(f"{measure.name.capitalize()} against {units.title(along)}", note, panels)


def _bytes_follow(points: list[PooledPoint], axis: str, varying: Sequence[str]) -> bool:
    """Drawn against bytes, types of every width meet the L2's size at one place."""
    lines = split(points, [name for name in varying if name != axis])
    return changes_work(points, axis, varying) and all(
        len({point.first("bytes_processed") for point in line}) == len(line) for line in lines
    )


def _heat_maps(points: list[PooledPoint], measure: Measure, role: Roles, axes: list[str]) -> ChartGroup:
    facets = [name for name in role.varying if name not in axes]
    largest_first = sorted(
        split(points, facets), key=lambda group: [-size for size in group[0].key(role.sizes)]
    )
    draw = partial(figures.heat_map, measure=measure, across=axes[0], up=axes[1], names=role.varying)
    return ChartGroup(
        f"{measure.name.capitalize()} by {' and '.join(map(units.title, axes))}",
        "Darker is faster, on each panel's own scale; the fastest is outlined. A blank cell has no time.",
        [_panel(members, facets, draw) for members in largest_first],
    )


def _bars(points: list[PooledPoint], measure: Measure, role: Roles) -> ChartGroup:
    compared = [name for name in role.varying if name in role.tuning or name not in points[0].rows.axes]
    fitting = [name for name in compared or role.varying[::-1] if _combinations(points, [name]) <= MAX_SERIES]
    series = fitting[:1] if len(role.varying) > 1 else []
    categories = [name for name in role.varying if name not in series]
    groups = split(points, categories)
    per_panel = math.ceil(len(groups) / math.ceil(len(groups) * _combinations(points, series) / MAX_BARS))
    scale = figures.Scale.fitting(points, measure)
    styles = figures.line_styles(points, series)
    draw = partial(
        figures.bars, scale=scale, categories=categories, series=series, styles=styles, names=role.varying
    )
    panels = [
        _panel([point for group in groups[start : start + per_panel] for point in group], [], draw)
        for start in range(0, len(groups), per_panel)
    ]
    by = f" by {', '.join(map(units.title, role.varying))}" if role.varying else ""
    return ChartGroup(
        f"{measure.name.capitalize()}{by}", f"{_direction(measure)} Whiskers are the intervals.", panels
    )
