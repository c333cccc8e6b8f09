"""What the rows say about why settings are fast or slow. Each finding is a sentence with its figures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from sweep.analysis.best import WEAK_CHECKS, Ranking
from sweep.analysis.points import REQUEST_COLUMNS, PooledPoint, distinct, group_by, split
from sweep.analysis.quantities import bandwidth_share
from sweep.analysis.roles import size_key
from sweep.analysis.rows import TIME
from sweep.model import units
from sweep.model.identity import ORIGIN_COLUMNS

# No kernel reaches the memory's nominal peak: a plain copy stops at about this share.
_NEAR_THE_PEAK = 0.85
_MIN_PENALTY = 1.1


@dataclass(frozen=True)
class _Handicap:
    """A fact about a kernel that often makes it slow."""

    column: str
    applies: Callable[[float], bool]
    wording: str  # to follow "has" or "with"; the braces take the span of its values


_SPILLS = _Handicap("sweep.local_bytes", lambda size: size > 0, "{} of spills or stack for each thread")
_IDLE_SMS = _Handicap("sweep.sm_fraction", lambda share: share < 0.9, "a grid that fills {} of the SMs")
_FEW_THREADS = _Handicap("sweep.occupancy", lambda share: share < 0.5, "an occupancy of {}")


def explain_rankings(rankings: Sequence[Ranking]) -> Iterator[str]:
    """Findings on one task's winners, and on what its slow settings have in common."""
    contests = [ranking for ranking in rankings if ranking.winner]
    if not contests:
        return
    winners = [ranking.ranked[0] for ranking in contests]
    noun = "winner" if len(winners) == 1 else "winners"
    if unverified := [winner for winner in winners if not winner.verified]:
        yield f"{_subject(unverified, winners, noun, 'is', 'are')} unverified, and may be fast by being wrong."
    weak = [
        r for r in contests if any(code in WEAK_CHECKS for p in r.winning_points() for code in p.warnings)
    ]
    if weak := [ranking for ranking in weak if ranking.ranked[0].verified]:
        codes = sorted({code for ranking in weak for code in ranking.notes() if code in WEAK_CHECKS})
        yield f"{_subject(weak, winners, noun, 'is', 'are')} only weakly verified ({', '.join(codes)})."
    if contests[0].by == TIME:
        yield from explain_points(winners, noun)
        for handicap in (_SPILLS, _IDLE_SMS, _FEW_THREADS):
            if winners[0].rows.has(handicap.column):
                yield from _penalty(contests, handicap)


def explain_points(points: Sequence[PooledPoint], noun: str) -> Iterator[str]:
    """What limits these ok points, which `noun` names."""
    full = [p for p in points if _NEAR_THE_PEAK <= (bandwidth_share(p) or 0) <= 1]
    if full := [point for point in full if "cache_resident" not in point.warnings]:
        gain = 1 / min(point.pooled("peak_fraction") for point in full) - 1
        yield (
            f"{_subject(full, points, noun, 'is', 'are')} at {_span(full, 'peak_fraction')} of the memory's "
            f"peak bandwidth, so little is left to tune: {gain:.0%} at most."
        )
    # Where the memory or the launch sets the time, nothing in the kernel does.
    others = [point for point in set(points) - set(full) if "launch_bound" not in point.warnings]
    for handicap in (_SPILLS, _IDLE_SMS):
        if held := [point for point in others if _has(point, handicap)]:
            fact = handicap.wording.format(_span(held, handicap.column))
            yield f"{_subject(held, points, noun, 'has', 'have')} {fact}."


def _has(point: PooledPoint, handicap: _Handicap) -> bool | None:
    value = point.pooled(handicap.column)
    return None if value is None else handicap.applies(value)


def _penalty(rankings: Sequence[Ranking], handicap: _Handicap) -> Iterator[str]:
    """Compare settings with and without a handicap, in the groups whose winner is free of it."""
    held, penalties = [], []
    for ranking in rankings:
        sides = group_by((p for p in ranking.ranked if p.time_s), lambda point: _has(point, handicap))
        if _has(ranking.ranked[0], handicap) is False and {True, False} <= sides.keys():
            usual_s = median(point.time_s or 0 for point in sides[False])
            held += sides[True]
            penalties += [(point.time_s or 0) / usual_s for point in sides[True]]
    if held and (penalty := median(penalties)) >= _MIN_PENALTY:
        yield (
            f"{units.count(len(held), 'setting')} with {handicap.wording.format(_span(held, handicap.column))} "
            f"took {penalty:.2f} times as long as the others, at the median."
        )


def _subject(some: Sequence[object], whole: Sequence[object], noun: str, singular: str, plural: str) -> str:
    verb = singular if len(some) == 1 else plural
    return (
        f"The {noun} {verb}" if len(some) == len(whole) else f"{len(some):,} of {len(whole):,} {noun} {verb}"
    )


def _span(points: Sequence[PooledPoint], column: str) -> str:
    return units.value_range(column, [point.pooled(column) for point in points])


def at_largest_size(rankings: Sequence[Ranking], sizes: Sequence[str]) -> tuple[list[Ranking], int]:
    """The rankings at the largest size, and the number of smaller groups in which their winners clearly lose."""
    others = [name for name in rankings[0].group if name not in sizes]
    largest, upsets = [], 0
    for family in group_by(rankings, lambda ranking: ranking.points[0].key(others)).values():
        top = max(family, key=lambda ranking: size_key(ranking.points[0], sizes))
        setting = top.ranked[0].key(top.over)
        largest.append(top)
        upsets += sum(any(p.key(r.over) == setting and not r.is_tie(p) for p in r.ranked[1:]) for r in family)
    return largest, upsets


def gpu_ranking(points: Sequence[PooledPoint]) -> list[tuple[list[PooledPoint], float]]:
    """For one task that ran on each of several GPUs, slowest first: a GPU's points and their mean time.

    Only points that were timed alike on every GPU count.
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
    return sorted(means, key=lambda standing: -standing[1])
