"""Chooses the charts of a report from the axes that vary."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sweep.analysis.limits import arithmetic_intensity
from sweep.analysis.overview import Marks, Overview
from sweep.analysis.points import (
    PooledPoint,
    count_combinations,
    dimensions,
    distinct,
    fastest,
    split,
    varies,
)
from sweep.analysis.quantities import BANDWIDTH, SPEEDUP, Quantity, by_quantity
from sweep.analysis.ranking import Ranking
from sweep.analysis.roles import Roles, is_numeric, roles, size_key
from sweep.model import units
from sweep.model.autotune import KERNEL
from sweep.report.html import figures, scatters
from sweep.report.html.figure_parts import Figure, Scale

MAX_SERIES = 8
MAX_BARS = 40
MAX_HEAT_MAP_SIDE = 64
# With more values than this, numbers or shapes read better as a line than as bars.
MAX_BARS_PER_ORDERED_AXIS = 8


@dataclass(frozen=True)
class Panel:
    """One figure of a chart group, with its title and the function that draws it."""

    title: str
    draw: Callable[[], Figure]  # deferred, since a huge run has more panels than the page shows


@dataclass(frozen=True)
class ChartGroup:
    """Panels of one kind of chart that share a title and a note."""

    title: str
    note: str
    panels: list[Panel]


def plan_charts(view: Overview, comparisons: int) -> Iterator[ChartGroup]:
    """Yield the chart groups of one task on one GPU. `comparisons` is the number of speed-ups that are judged."""
    # The axes that matter most get the colours.
    importance = {effect.axis: effect.explained for effect in view.effects}
    role = replace(view.role, tuning=sorted(view.role.tuning, key=lambda axis: -importance.get(axis, 0)))
    timed = [point for point in view.points if point.ok]
    if view.is_search:
        yield _search_progress_charts(view)
    else:
        judged = {match.new for match in view.matches if match.ratio}
        pairs = [point for point in view.pooled if point in judged]
        speedups = {replace(SPEEDUP, comparisons=max(comparisons, 1)): pairs} if pairs else {}
        for quantity, members in (speedups | by_quantity(timed)).items():
            marks = {} if quantity.is_speedup else view.marks
            for drawn, group in _plan_quantity_charts(members, role.among(members), quantity, members, marks):
                fixed = [name for name in role.varying if not varies(drawn, name)]
                scope = units.format_labels(drawn[0].labels, fixed)
                yield replace(group, title=f"{group.title} ({scope})") if scope else group
    if leaders := [point for point in view.leaders if arithmetic_intensity(point)]:
        yield _roofline(leaders, view, role)
    if view.energy_rankings:
        yield _energy_charts(view.energy_rankings, role)


def _plan_quantity_charts(
    points: list[PooledPoint], role: Roles, quantity: Quantity, whole: list[PooledPoint], marks: Marks
) -> Iterator[tuple[list[PooledPoint], ChartGroup]]:
    """Yield line charts, heat maps or bar charts for these points, each with the points that it shows.

    A run may combine several grids, so each kind of chart takes only the points that vary along its axes.
    """
    values = {axis: len(distinct(points, axis)) for axis in role.varying}
    numeric_axes = sorted(
        (axis for axis in role.alternatives if is_numeric(points, axis)), key=lambda a: -values[a]
    )
    pair = [axis for axis in role.alternatives if axis in numeric_axes[:2]]
    in_heat_maps = (
        _varying_along(points, role, pair)
        if len(pair) == 2 and values[numeric_axes[0]] <= MAX_HEAT_MAP_SIDE
        else []
    )
    along = [
        axis for axis in role.sizes if is_numeric(points, axis) or values[axis] > MAX_BARS_PER_ORDERED_AXIS
    ]
    along += [axis for axis in numeric_axes if not in_heat_maps and values[axis] > MAX_BARS_PER_ORDERED_AXIS]
    in_lines = _varying_along(points, role, along[:1]) if along else []
    if in_lines:
        yield in_lines, _line_charts(in_lines, quantity, role.among(in_lines), along[0])
    elif (
        in_heat_maps and "run" in role.varying
    ):  # a heat map has no series, so it cannot set runs side by side
        best = _fastest(in_heat_maps, [name for name in role.varying if name not in pair])
        bars = _bar_charts(best, quantity, role.among(best).without(pair), {})
        yield in_heat_maps, replace(bars, note=f"{bars.note} {_fastest_note(pair)}")
    if in_heat_maps:
        yield in_heat_maps, _heat_maps(in_heat_maps, quantity, role.among(in_heat_maps), pair, marks)
    drawn = {*in_lines, *in_heat_maps}
    if not drawn:
        in_bars = _complete_grid(points, whole)
        yield (
            in_bars,
            _bar_charts(in_bars, quantity, role if len(in_bars) == len(points) else roles(in_bars), marks),
        )
    elif rest := [point for point in points if point not in drawn]:
        yield from _plan_quantity_charts(rest, role.among(rest), quantity, whole, marks)


def _fastest(points: list[PooledPoint], names: Sequence[str]) -> list[PooledPoint]:
    """Return the fastest point for each combination of the named labels."""
    return [fastest(group) for group in split(points, names)]


def _fastest_note(axes: Sequence[str]) -> str:
    """Return the note that says that a chart shows only the fastest setting of these axes."""
    return f"Each is the fastest setting of {', '.join(map(units.title, axes))}."


def _complete_grid(points: list[PooledPoint], whole: list[PooledPoint]) -> list[PooledPoint]:
    """Return these points and the rest of their grid from `whole`, since a missing bar looks like a failure."""
    values = {name: set(distinct(points, name)) for name in dimensions(whole)}
    return [point for point in whole if all(point.labels.get(name) in values[name] for name in values)]


def _varying_along(points: list[PooledPoint], role: Roles, axes: Sequence[str]) -> list[PooledPoint]:
    """Return the points for which each of `axes` varies while all other labels are fixed."""
    groups = split(points, [name for name in role.varying if name not in axes])
    kept = {point for group in groups if all(varies(group, axis) for axis in axes) for point in group}
    return [point for point in points if point in kept]


def _panel(
    points: list[PooledPoint], facets: Sequence[str], draw: Callable[[list[PooledPoint]], Figure]
) -> Panel:
    return Panel(units.format_labels(points[0].labels, facets), partial(draw, points))


def _direction_note(quantity: Quantity) -> str:
    return "Higher is faster." if quantity.is_rate else "Lower is faster."


def _choose_series(points: list[PooledPoint], role: Roles, names: Sequence[str], limit: int) -> list[str]:
    """Choose up to `limit` labels to show as series in a panel, preferring runs, then settings and conditions."""

    def priority(name: str) -> tuple[bool, bool, bool, int, int]:
        is_problem = name in points[0].rows.axes and name not in role.alternatives
        order = role.tuning.index(name) if name in role.tuning else -1
        return name != "run", is_problem, name in role.sizes, order, count_combinations(points, [name])

    series: list[str] = []
    for name in sorted(names, key=priority):
        if len(series) < limit and count_combinations(points, [*series, name]) <= MAX_SERIES:
            series.append(name)
    # The first gets the colours, which are easier to tell apart than dashes.
    return sorted(series, key=lambda name: (name != "run", -count_combinations(points, [name])))


def _line_charts(points: list[PooledPoint], quantity: Quantity, role: Roles, along: str) -> ChartGroup:
    """Plan line charts of the quantity against the axis `along`."""
    others = [name for name in role.varying if name != along]
    tuning = [name for name in role.tuning if name != along]
    note = f"{_direction_note(quantity)} Whiskers are the intervals."
    in_bytes = quantity is BANDWIDTH and is_numeric(points, along) and _can_plot_against_bytes(points, others)
    if count_combinations(points, tuning) > MAX_SERIES:
        others = [name for name in others if name not in tuning]
        points = _fastest(points, [*others, along])
        note += f" {_fastest_note(tuning)}"
    series = _choose_series(points, role, others, limit=2)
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


def _can_plot_against_bytes(points: list[PooledPoint], others: Sequence[str]) -> bool:
    """Return whether each line can be drawn against bytes, which puts the L2 size at one x for every dtype."""
    lines = split(points, others)
    return all(len({point.first("bytes_processed") for point in line}) == len(line) for line in lines)


def _heat_maps(
    points: list[PooledPoint], quantity: Quantity, role: Roles, axes: list[str], marks: Marks
) -> ChartGroup:
    """Plan heat maps of the quantity over two axes, with a panel for each combination of the other labels."""
    facets = [name for name in role.varying if name not in axes]
    problems = split(points, [name for name in facets if name != "run"])
    problems.sort(key=lambda group: size_key(group[0], role.sizes), reverse=True)
    is_ranked = all(axis in role.tuning for axis in axes)
    draw = partial(
        figures.heat_map,
        quantity=quantity,
        x_name=axes[0],
        y_name=axes[1],
        names=role.varying,
        is_ranked=is_ranked,
        marks=marks,
    )
    return ChartGroup(
        f"{quantity.title} by {' and '.join(map(units.title, axes))}",
        "Darker is faster, on each panel's own scale. A blank cell has no time."
        + " The fastest has a solid outline, and the default a dotted one." * is_ranked,
        [_panel(members, facets, draw) for problem in problems for members in split(problem, facets)],
    )


def _bar_charts(points: list[PooledPoint], quantity: Quantity, role: Roles, marks: Marks) -> ChartGroup:
    """Plan bar charts of the quantity, split into panels of about MAX_BARS bars at most."""
    series = _choose_series(points, role, role.varying[::-1], limit=1) if len(role.varying) > 1 else []
    categories = [name for name in role.varying if name not in series]
    groups = split(points, categories)
    per_panel = math.ceil(
        len(groups) / math.ceil(len(groups) * count_combinations(points, series) / MAX_BARS)
    )
    scale = Scale.fitting(points, quantity)
    styles = figures.series_styles(points, series)
    draw = partial(
        figures.bars,
        scale=scale,
        categories=categories,
        series=series,
        styles=styles,
        names=role.varying,
        marks=marks,
    )
    panels = [
        _panel([point for group in groups[start : start + per_panel] for point in group], [], draw)
        for start in range(0, len(groups), per_panel)
    ]
    by = f" by {', '.join(map(units.title, role.varying))}" if role.varying else ""
    note = f"{_direction_note(quantity)} Whiskers are the intervals."
    if marks and role.tuning:
        note += f" Best and default refer to {', '.join(map(units.title, role.tuning))}."
    return ChartGroup(f"{quantity.title}{by}", note, panels)


def _search_progress_charts(view: Overview) -> ChartGroup:
    def panel(ranking: Ranking) -> Panel:
        labels = ranking.ranked[0].labels
        own = (effect for effect in view.effects if effect.kernel == labels.get(KERNEL))
        axis = next((effect.axis for effect in own if len(effect.medians) <= MAX_SERIES), None)
        draw = partial(scatters.search_progress, ranking, axis, view.marks)
        return Panel(units.format_labels(labels, view.problem_names), draw)

    note = (
        "Lower is better. Colours show the axis that matters most. These are the search's own short timings; "
        "the winner's figures come from the play-off, if there was one."
    )
    return ChartGroup("The best against settings tried", note, list(map(panel, view.rankings)))


def _roofline(points: list[PooledPoint], view: Overview, role: Roles) -> ChartGroup:
    choices = [name for name in view.leader_names if name not in role.sizes]
    axis = next(iter(_choose_series(points, role, choices[::-1], limit=1)), None)
    draw = partial(scatters.roofline, roofs=view.roofs, names=view.leader_names, axis=axis)
    note = "The dots are the points whose limits the findings name. The sloping roof is the memory's peak bandwidth. "
    note += (
        "A flat roof is the highest rate of a dtype in this run, so the GPU may be able to do more."
        if view.roofs
        else "There is no flat roof, since nothing in this run shows where arithmetic becomes the limit."
    )
    return ChartGroup("Roofline", note, [_panel(points, [], draw)])


def _energy_charts(rankings: Sequence[Ranking], role: Roles) -> ChartGroup:
    """Plan charts of time against energy, with a panel for each problem that has several settings."""
    points = [point for ranking in rankings for point in ranking.ranked]
    series = _choose_series(points, role, role.among(points).alternatives[::-1], limit=1)
    panels = [
        Panel(
            units.format_labels(r.ranked[0].labels, r.group),
            partial(scatters.time_against_energy, r, *series),
        )
        for r in rankings
    ]
    note = "Lower and further left is better. Whiskers are 95% intervals, with the noise between runs."
    return ChartGroup("Time against energy", note, panels)
