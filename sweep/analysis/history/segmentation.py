"""Splits a series' tracks into constant segments, and says what separates each from the next."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from sweep.analysis import noise
from sweep.analysis.history.change_points import ChangePoint, change_points
from sweep.analysis.history.revisions import Revision, baseline_commit
from sweep.analysis.history.series import Observation, Series, Track, differences
from sweep.analysis.points import group_by
from sweep.analysis.rows import BASELINE

AGREEMENT_QUANTILE = 3.0  # for a check of a step that has been found already
# An exact value gets this share of a measurement's variance, so that its weight is finite.
_EXACT_VARIANCE_FACTOR = 0.01

Segment = Sequence[Observation]


@dataclass(frozen=True)
class Step:
    """A change in one point's time, somewhere after the revision `before` and up to `after`."""

    series: Series
    before: Revision
    after: Revision
    log_ratio: float
    variance: float
    baseline: str | None  # that of the pairs which show it; None if separate times do
    measurements: int  # on the side that has fewer
    environment_changes: Sequence[str] = ()  # if there are any, no commit is blamed

    @property
    def ratio(self) -> float:
        return math.exp(self.log_ratio)

    @property
    def interval(self) -> tuple[float, float]:
        return noise.ratio_interval(self.ratio, [noise.Uncertainty(self.variance)], 1)

    @property
    def has_fixed_baseline(self) -> bool:
        """Whether its pairs are with a commit. Any other baseline may itself have changed."""
        points = (point for _, point in self.series.points if point.labels.get(BASELINE) == self.baseline)
        return bool(baseline_commit(next(points)))

    @property
    def blames_code(self) -> bool:
        return not self.environment_changes and self.before != self.after


class Segmentation:
    """The constant segments of some tracks, given each observation's variance and the threshold for a step."""

    def __init__(
        self,
        series: Series,
        tracks: Sequence[Track],
        variance: Callable[[Observation], float],
        quantile: float,
    ) -> None:
        self._series = series
        self._tracks = tracks
        self._variance = lambda one: variance(one) * (1 if one.point else _EXACT_VARIANCE_FACTOR)
        self._quantile = quantile

    def steps(self) -> Iterator[Step]:
        """Yield each lasting change in the point's time, within one environment or from one to the next."""
        segments: list[tuple[Track, Segment]] = []
        for track in self._tracks:
            observations = track.observations
            found = self._change_points(observations)
            bounds = [0, *(change.split for change in found), len(observations)]
            own = [observations[start:stop] for start, stop in pairwise(bounds)]
            if segments and (step := self._environment_step(segments, track, own[0])):
                yield step
            segments += [(track, segment) for segment in own]
            for change, (left, right) in zip(found, pairwise(own), strict=True):
                gpus = () if track.baseline else self._gpu_change(track, left, right)
                yield self._step(
                    track,
                    (left, right),
                    (observations[change.earliest - 1], observations[change.latest]),
                    gpus,
                )

    def contradicts(self, step: Step) -> bool:
        """Return whether these times show that the point did not change, so that its baseline must have."""
        start, stop = step.before.position, step.after.position
        for track in self._tracks:
            left = [one for one in track.observations if one.revision.position <= start][-step.measurements :]
            right = [one for one in track.observations if one.revision.position >= stop][: step.measurements]
            if left and right:
                change, variance = self._difference(left, right)
                margin = AGREEMENT_QUANTILE * math.sqrt(variance + step.variance)
                return abs(change) < abs(change - step.log_ratio) > margin
        return False

    def _environment_step(
        self, earlier: Sequence[tuple[Track, Segment]], track: Track, first: Segment
    ) -> Step | None:
        """Return the step from the latest segment that began before this track, if it is significant."""
        position = first[0].revision.position
        previous, last, neighbour = max(
            (
                (other, segment, one)
                for other, segment in earlier
                for one in segment
                if one.revision.position <= position or one is earlier[0][1][0]
            ),
            key=lambda entry: entry[2].revision.position,
        )
        changes = differences(previous.environment, track.environment)
        step = self._step(track, (last, first), (neighbour, first[0]), changes)
        if abs(step.log_ratio) < self._quantile * math.sqrt(step.variance):
            return None
        # Each segment may hide a step that it is too short to show, so the two together place this one.
        boundary = last.index(neighbour) + 1
        found = self._change_points(both := [*last[:boundary], *first])
        if len(found) != 1 or found[0].split == boundary:
            return step
        split, earliest, latest = found[0]
        changes = changes if earliest <= boundary <= latest else []
        return self._step(track, (both[:split], both[split:]), (both[earliest - 1], both[latest]), changes)

    def _change_points(self, observations: Segment) -> list[ChangePoint]:
        values, variances = [one.value for one in observations], list(map(self._variance, observations))
        return list(change_points(values, variances, self._quantile))

    def _gpu_change(self, track: Track, left: Segment, right: Segment) -> Sequence[str]:
        """Describe the change of GPU between two segments, unless the step also shows on one and the same GPU."""
        moves = [a.gpu != b.gpu for a, b in pairwise(track.observations)]
        is_part_of_noise = len(moves) > 3 and sum(moves) > len(moves) / 2
        if is_part_of_noise or len({one.gpu for one in (*left, *right) if one.gpu}) < 2:
            return ()
        before, after = (group_by(side, lambda one: one.gpu) for side in (left, right))
        if same := [self._difference(before[gpu], after[gpu]) for gpu in before.keys() & after.keys()]:
            change, variance = _weighted_mean(same)
            if abs(change) > AGREEMENT_QUANTILE * math.sqrt(variance):
                return ()
        old, new = (min(one.gpu, default="unknown")[:12] for one in (left[-1], right[0]))
        return [f"{old} to {new}, of the same model"]

    def _step(
        self,
        track: Track,
        sides: tuple[Segment, Segment],
        ends: tuple[Observation, Observation],
        changes: Sequence[str],
    ) -> Step:
        before, after = (one.revision for one in ends)
        for revision, point in self._series.points:  # a commit that changed nothing cannot hold the step
            if "reused" in point.warnings and revision.parent == before.key and revision != after:
                before = revision
        measured = [sum(one.point is not None for one in side) for side in sides]
        fewest = min(filter(None, measured))
        return Step(self._series, before, after, *self._difference(*sides), track.baseline, fewest, changes)

    def _difference(self, left: Segment, right: Segment) -> tuple[float, float]:
        """Return the right segment's mean less the left one's, and the variance of that."""
        (old, old_variance), (new, new_variance) = (
            _weighted_mean([(one.value, self._variance(one)) for one in side]) for side in (left, right)
        )
        return new - old, old_variance + new_variance


def _weighted_mean(estimates: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Return the inverse-variance weighted mean of some values and variances, and its own variance."""
    total = 1 / sum(1 / variance for _, variance in estimates)
    return sum(value / variance for value, variance in estimates) * total, total
