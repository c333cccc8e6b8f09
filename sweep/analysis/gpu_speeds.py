"""Estimates how much the GPUs of one model differ, from points that were timed on several of them.

The model is log(time) = the point's own term + the GPU's offset, fitted by weighted least squares.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sweep.analysis import noise
from sweep.model.status import Status
from sweep.results.calibration import GpuTiming, ReferencePoint

# GPUs do not differ by the same amount for every kernel, which a single reference point cannot show. This share
# of a correction is therefore counted as its standard error, and more reference points reduce it.
KERNEL_DEPENDENCE = 0.25
_MAX_POINTS_PER_SET_OF_GPUS = 50  # more would only slow the fit
_NO_EVIDENCE = frozenset({"outdated", "reused"})  # a reused row would count one measurement twice


class GpuDifference(NamedTuple):
    """How much slower the GPUs of one measurement are than those of another."""

    ratio: float = 1.0
    variance: float = 0.0  # of the ratio's logarithm
    allowance: float = 0.0  # the relative difference that may remain, where no point links the GPUs

    def interval(
        self, ratio: float, sides: Sequence[noise.Uncertainty], comparisons: int
    ) -> tuple[float, float]:
        """Return the confidence interval of a corrected ratio of times, with the error of this correction."""
        low, high = noise.ratio_interval(ratio, [*sides, noise.Uncertainty(self.variance)], comparisons)
        return low / (1 + self.allowance), high * (1 + self.allowance)


class GpuLinks:
    """Tracks which GPUs are linked, directly or through others, by a point that both have timed."""

    def __init__(self, links: Iterable[Collection[str]] = ()) -> None:
        self._linked: dict[str, frozenset[str]] = {}
        for gpus in links:
            self.link(gpus)

    def link(self, gpus: Collection[str]) -> None:
        joined = frozenset[str]().union(*{self.of(gpu) for gpu in gpus})
        self._linked |= dict.fromkeys(joined, joined)

    def of(self, gpu: str) -> frozenset[str]:
        """Return the GPU together with all that are linked to it."""
        return self._linked.get(gpu) or frozenset([gpu])

    def are_linked(self, gpus: Iterable[str]) -> bool:
        return len({self.of(gpu) for gpu in gpus}) == 1


def variance(timing: GpuTiming) -> float:
    """Return the expected variance of the logarithm of a time, between runs on one GPU."""
    is_limited = "power_limited" in (timing.warnings or ())
    floor = noise.noise_floor(timing.median_s, timing.timer, False, is_limited)
    error = noise.sampling_error(timing.median_s, timing.ci_low_s, timing.ci_high_s, timing.sample_count)
    return floor**2 + error**2


class GpuOffsets:
    """Each GPU's time relative to the fastest GPU that it is linked to, with the errors of the fit."""

    def __init__(self, points: Sequence[ReferencePoint] = ()) -> None:
        gpus_of_points = [[timing.gpu_uuid for timing in point.timings] for point in points]
        self.links = GpuLinks(gpus_of_points)
        self._point_counts = Counter(gpu for gpus in gpus_of_points for gpu in set(gpus))
        self._index = {gpu: position for position, gpu in enumerate(self._point_counts)}
        self._offsets: dict[str, float] = {}
        if points:
            self._fit(points)

    def _fit(self, points: Sequence[ReferencePoint]) -> None:
        """Solve the normal equations, from which each point's own term has been eliminated."""
        size, linked_sets = len(self._index), {self.links.of(gpu) for gpu in self._index}
        normal, right, squares, all_weights = np.zeros((size, size)), np.zeros(size), 0.0, []
        for point in points:
            gpus = np.array([self._index[timing.gpu_uuid] for timing in point.timings])
            weights = 1 / np.array([variance(timing) for timing in point.timings])
            logs = np.log([timing.median_s for timing in point.timings])
            logs -= np.average(logs, weights=weights)
            np.add.at(
                normal, np.ix_(gpus, gpus), np.diag(weights) - np.outer(weights, weights) / weights.sum()
            )
            np.add.at(right, gpus, weights * logs)
            squares += weights @ logs**2
            all_weights += weights.tolist()
        # Only differences within a linked set are determined. Tying one GPU of each to 0 does not change them.
        for linked in linked_sets:
            normal[self._index[min(linked)], self._index[min(linked)]] += max(all_weights)
        covariance = np.linalg.inv(normal)
        offsets = covariance @ right
        for linked in linked_sets:
            fastest = min(offsets[self._index[gpu]] for gpu in linked)
            self._offsets |= {gpu: float(offsets[self._index[gpu]] - fastest) for gpu in linked}
        # Scatter beyond the expected noise means that the differences depend on the point.
        degrees_of_freedom = len(all_weights) - len(points) - (size - len(linked_sets))
        residual = float(squares - offsets @ right)
        excess = max(residual / degrees_of_freedom - 1, 0) if degrees_of_freedom else 0
        self._covariance = (covariance * (1 + excess)).tolist()
        self._scatter = float(excess / np.mean(all_weights))

    def slowdown(self, gpu: str) -> float:
        """Return the GPU's time over that of the fastest GPU that it is linked to."""
        return math.exp(self._offsets.get(gpu, 0))

    def mean_slowdown(self, gpus: Sequence[str]) -> float:
        """Return the geometric mean slowdown of the GPUs on which a point's repeats ran."""
        return math.exp(sum(self._offsets.get(gpu, 0) for gpu in gpus) / len(gpus)) if gpus else 1.0

    def difference(
        self, gpus: Sequence[str], base_gpus: Sequence[str], *, of_gpus: bool = False
    ) -> GpuDifference:
        """Compare the GPUs of one point's repeats with those of another's.

        The variance is that of the difference for any one kernel or, with `of_gpus`, for the reference points.
        """
        if not gpus or not base_gpus or gpus == base_gpus:
            return GpuDifference()
        counts, base_counts = Counter(gpus), Counter(base_gpus)
        shares = {
            gpu: counts[gpu] / len(gpus) - base_counts[gpu] / len(base_gpus) for gpu in counts | base_counts
        }
        unbalanced: dict[frozenset[str], float] = defaultdict(float)
        for gpu, share in shares.items():
            unbalanced[self.links.of(gpu)] += share
        allowance = noise.GPU_SPREAD * round(sum(map(abs, unbalanced.values())) / 2, 9)
        if not (fitted := {gpu: share for gpu, share in shares.items() if share and gpu in self._index}):
            return GpuDifference(allowance=allowance)
        offset = sum(share * self._offsets[gpu] for gpu, share in fitted.items())
        # Each linked set's offsets are relative to its fastest GPU, which therefore balances its shares.
        contrast = [(self._index[gpu], share) for gpu, share in fitted.items()]
        contrast += [
            (self._index[min(linked, key=self.slowdown)], -share)
            for linked, share in unbalanced.items()
            if len(linked) > 1
        ]
        total = sum(a * b * self._covariance[i][j] for i, a in contrast for j, b in contrast)
        if not of_gpus:
            total += self._scatter * sum(share**2 for share in fitted.values())
            total += (KERNEL_DEPENDENCE * offset / min(self._point_counts[gpu] for gpu in fitted)) ** 2
        return GpuDifference(math.exp(offset), max(total, 0), allowance)


NO_OFFSETS = GpuOffsets()


class GpuSpeeds:
    """The offsets of the GPUs that timed some reference points, overall and for each task."""

    def __init__(self, points: Iterable[ReferencePoint]) -> None:
        self.points = [point for point in points if len({timing.gpu_uuid for timing in point.timings}) > 1]
        self.overall = GpuOffsets(self.points)
        self._of_task: dict[str, GpuOffsets] = {}

    def offsets(self, task: str, gpus: Collection[str]) -> GpuOffsets:
        """Return the offsets from the task's own points if they link these GPUs, or else those from all points."""
        if task not in self._of_task:
            self._of_task[task] = GpuOffsets([point for point in self.points if point.task == task])
        own = self._of_task[task]
        return own if own.links.are_linked(gpus) else self.overall


def repeated_points(rows: Mapping[str, list[Any]], sample_counts: list[int]) -> Iterator[ReferencePoint]:
    """Yield the points that were timed on several GPUs of one model, through repeats or `cluster.each=gpu`.

    Each comes with its timings. Only a limited number are yielded for each task and set of GPUs.
    """
    uuids = rows["gpu_uuid"]
    if len(set(uuids) - {None}) < 2:
        return
    names = ("task", "point_id", "run", "source_hash", "settings_hash", "timer", "gpu_name")
    repeats: dict[tuple[str, ...], list[int]] = {}
    for index, key in enumerate(zip(*(rows[name] for name in names), strict=True)):
        is_timed = rows["status"][index] == Status.OK and rows["median_s"][index]
        if is_timed and uuids[index] and _NO_EVIDENCE.isdisjoint(rows["warnings"][index] or ()):
            repeats.setdefault(key, []).append(index)
    used: Counter[tuple[str, frozenset[str]]] = Counter()
    columns = [*(rows[name] for name in GpuTiming._fields[:-1]), sample_counts]
    for (task, point_id, *_), indices in repeats.items():
        if len(gpus := frozenset(uuids[index] for index in indices)) > 1:
            used[task, gpus] += 1
            if used[task, gpus] <= _MAX_POINTS_PER_SET_OF_GPUS:
                timings = [GpuTiming(*(column[index] for column in columns)) for index in indices]
                yield ReferencePoint(task, point_id, timings)
