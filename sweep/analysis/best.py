"""The fastest setting of some axes for each setting of the others, and what ties with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.analysis import noise
from sweep.analysis.points import PooledPoint, dimensions, distinct, split, varies
from sweep.model.units import as_text


@dataclass(frozen=True, slots=True)
class Ranking:
    """One group of points that differ only in the axes `over`."""

    over: Sequence[str]
    group: Sequence[str]  # the labels that tell this group from the task's others
    points: list[PooledPoint]
    ranked: list[PooledPoint]  # the ok points, fastest first
    ties: list[PooledPoint]
    default: PooledPoint | None

    @property
    def winner(self) -> PooledPoint | None:
        return self.ranked[0] if self.ranked else None

    @property
    def runner_up(self) -> PooledPoint | None:
        return self.ranked[1] if len(self.ranked) > 1 else None

    @property
    def contested(self) -> list[str]:
        """The axes of `over` that took more than one value in this group."""
        return [name for name in self.over if varies(self.points, name)]

    def ratio(self, other: PooledPoint | None) -> float | None:
        """How many times as long as the winner `other` takes."""
        if other is None or other.time_s is None or self.winner is None or not self.winner.time_s:
            return None
        return other.time_s / self.winner.time_s

    def caveats(self) -> list[str]:
        """Reasons to doubt the winner."""
        differences = {
            "only setting": not self.contested,
            "timers differ": len(distinct(self.ranked, "timer")) > 1,
            "sources differ": len(distinct(self.ranked, "source_hash")) > 1,
            "work differs": len({point.work for point in self.ranked}) > 1,
        }
        caveats = [caveat for caveat, applies in differences.items() if applies]
        if failures := sum(point.failed for point in self.points):
            caveats.append(f"{failures} failed")
        return caveats


def rank(points: Sequence[PooledPoint], over: Sequence[str], defaults: Mapping[str, Any]) -> list[Ranking]:
    """`points` are one task's, and `defaults` that task's."""
    group = [name for name in dimensions(points) if name not in over and name != "timer"]
    return [_rank_group(members, over, group, defaults) for members in split(points, group)]


def _rank_group(
    points: list[PooledPoint], over: Sequence[str], group: Sequence[str], defaults: Mapping[str, Any]
) -> Ranking:
    ranked = sorted((point for point in points if point.ok), key=lambda point: point.time_s or 0)
    default = None
    if all(name in defaults for name in over):
        wanted = [as_text(defaults[name]) for name in over]
        default = next((p for p in points if list(map(as_text, p.key(over))) == wanted), None)
    return Ranking(over, group, points, ranked, _ties(ranked), default)


def _ties(ranked: list[PooledPoint]) -> list[PooledPoint]:
    if len(ranked) < 2:
        return []
    winner, *others = ranked
    winner_noise = winner.uncertainty()

    def ties(other: PooledPoint) -> bool:
        other_noise = other.uncertainty()
        if winner_noise and other_noise and winner.time_s and other.time_s:
            ratio = other.time_s / winner.time_s
            return noise.ratio_interval(ratio, winner_noise, other_noise, len(others))[0] <= 1
        return (other.interval()[0] or other.time_s or 0) <= (winner.interval()[1] or winner.time_s or 0)

    return [other for other in others if ties(other)]
