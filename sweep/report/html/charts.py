"""Choosing charts from the axes that vary."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sweep.analysis import rows
from sweep.analysis.best import Ranking
from sweep.analysis.limits import intensity
from sweep.analysis.pairs import paired
from sweep.analysis.points import PooledPoint, count_combinations, dimensions, distinct, split, varies
from sweep.analysis.quantities import BANDWIDTH, SPEEDUP, Quantity, by_quantity
from sweep.analysis.roles import Roles, is_numeric, roles, size_key
from sweep.analysis.searches import trials
from sweep.model import units
from sweep.report.html import figures, scatters
from sweep.report.html.figure_parts import Figure, Scale

MAX_SERIES = 8
MAX_BARS = 40
MAX_HEAT_MAP_SIDE = 64
# With more values than this, numbers or shapes read better as a line than as bars.
MAX_BARS_FOR_AN_ORDER = 8


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[], Figure]  # put off, since a huge run has more panels than the page shows


@dataclass(frozen=True)
class ChartGroup:
    title: str
    note: str
    panels: list[Panel]


def plan_charts(
    points: Sequence[PooledPoint], role: Roles, rankings: Sequence[Ranking]
) -> Iterator[ChartGroup]:
    """The charts for the points of one task on one GPU."""
    timed = [point for point in points if point.ok]
    if points[0].is_searched and rankings:
        yield _search_progress_charts(rankings)
        timed = [point for ranking in rankings for point in trials(ranking) if point.ok]
    else:
        pairs = [point for point in paired(timed) if point.pooled(rows.SPEEDUP)]
        for quantity, members in (({SPEEDUP: pairs} if pairs else {}) | by_quantity(timed)).items():
            for drawn, group in _groups(members, role.among(members), quantity, members):
                scope = units.format_labels(
                    drawn[0].labels, [name for name in role.varying if not varies(drawn, name)]
                )
                yield replace(group, title=f"{group.title} ({scope})") if scope else group
    if placed := [point for point in timed if intensity(point)]:
        yield _roofline(placed, role.among(placed))
    if metered := [point for point in timed if point.pooled(rows.ENERGY)]:
        yield _energy(metered, role.among(metered))


def _groups(
    points: list[PooledPoint], role: Roles, quantity: Quantity, whole: list[PooledPoint]
) -> Iterator[tuple[list[PooledPoint], ChartGroup]]:
    """Charts and their points. A run may join several grids, so each kind takes the points that give it a shape."""
    values = {axis: len(distinct(points, axis)) for axis in role.varying}
    knobs = sorted((axis for axis in role.alternatives if is_numeric(points, axis)), key=lambda a: -values[a])
    pair = [axis for axis in role.alternatives if axis in knobs[:2]]
    mapped = _spanning(points, role, pair) if len(pair) == 2 and values[knobs[0]] <= MAX_HEAT_MAP_SIDE else []
    along = [axis for axis in role.sizes if is_numeric(points, axis) or values[axis] > MAX_BARS_FOR_AN_ORDER]
    along += [axis for axis in knobs if not mapped and values[axis] > MAX_BARS_FOR_AN_ORDER]
    lined = _spanning(points, role, along[:1]) if along else []
    if lined:
        yield lined, _lines(lined, quantity, role.among(lined), along[0])
    elif mapped and "run" in role.varying:  # a heat map has no series, so it cannot set runs side by side
        best = _fastest(mapped, [name for name in role.varying if name not in pair])
        bars = _bars(best, quantity, role.among(best).without(pair))
        yield mapped, replace(bars, note=f"{bars.note} {_fastest_of(pair)}")
    if mapped:
        yield mapped, _heat_maps(mapped, quantity, role.among(mapped), pair)
    drawn = {*lined, *mapped}
    if not drawn:
        barred = _completed(points, whole)
        yield barred, _bars(barred, quantity, role if len(barred) == len(points) else roles(barred))
    elif rest := [point for point in points if point not in drawn]:
        yield from _groups(rest, role.among(rest), quantity, whole)


def _fastest(points: list[PooledPoint], names: Sequence[str]) -> list[PooledPoint]:
    return [min(group, key=lambda point: point.time_s or 0) for group in split(points, names)]


def _fastest_of(axes: Sequence[str]) -> str:
    return f"Each is the fastest setting of {', '.join(map(units.title, axes))}."


def _completed(points: list[PooledPoint], whole: list[PooledPoint]) -> list[PooledPoint]:
    """These points and those that another chart took from their grid, since a missing bar reads as a failure."""
    values = {name: set(distinct(points, name)) for name in dimensions(whole)}
    return [point for point in whole if all(point.labels.get(name) in values[name] for name in values)]


def _spanning(points: list[PooledPoint], role: Roles, axes: Sequence[str]) -> list[PooledPoint]:
    """The points for which every one of `axes` varies while all else is held."""
    groups = split(points, [name for name in role.varying if name not in axes])
    kept = {point for group in groups if all(varies(group, axis) for axis in axes) for point in group}
    return [point for point in points if point in kept]


def _panel(
    points: list[PooledPoint], facets: Sequence[str], draw: Callable[[list[PooledPoint]], Figure]
) -> Panel:
    return Panel(units.format_labels(points[0].labels, facets), partial(draw, points))


def _direction(quantity: Quantity) -> str:
    return "Higher is faster." if quantity.is_rate else "Lower is faster."


def _series(points: list[PooledPoint], role: Roles, names: Sequence[str], most: int) -> list[str]:
    """The labels to set side by side in a panel: the runs first, then settings and conditions, then the rest."""

    def place(name: str) -> tuple[bool, bool, bool, int]:
        is_problem = name in points[0].rows.axes and name not in role.alternatives
        return name != "run", is_problem, name in role.sizes, count_combinations(points, [name])

    series: list[str] = []
    for name in sorted(names, key=place):
        if len(series) < most and count_combinations(points, [*series, name]) <= MAX_SERIES:
            series.append(name)
    # The first gets the colours, which are easier to tell apart than dashes.
    return sorted(series, key=lambda name: (name != "run", -count_combinations(points, [name])))


def _lines(points: list[PooledPoint], quantity: Quantity, role: Roles, along: str) -> ChartGroup:
    others = [name for name in role.varying if name != along]
    tuning = [name for name in role.tuning if name != along]
    note = f"{_direction(quantity)} Whiskers are the intervals."
    in_bytes = quantity is BANDWIDTH and is_numeric(points, along) and _bytes_follow(points, others)
    if count_combinations(points, tuning) > MAX_SERIES:
        others = [name for name in others if name not in tuning]
        points = _fastest(points, [*others, along])
        note += f" {_fastest_of(tuning)}"
    series = _series(points, role, others, most=2)
    facets = [name for name in others if name not in series]
    scale = Scale.fitting(points, quantity)
    styles = figures.series_styles(points, series)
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
    return ChartGroup(f"{quantity.title} against {units.title(along)}", note, panels)


def _bytes_follow(points: list[PooledPoint], others: Sequence[str]) -> bool:
    """Whether each line can be drawn against bytes, so that types of every width meet the L2's size at one place."""
    lines = split(points, others)
    return all(len({point.first("bytes_processed") for point in line}) == len(line) for line in lines)


def _heat_maps(points: list[PooledPoint], quantity: Quantity, role: Roles, axes: list[str]) -> ChartGroup:
    facets = [name for name in role.varying if name not in axes]
    problems = split(points, [name for name in facets if name != "run"])
    problems.sort(key=lambda group: size_key(group[0], role.sizes), reverse=True)
    is_ranked = all(axis in role.tuning for axis in axes)
    draw = partial(
        figures.heat_map,
        quantity=quantity,
        across=axes[0],
        up=axes[1],
        names=role.varying,
        is_ranked=is_ranked,
    )
    return ChartGroup(
        f"{quantity.title} by {' and '.join(map(units.title, axes))}",
        f"Darker is faster, on each panel's own scale{'; the fastest is outlined' * is_ranked}. "
        "A blank cell has no time.",
        [_panel(members, facets, draw) for problem in problems for members in split(problem, facets)],
    )


def _bars(points: list[PooledPoint], quantity: Quantity, role: Roles) -> ChartGroup:
    series = _series(points, role, role.varying[::-1], most=1) if len(role.varying) > 1 else []
    categories = [name for name in role.varying if name not in series]
    groups = split(points, categories)
    per_panel = math.ceil(
        len(groups) / math.ceil(len(groups) * count_combinations(points, series) / MAX_BARS)
    )
    scale = Scale.fitting(points, quantity)
    styles = figures.series_styles(points, series)
    draw = partial(
        figures.bars, scale=scale, categories=categories, series=series, styles=styles, names=role.varying
    )
    panels = [
        _panel([point for group in groups[start : start + per_panel] for point in group], [], draw)
        for start in range(0, len(groups), per_panel)
    ]
    by = f" by {', '.join(map(units.title, role.varying))}" if role.varying else ""
    return ChartGroup(f"{quantity.title}{by}", f"{_direction(quantity)} Whiskers are the intervals.", panels)


def _search_progress_charts(rankings: Sequence[Ranking]) -> ChartGroup:
    return ChartGroup(
        "The best against settings tried",
        "Lower is better. These are the search's own figures; the winner's come from the play-off, if there was one.",
        [
            Panel(units.format_labels(r.ranked[0].labels, r.group), partial(scatters.search_progress, r))
            for r in rankings
        ],
    )


def _roofline(points: list[PooledPoint], role: Roles) -> ChartGroup:
    choices = [name for name in role.varying if name not in role.sizes and not is_numeric(points, name)]
    draw = partial(scatters.roofline, series=_series(points, role, choices, most=2), names=role.varying)
    note = (
        "A sloping roof is the memory's peak, from the GPU's clock and bus width. A flat roof is the highest rate "
        "measured here for a dtype, so the GPU may be able to do more."
    )
    return ChartGroup("Roofline", note, [_panel(points, [], draw)])


def _energy(points: list[PooledPoint], role: Roles) -> ChartGroup:
    """A panel for each problem that was solved in several ways."""
    facets = role.without(role.alternatives).varying
    draw = partial(scatters.time_against_energy, names=role.varying)
    panels = [_panel(members, facets, draw) for members in split(points, facets) if len(members) > 1]
    return ChartGroup("Time against energy", "Lower and further left is better.", panels)
