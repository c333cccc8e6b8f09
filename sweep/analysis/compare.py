"""Compares each point with an earlier run or with its baseline, and decides whether the gate fails."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import pyarrow as pa

from sweep.analysis import noise
from sweep.analysis.best import rank_as_tuned
from sweep.analysis.gpu_speeds import GpuDifference, GpuSpeeds
from sweep.analysis.matching import match
from sweep.analysis.pairs import paired_points
from sweep.analysis.points import REQUEST_COLUMNS, WORK_COLUMNS, PooledPoint, by_task, pool
from sweep.analysis.provenance import COMMIT, VERSIONS, Difference, differences
from sweep.analysis.rows import BASELINE, SPEEDUP, UNKNOWN_GPU, Rows
from sweep.model import units
from sweep.model.columns import COLUMNS_BY_KEY
from sweep.model.identity import ORIGIN_COLUMNS, RowKey
from sweep.model.status import ABSENT, Status
from sweep.results import schema


class Verdict(StrEnum):
    """The outcome of comparing one point, from worst to best. docs/reference/results.md explains each."""

    BROKEN = "broken"
    LOST = "lost"
    UNJUDGED = "unjudged"
    SLOWER = "slower"
    FASTER = "faster"
    FIXED = "fixed"
    UNSURE = "unsure"
    NEW = "new"
    UNTIMED = "untimed"
    SAME = "same"


VERDICTS = tuple(Verdict)
REGRESSIONS = (Verdict.BROKEN, Verdict.LOST, Verdict.UNJUDGED, Verdict.SLOWER)
BASELINE_STATUS = "sweep.baseline_status"
# Format 2 has no such column. Its release stored this text in the message instead.
_SKIPPED_IN_FORMAT_2 = "no speed-up: the baseline ended as skipped"
_WITHOUT_BASELINE: dict[str | None, Verdict] = {Status.SKIPPED: Verdict.UNTIMED, ABSENT: Verdict.NEW}

# The built-in columns that a comparison of two runs reads. A comparison with baselines also reads every
# numeric column, since any of them may be a search's objective.
_COMPARED = {
    *RowKey._fields,
    *REQUEST_COLUMNS,
    *ORIGIN_COLUMNS,
    *WORK_COLUMNS,
    *VERSIONS,
    COMMIT,
    BASELINE_STATUS,
    "sweep.git_dirty",
    "sweep.libraries",
    *("task", "status", "message", "verified", "warnings", "gpu_name", "gpu_uuid", "started_at"),
    *("median_s", "ci_low_s", "ci_high_s"),
}
UNUSED_BETWEEN_RUNS = COLUMNS_BY_KEY.keys() - _COMPARED
UNUSED_IN_PAIRS = {key for key in UNUSED_BETWEEN_RUNS if COLUMNS_BY_KEY[key].kind not in ("int", "float")}
_SAME_GPUS = GpuDifference()


@dataclass(frozen=True, slots=True)
class Match:
    """A point with the verdict from comparing it with the base run or with its baseline."""

    base: PooledPoint | None  # None where `new` is judged against its own baseline
    new: PooledPoint
    verdict: Verdict
    ratio: float | None = None  # the new time over the base's or the baseline's
    interval: tuple[float, float] | None = None
    gpus: GpuDifference = _SAME_GPUS  # the ratio has been corrected for it

    @property
    def base_s(self) -> float | None:
        """Return the time that the point is compared with: the base run's or the baseline's."""
        return self.base.time_s if self.base else self.new.pooled("sweep.baseline_s")

    @property
    def severity(self) -> tuple[int, float]:
        """Return a sort key that puts the worst verdict first, and within a verdict the largest slowdown."""
        return VERDICTS.index(self.verdict), -(self.ratio or 0)

    def changed_conditions(self) -> dict[str, tuple[Any, Any]]:
        """Return the base and new values of the GPU and the timer, where both are known and differ."""
        base = self.base or self.new
        sides = {name: (base.labels.get(name), self.new.labels.get(name)) for name in ("device", "timer")}
        return {
            name: values
            for name, values in sides.items()
            if values[0] != values[1] and None not in values and UNKNOWN_GPU not in values
        }

    def gpus_may_explain_change(self) -> bool:
        """Return whether the verdict is open, and the GPUs of the two runs differ by an unmeasured amount."""
        return self.verdict == Verdict.UNSURE and bool(self.gpus.allowance)

    def work_differs(self) -> bool:
        """Return whether the two runs state different work. Missing flops are no change, as format 1 has none."""
        if self.base is None or self.ratio is None:
            return False
        (*before, old_flops), (*after, flops) = self.base.work, self.new.work
        return before != after or (None not in (old_flops, flops) and old_flops != flops)


@dataclass(frozen=True)
class Comparison:
    """The verdicts of a whole comparison, with its unmatched points and warnings."""

    threshold: float
    matches: list[Match]
    unmeasured_rows: int  # rows that the new run planned and never measured
    is_paired: bool = False
    only_base: list[PooledPoint] = field(default_factory=list)
    only_new: list[PooledPoint] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)

    @property
    def new_failures(self) -> list[PooledPoint]:
        """Return the failed points that the base run lacks, except a search's failed settings, which are expected."""
        return [point for point in self.only_new if point.failed and not point.is_failed_setting]

    @property
    def has_regression(self) -> bool:
        """Return whether any point got worse or any new point failed."""
        return bool(self.new_failures) or any(m.verdict in REGRESSIONS for m in self.matches)

    @property
    def regressed(self) -> bool:
        """Return whether the gate fails, because of a regression or because the run is unfinished."""
        return self.has_regression or bool(self.unmeasured_rows)


def compare(base: pa.Table, new: pa.Table, threshold: float = noise.DEFAULT_THRESHOLD) -> Comparison:
    """Judge each point of a new run against the same point in a base run."""
    current, left_out = _current_points(pool(Rows(new), across_runs=True))
    base_rows = Rows(base)
    found = match(pool(base_rows, across_runs=True), current)
    new_references = current[0].rows.gpu_speeds.points if current else []
    speeds = GpuSpeeds([*base_rows.gpu_speeds.points, *new_references])
    comparisons = sum(before.ok and after.ok for before, after in found.matched_points)
    matches = [_judge_change(*pair, speeds, threshold, comparisons) for pair in found.matched_points]
    return Comparison(
        threshold,
        matches,
        schema.unmeasured_rows(new),
        only_base=found.only_base,
        only_new=found.only_new,
        warnings=[*left_out, *found.warnings, *_mismatch_warnings(matches)],
        differences=differences(found.matched_points),
    )


def compare_pairs(table: pa.Table, threshold: float = noise.DEFAULT_THRESHOLD) -> Comparison:
    """Judge each point of one run against its baseline. A run without a baseline gives no matches."""
    return judge_pairs(pool(Rows(table), across_runs=True), schema.unmeasured_rows(table), threshold)


def judge_pairs(
    pooled: list[PooledPoint], unmeasured_rows: int, threshold: float = noise.DEFAULT_THRESHOLD
) -> Comparison:
    """Judge points that are already pooled across runs against their baselines."""
    points, left_out = _current_points(pooled)
    judged = set(paired_points(points))
    if any(BASELINE in point.labels and not point.is_finalist for point in points):
        judged.update(_gating_failures(points))
    points = [point for point in points if point in judged]
    comparisons = sum(point.speedup_uncertainty() is not None for point in points)
    matches = [_judge_pair(point, threshold, comparisons) for point in points]
    return Comparison(threshold, matches, unmeasured_rows, is_paired=True, warnings=left_out)


def _gating_failures(points: Sequence[PooledPoint]) -> Iterator[PooledPoint]:
    """Yield a grid's failed points, and one failed point for each tuned problem that has no winner."""
    yield from (point for point in points if point.failed and not point.is_failed_setting)
    for members in by_task(point for point in points if point.is_searched).values():
        for ranking in rank_as_tuned(members):
            if not ranking.winner:
                yield from [point for point in ranking.points if point.failed][:1]


def _current_points(points: list[PooledPoint]) -> tuple[list[PooledPoint], list[str]]:
    """Return the points that are not outdated, and a warning if any were left out."""
    current = [point for point in points if "outdated" not in point.warnings]
    if len(current) == len(points):
        return current, []
    return current, [
        f"left out {units.count(len(points) - len(current), 'point')} measured before the task or its "
        "files changed; run the whole grid again with the same out to judge them"
    ]


def _judge_change(
    base: PooledPoint, new: PooledPoint, speeds: GpuSpeeds, threshold: float, comparisons: int
) -> Match:
    """Return the verdict on one point of the new run, compared with the same point of the base run."""
    if new.failed and not base.failed:
        return Match(base, new, Verdict.BROKEN)
    if base.ok and not new.ok:
        return Match(base, new, Verdict.LOST)
    if base.failed and new.ok:
        return Match(base, new, Verdict.FIXED)
    if base.time_s is None or new.time_s is None:
        return Match(base, new, Verdict.UNTIMED)
    offsets = speeds.offsets(new.task, [*base.gpu_uuids, *new.gpu_uuids])
    base_noise, new_noise = base.uncertainty(offsets), new.uncertainty(offsets)
    if base_noise is None or new_noise is None:
        return Match(base, new, Verdict.SAME if base.time_s == new.time_s else Verdict.UNSURE)
    gpus = offsets.difference(new.gpu_uuids, base.gpu_uuids) if base.gpu == new.gpu else _SAME_GPUS
    ratio = new.time_s / base.time_s / gpus.ratio
    interval = gpus.interval(ratio, (base_noise, new_noise), comparisons)
    return Match(base, new, _verdict(ratio, interval, threshold), ratio, interval, gpus)


def _judge_pair(point: PooledPoint, threshold: float, comparisons: int) -> Match:
    """Return the verdict on one point, compared with the baseline that it was timed with."""
    if not point.ok:
        return Match(None, point, Verdict.BROKEN if point.failed else Verdict.UNTIMED)
    if not (speedup := point.pooled(SPEEDUP)):
        if 0 in (point.time_s, point.pooled("sweep.baseline_s")):
            return Match(None, point, Verdict.UNSURE)
        return Match(None, point, _WITHOUT_BASELINE.get(_baseline_status(point), Verdict.UNJUDGED))
    if (uncertainty := point.speedup_uncertainty()) is None:
        return Match(None, point, Verdict.UNSURE, 1 / speedup)
    interval = noise.ratio_interval(1 / speedup, [uncertainty], comparisons)
    return Match(None, point, _verdict(1 / speedup, interval, threshold), 1 / speedup, interval)


def _baseline_status(point: PooledPoint) -> str | None:
    """Return how the baseline of a point without a speed-up ended, if it ended alike in every repeat."""
    stored = ((point.rows[BASELINE_STATUS][i], point.rows["message"][i] or "") for i in point.indices)
    first, *others = {
        status or (Status.SKIPPED if _SKIPPED_IN_FORMAT_2 in message else None) for status, message in stored
    }
    return None if others else first


def _verdict(ratio: float, interval: tuple[float, float], threshold: float) -> Verdict:
    """Classify a time ratio as slower, faster, same or unsure, from its interval and the threshold."""
    (low, high), limit = interval, 1 + threshold
    if low > 1 and ratio > limit:
        return Verdict.SLOWER
    if high < 1 and ratio < 1 / limit:
        return Verdict.FASTER
    return Verdict.SAME if 1 / limit <= low and high <= limit else Verdict.UNSURE


def _mismatch_warnings(matches: Sequence[Match]) -> Iterator[str]:
    """Yield a warning for each way in which the runs differ in GPU, timer, verification or stated work."""
    wording = {"device": ("GPUs", "on the same model"), "timer": ("timers", "with the same timer")}
    counts = Counter(change for one in matches for change in one.changed_conditions().items())
    for (name, (before, after)), amount in counts.items():
        what, remedy = wording[name]
        yield (
            f"the {what} differ for {units.count(amount, 'point')} ({units.format_value(before)} in BASE, "
            f"{units.format_value(after)} in NEW); measure both {remedy} to judge the code alone"
        )
    if amount := sum(one.gpus_may_explain_change() for one in matches):
        yield (
            f"the change in {units.count(amount, 'point')} is within the noise and what different GPUs could "
            f"explain, since GPUs of one model differ by up to {noise.GPU_SPREAD:.0%}; "
            "measure both runs on the same GPUs, or in one run with a baseline"
        )
    if amount := sum(bool(m.base and m.base.verified and m.new.ok and not m.new.verified) for m in matches):
        yield (
            f"NEW has no check for {units.count(amount, 'point')} that BASE verified, "
            "so a wrong result would pass; restore the task's check, or the key verify"
        )
    if amount := sum(one.work_differs() for one in matches):
        yield (
            f"the bytes, items or flops differ for {units.count(amount, 'point')}; "
            "the verdicts are on time, not on rate"
        )
