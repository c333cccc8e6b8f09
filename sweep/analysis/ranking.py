"""The ranked settings of one problem, with their margins over the winner, ties and caveats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sweep.analysis import noise
from sweep.analysis.gpu_speeds import GpuDifference, GpuOffsets
from sweep.analysis.points import (
    PooledPoint,
    distinct,
    varies,
)
from sweep.analysis.rows import BASELINE, ENERGY, SPEEDUP, TIME

_WEAK_CHECKS = ("weak_check", "cache_changed")
TIME_COLUMNS = (TIME, "mean_s", "min_s", "max_s")
# A play-off drops a finalist that cannot win. Its short measurement may read this much too slow, so it may tie.
_DROPPED_TIE_RATIO = 1.03
_SIGNIFICANT_RATIO = 1.03  # beyond the noise between separate measurements


@dataclass(frozen=True, slots=True)
class Ranking:
    """The points of one problem, which differ only in the axes `over`, ordered from best to worst."""

    over: Sequence[str]
    group: Sequence[str]  # the labels that distinguish this ranking from the others
    by: str  # the key of the column that is minimised
    points: list[PooledPoint]
    ranked: list[PooledPoint]  # a point for each setting that can win, the best first
    default: PooledPoint | None
    offsets: GpuOffsets  # by which the objective is corrected

    @property
    def winner(self) -> PooledPoint | None:
        return self.ranked[0] if self.ranked else None

    @property
    def runner_up(self) -> PooledPoint | None:
        return self.ranked[1] if len(self.ranked) > 1 else None

    @property
    def is_won_in_play_off(self) -> bool:
        return bool(self.winner and self.winner.is_finalist)

    @property
    def varied_axes(self) -> list[str]:
        """Return the axes of `over` that took more than one value in this ranking."""
        return [name for name in self.over if varies(self.points, name)]

    def gpu_difference(self, other: PooledPoint, base: PooledPoint | None = None) -> GpuDifference:
        """Return how much slower the GPUs of `other` are than those of `base`, by default the winner.

        The ratio is 1 if the objective is neither a time nor energy, or if the two points share a baseline.
        """
        base = base or self.ranked[0]
        if self.by not in (*TIME_COLUMNS, ENERGY) or _share_a_baseline([base, other]):
            return GpuDifference()
        return self.offsets.difference(other.gpu_uuids, base.gpu_uuids)

    def uncertainties(self, pair: Sequence[PooledPoint]) -> list[noise.Uncertainty | None]:
        """Return the variances that add up to that of two points' ratio. Only times and energies have any."""
        if self.by != TIME:
            return [noise.Uncertainty(noise.ENERGY_NOISE**2)] * 2 if self.by == ENERGY else []
        if _share_a_baseline(pair):
            return [point.speedup_uncertainty() for point in pair if not point.is_own_baseline]
        return [point.uncertainty(self.offsets) for point in pair]

    def ratio(self, other: PooledPoint | None) -> float | None:
        """Return the objective of `other` over the winner's, corrected for their GPUs, or None if there is none."""
        if other is None or not other.ok or (winner := self.winner) is None:
            return None
        if self.by == TIME and _share_a_baseline([winner, other]):
            return float(winner.pooled(SPEEDUP) / other.pooled(SPEEDUP))
        value, best = other.pooled(self.by), winner.pooled(self.by)
        if not (is_finite_number(value) and best > 0):
            return None
        return float(value / best) / self.gpu_difference(other).ratio

    def interval(self, other: PooledPoint) -> tuple[float, float] | None:
        """Return the interval of `ratio(other)`, if its noise is known. A ranking's intervals hold together."""
        winner, ratio = self.ranked[0], self.ratio(other)
        if not ratio or self.by not in (TIME, ENERGY) or other.is_finalist != winner.is_finalist:
            return None
        if self._is_ruled_out(other) or not all(uncertainties := self.uncertainties((winner, other))):
            return None
        rivals = sum(p.is_finalist for p in self.ranked) if winner.is_finalist else len(self.ranked)
        sides = list(filter(None, uncertainties))
        return self.gpu_difference(other).interval(ratio, sides, max(rivals - 1, 1))

    def ties(self) -> list[PooledPoint]:
        """Return the ranked points that are within measurement noise of the winner."""
        return [other for other in self.ranked[1:] if self.is_tie(other)]

    def is_tie(self, other: PooledPoint) -> bool:
        """Return whether a ranked point is within noise of the winner. After a play-off only finalists can tie."""
        winner = self.ranked[0]
        if other.is_finalist != winner.is_finalist or self._is_ruled_out(other):
            return False
        if self.by not in (TIME, ENERGY):
            is_equal = other.pooled(self.by) == winner.pooled(self.by)
            return is_equal or (self.ratio(other) or math.inf) <= 1 + self.gpu_difference(other).allowance
        if interval := self.interval(other):
            return interval[0] <= 1
        return (other.interval()[0] or other.time_s or 0) <= (winner.interval()[1] or winner.time_s or 0)

    def _is_ruled_out(self, other: PooledPoint) -> bool:
        """Return whether a point was dropped as clearly slower. Its interval is wide only for lack of samples."""
        return "dropped" in other.warnings and not (
            other.is_finalist and (self.ratio(other) or math.inf) <= _DROPPED_TIE_RATIO
        )

    def gpus_may_explain_margin(self) -> bool:
        """Return whether the winner's lead over a setting is within an unmeasured difference between their GPUs."""
        return any(
            (self.ratio(other) or math.inf) <= 1 + allowance and self.is_tie(other)
            for other in self.ranked[1:]
            if (allowance := self.gpu_difference(other).allowance)
        )

    def is_corrected(self) -> bool:
        """Return whether the margin of the runner-up or the default is corrected for a difference between GPUs."""
        others = (other for other in (self.runner_up, self.default) if other and other.ok and self.winner)
        return any(self.gpu_difference(other).ratio != 1 for other in others)

    def winning_points(self) -> list[PooledPoint]:
        """Return the winner and, after a play-off, every other measurement of the winner's setting."""
        if not self.is_won_in_play_off:
            return self.ranked[:1]
        setting = (*self.over, "source_hash")
        return [point for point in self.points if point.key(setting) == self.ranked[0].key(setting)]

    def winning_pair(self) -> PooledPoint | None:
        """Return the measurement of the winner's setting that was paired with the user's baseline, if any."""
        return next((p for p in self.winning_points() if BASELINE in p.labels and not p.is_finalist), None)

    def winner_warnings(self) -> list[str]:
        """Return the warning codes of all measurements of the winner's setting."""
        return list(dict.fromkeys(code for point in self.winning_points() for code in point.warnings))

    def weak_check_warnings(self) -> list[str]:
        """Return the warning codes that make a verified winner only weakly verified."""
        is_verified = self.winner and self.winner.verified
        return [code for code in self.winner_warnings() if is_verified and code in _WEAK_CHECKS]

    def _is_beaten_since_play_off(self) -> bool:
        """Return whether a setting that was measured after the play-off clearly beats the winner's own search row."""
        if not self.is_won_in_play_off:
            return False
        later = [p for p in self.ranked if not p.is_finalist and p.started_us > self.ranked[0].started_us]
        own = [p.pooled(self.by) for p in self.winning_points() if p.ok and not p.is_retimed] if later else []
        return bool(own) and _SIGNIFICANT_RATIO * min(p.pooled(self.by) for p in later) < min(own)

    def notes(self) -> list[str]:
        """Return short caveats about the ranking, such as "unverified", followed by the winner's warning codes."""
        caveats = {
            "unverified": self.winner and not self.winner.verified,
            "weakly verified": self.weak_check_warnings(),
            "beaten since, tune again": self._is_beaten_since_play_off(),
            "only setting": not self.varied_axes,
            "timers differ": len(distinct(self.ranked, "timer")) > 1,
            "sources differ": len(distinct(self.ranked, "source_hash")) > len(distinct(self.ranked, "task")),
            "GPUs differ": self.gpus_may_explain_margin(),
            "work differs": len({point.work for point in self.ranked}) > 1,
        }
        notes = [caveat for caveat, applies in caveats.items() if applies]
        if failures := len({point.key(self.over) for point in self.points if point.failed}):
            notes.append(f"{failures} failed")
        return [*notes, *self.winner_warnings()]


def is_finite_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _share_a_baseline(points: Sequence[PooledPoint]) -> bool:
    """Return whether these points are all finalists with a speed-up over the same baseline."""
    return all(p.is_finalist and p.pooled(SPEEDUP) for p in points) and len(distinct(points, BASELINE)) == 1
