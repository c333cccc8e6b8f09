"""Finds the history of some runs: chooses each series' noise, and combines the steps of its pairs and its times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from sweep.analysis.history.change_points import noise_variance
from sweep.analysis.history.revisions import Commits, Revision, baseline_commit, order_revisions
from sweep.analysis.history.segmentation import AGREEMENT_QUANTILE, Segmentation, Step
from sweep.analysis.history.series import Series, Track, make_series
from sweep.analysis.points import pool
from sweep.analysis.rows import Rows

FALSE_STEP_RATE = 0.02  # the highest probability of reporting any step in an unchanged history
MIN_STEP = 0.005  # code and data addresses alone can move a time by a little less
MIN_NOISE = 0.0005
MIN_DIFFERENCES = 8  # with fewer neighbours, a series cannot show its own noise
_DEGREES_PER_DIFFERENCE = 0.6  # neighbouring differences share a value
_MODEL_TOLERANCE = 2  # a series with more than this times the expected variance does not follow the model


@dataclass(frozen=True)
class History:
    """The series of all points over the revisions, and their steps, the worst regression first."""

    revisions: list[Revision]
    series: list[Series]
    steps: list[Step]


def find_history(table: pa.Table, commits: Commits) -> History:
    """Find the steps in the rows of some runs. A search's rows are left out, since many are not timed fully."""
    points = [p for p in pool(Rows(table)) if not (p.is_searched or "outdated" in p.warnings)]
    revisions = order_revisions(points, commits)
    series = list(make_series(points, revisions)) if points else []
    finder = _StepFinder(series)
    steps = [step for one in series for step in finder.steps(one)]
    steps.sort(key=lambda step: (not step.blames_code, -step.log_ratio))
    return History(list(revisions.values()), series, steps)


class _StepFinder:
    """Finds steps with one threshold for all series, so that `FALSE_STEP_RATE` holds for them together."""

    def __init__(self, series: Sequence[Series]) -> None:
        self._tail = FALSE_STEP_RATE / 2 / max(sum(len(one.points) for one in series), 1)
        # A short series relies on the noise model, raised if the series together show more noise than that.
        scaled = [
            (b.value - a.value) / math.sqrt((a.model_variance + b.model_variance) / 2)
            for one in series
            for track in one.times
            if len(track.observations) > 3  # among fewer, most differences may be steps
            for a, b in pairwise(track.observations)
        ]
        self._model_factor = max(noise_variance(np.array(scaled)), 1) if len(scaled) >= MIN_DIFFERENCES else 1

    def steps(self, series: Series) -> list[Step]:
        """Return the steps that the pairs show, and those in the times that the pairs could not have shown."""
        times = self._fit(series, series.times)
        candidates = [
            step
            for tracks in series.pairs
            for step in self._fit(series, tracks).steps()
            if step.has_fixed_baseline or not times.contradicts(step)
        ]
        candidates.sort(key=lambda step: step.after.position - step.before.position)
        # Between two revisions that were both paired with one commit, the pairs know better than the times.
        judged = [
            {one.revision for one in track.observations}
            for tracks in series.pairs
            for track in tracks
            if any(one.point and baseline_commit(one.point) for one in track.observations)
        ]
        candidates += [
            step
            for step in times.steps()
            if step.environment_changes or not any(paired >= {step.before, step.after} for paired in judged)
        ]
        kept: list[Step] = []
        for step in candidates:
            if abs(step.log_ratio) >= MIN_STEP and not _is_explained(step, kept):
                kept.append(step)
        return kept

    def _fit(self, series: Series, tracks: Sequence[Track]) -> Segmentation:
        """Segment the tracks with the noise that their neighbouring values show, or that the model expects."""
        factor = self._model_factor if tracks is series.times else 1
        measured = [[one for one in track.observations if one.point] for track in tracks]
        changes = np.array(
            [b.value - a.value for observations in measured for a, b in pairwise(observations)]
        )
        has_own_noise = len(changes) >= MIN_DIFFERENCES
        least = max(noise_variance(changes) if has_own_noise else 0, MIN_NOISE**2)
        quantile = -float(stdtrit(math.inf, self._tail))
        if has_own_noise:
            expected = factor * median(
                one.model_variance for observations in measured for one in observations
            )
            own_quantile = -float(stdtrit(_DEGREES_PER_DIFFERENCE * len(changes), self._tail))
            is_more_sensitive = own_quantile**2 * least < quantile**2 * expected
            if is_more_sensitive or least > _MODEL_TOLERANCE * expected:
                return Segmentation(
                    series, tracks, lambda one: max(one.sampling_variance, least), own_quantile
                )
        return Segmentation(series, tracks, lambda one: max(factor * one.model_variance, least), quantile)


def _is_explained(step: Step, others: Sequence[Step]) -> bool:
    """Return whether the other steps at about the same place add up to this one."""
    start, stop = step.before.position, step.after.position
    near = [other for other in others if other.before.position <= stop and start <= other.after.position]
    near = [other for other in near if other.baseline != step.baseline]
    rest = step.log_ratio - sum(other.log_ratio for other in near)
    variance = step.variance + sum(other.variance for other in near)
    return bool(near) and abs(rest) < max(AGREEMENT_QUANTILE * math.sqrt(variance), MIN_STEP)
