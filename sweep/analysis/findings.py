"""Explains why settings are fast or slow, in sentences that quote the measured values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from sweep.analysis.limits import FEW_BLOCKS_BELOW, SM_FRACTION, SPILLS, Limit, evidence, limit_of
from sweep.analysis.noise import GPU_SPREAD
from sweep.analysis.points import REQUEST_COLUMNS, PooledPoint, distinct, group_by, split
from sweep.analysis.quantities import quantity_for
from sweep.analysis.ranking import Ranking
from sweep.analysis.roles import size_key
from sweep.analysis.rows import TIME
from sweep.analysis.searches import AxisEffect
from sweep.model import units
from sweep.model.identity import ORIGIN_COLUMNS

_MIN_SLOWDOWN = 1.1
_MIN_EXPLAINED = 0.1
_MAX_SLOW_VALUES = 3


@dataclass(frozen=True)
class _Bottleneck:
    """A property of a kernel that often makes it slow, such as register spills."""

    column: str
    applies: Callable[[float], bool]
    template: str  # follows "with"; the braces take the range of values


_SPILLS = _Bottleneck(SPILLS, lambda size: size > 0, "{} of spills or stack for each thread")
_IDLE_SMS = _Bottleneck(
    SM_FRACTION, lambda share: share < FEW_BLOCKS_BELOW, "a grid that fills {} of the SMs"
)
_LOW_OCCUPANCY = _Bottleneck("sweep.occupancy", lambda share: share < 0.5, "an occupancy of {}")


def explain_rankings(rankings: Sequence[Ranking]) -> Iterator[str]:
    """Yield sentences about one task's winners, and about what its slow settings have in common."""
    decided = [ranking for ranking in rankings if ranking.winner]
    if not decided:
        return
    winners = [ranking.ranked[0] for ranking in decided]
    noun = "winner" if len(winners) == 1 else "winners"
    if unverified := [winner for winner in winners if not winner.verified]:
        yield f"{_subject_and_verb(unverified, winners, noun, 'is', 'are')} unverified, and may be fast by being wrong."
    if weak := [codes for ranking in decided if (codes := ranking.weak_check_warnings())]:
        codes = sorted(set().union(*weak))
        yield f"{_subject_and_verb(weak, winners, noun, 'is', 'are')} only weakly verified ({', '.join(codes)})."
    if unsure := [ranking for ranking in decided if ranking.gpus_may_explain_margin()]:
        yield (
            f"{_subject_and_verb(unsure, winners, noun, 'leads', 'lead')} by no more than different GPUs could "
            f"explain: the settings ran on several GPUs, which can differ by {GPU_SPREAD:.0%}. "
            "To settle it, measure the ties again in a new run."
        )
    if any(ranking.is_corrected() for ranking in decided):
        yield "The times are as measured, and the ranking is corrected for the measured differences between GPUs."
    if decided[0].by == TIME:
        for bottleneck in (_SPILLS, _IDLE_SMS, _LOW_OCCUPANCY):
            if winners[0].rows.has(bottleneck.column):
                yield from _explain_slowdown(decided, bottleneck)


def explain_limits(rankings: Sequence[Ranking]) -> Iterator[str]:
    """Yield a sentence for each limit of the winners that their own rows show, with a lone winner's evidence."""
    winners = [ranking.winner for ranking in rankings if ranking.winner and ranking.by == TIME]
    noun = "winner" if len(winners) == 1 else "winners"
    for limit, limited in group_by(winners, lambda winner: limit_of(winner, {})).items():
        if limit != Limit.UNKNOWN:
            facts = f": {evidence(limited[0], {})}" if len(limited) == 1 else ""
            yield f"{_subject_and_verb(limited, winners, noun, 'is', 'are')} limited by {limit}{facts}."


def slow_values(effects: Sequence[AxisEffect], by: str) -> Iterator[str]:
    """Yield a sentence on the worst value of each of the few axes that matter most."""
    verb = "took" if by == TIME else f"had the {units.title(by)}"
    clear = [
        effect
        for effect in effects
        if effect.explained >= _MIN_EXPLAINED
        and max(effect.medians.values()) >= _MIN_SLOWDOWN * min(effect.medians.values())
    ]
    for effect in clear[:_MAX_SLOW_VALUES]:
        (best, low), *_, (worst, high) = effect.medians.items()
        where = f"In {units.format_value(effect.kernel)}, " if effect.kernel else ""
        scope = f" {'as long as' if by == TIME else 'that of'} each problem's best" * effect.is_relative
        yield (
            f"{where}{units.title(effect.axis)}={units.format_value(worst)} {verb} "
            f"{format_score(high, effect, by)}{scope} at the median, "
            f"against {format_score(low, effect, by)} for {units.format_value(best)}."
        )


def format_score(value: float, effect: AxisEffect, by: str) -> str:
    """Format one of an effect's medians."""
    return f"{value:.2f}x" if effect.is_relative else units.quantity(value, quantity_for(by).units).strip()


def _has_bottleneck(point: PooledPoint, bottleneck: _Bottleneck) -> bool | None:
    """Return whether the point has this bottleneck, or None if its column was not measured."""
    value = point.pooled(bottleneck.column)
    return None if value is None else bottleneck.applies(value)


def _explain_slowdown(rankings: Sequence[Ranking], bottleneck: _Bottleneck) -> Iterator[str]:
    """Yield a sentence on how much slower the settings with a bottleneck are than those without it.

    Only rankings whose winner does not have the bottleneck count.
    """
    affected, slowdowns = [], []
    for ranking in rankings:
        sides = group_by(
            (p for p in ranking.ranked if p.time_s), lambda point: _has_bottleneck(point, bottleneck)
        )
        if _has_bottleneck(ranking.ranked[0], bottleneck) is False and {True, False} <= sides.keys():
            usual_s = median(point.time_s or 0 for point in sides[False])
            affected += sides[True]
            slowdowns += [(point.time_s or 0) / usual_s for point in sides[True]]
    if affected and (slowdown := median(slowdowns)) >= _MIN_SLOWDOWN:
        fact = bottleneck.template.format(_value_range(affected, bottleneck.column))
        yield (
            f"{units.count(len(affected), 'setting')} with {fact} "
            f"took {slowdown:.2f} times as long as the others, at the median."
        )


def _subject_and_verb(
    some: Sequence[object], whole: Sequence[object], noun: str, singular: str, plural: str
) -> str:
    """Return a sentence's subject and verb, such as "The winner is" or "2 of 5 winners are"."""
    verb = singular if len(some) == 1 else plural
    return (
        f"The {noun} {verb}" if len(some) == len(whole) else f"{len(some):,} of {len(whole):,} {noun} {verb}"
    )


def _value_range(points: Sequence[PooledPoint], column: str) -> str:
    """Format the range of a column's values over these points."""
    return units.value_range(column, [point.pooled(column) for point in points])


def at_largest_size(rankings: Sequence[Ranking], sizes: Sequence[str]) -> tuple[list[Ranking], int]:
    """Return the rankings at the largest size, and at how many smaller sizes their winners clearly lose."""
    others = [name for name in rankings[0].group if name not in sizes]
    largest, losses = [], 0
    for family in group_by(rankings, lambda ranking: ranking.points[0].key(others)).values():
        top = max(family, key=lambda ranking: size_key(ranking.points[0], sizes))
        setting = top.ranked[0].key(top.over)
        largest.append(top)
        losses += sum(any(p.key(r.over) == setting and not r.is_tie(p) for p in r.ranked[1:]) for r in family)
    return largest, losses


def slow_gpus(points: Sequence[PooledPoint]) -> Iterator[str]:
    """Yield a sentence for each of these points' GPUs that is slower than its peers by more than is usual."""
    hosts = {p.rows["gpu_uuid"][i]: p.rows["host"][i] for p in points if p.ok for i in p.indices}
    if len(hosts) < 2:
        return
    speeds, tasks = points[0].rows.gpu_speeds, distinct(points, "task")
    offsets = speeds.offsets(tasks[0], hosts) if len(tasks) == 1 else speeds.overall
    for gpu in sorted(hosts, key=offsets.slowdown, reverse=True):
        if peers := sorted(offsets.links.of(gpu) - {gpu}, key=offsets.slowdown):
            difference = offsets.difference([gpu], [peers[(len(peers) - 1) // 2]], of_gpus=True)
            ratio = difference.ratio
            if round(ratio - 1, 2) > GPU_SPREAD and difference.interval(ratio, [], len(hosts))[0] > 1:
                yield units.printable(
                    f"The GPU {gpu} on {hosts[gpu]} is {ratio - 1:.1%} slower than "
                    "the median of the other GPUs of its model, on the points that they share."
                )


def gpu_ranking(points: Sequence[PooledPoint]) -> list[tuple[list[PooledPoint], float]]:
    """Return each GPU's points and their geometric mean time, the slowest GPU first.

    The points are those of one task. Only points that were measured in the same way on every GPU count.
    """
    pinned = [point for point in points if point.time_s and "pinned_to" in point.labels]
    gpus = distinct(pinned, "pinned_to")
    if len(gpus) < 2:
        return []
    names = [
        name
        for name in (*points[0].rows.axes, *REQUEST_COLUMNS, *ORIGIN_COLUMNS)
        if name not in ("pinned_to", "device")
    ]
    common = (point for group in split(pinned, names) if len(group) == len(gpus) for point in group)
    means = [(own, geometric_mean(p.time_s or 0 for p in own)) for own in split(common, ["pinned_to"])]
    return sorted(means, key=lambda entry: -entry[1])
