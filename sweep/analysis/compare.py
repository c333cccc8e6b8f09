"""Verdicts on each point, against an earlier run or against its baseline, and whether the gate fails."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from sweep.analysis import noise
from sweep.analysis.best import rank_as_tuned
from sweep.analysis.matching import match
from sweep.analysis.pairs import paired
from sweep.analysis.points import REQUEST_COLUMNS, WORK_COLUMNS, PooledPoint, by_task, pool
from sweep.analysis.provenance import COMMIT, VERSIONS, Difference, differences
from sweep.analysis.rows import BASELINE, SPEEDUP, UNKNOWN_GPU, Rows
from sweep.model import units
from sweep.model.columns import COLUMNS_BY_KEY
from sweep.model.identity import ORIGIN_COLUMNS, RowKey
from sweep.results import schema

# Worst first. docs/reference/results.md says what each means.
REGRESSIONS = ("broken", "lost", "unjudged", "slower")
VERDICTS = (*REGRESSIONS, "faster", "fixed", "unsure", "untimed", "same")

# What a comparison of two runs reads of our columns. Against baselines, any number may be a search's objective.
_COMPARED = {
    *RowKey._fields,
    *REQUEST_COLUMNS,
    *ORIGIN_COLUMNS,
    *WORK_COLUMNS,
    *VERSIONS,
    COMMIT,
    "sweep.git_dirty",
    "sweep.libraries",
    *("task", "status", "message", "verified", "warnings", "gpu_name", "started_at"),
    *("median_s", "ci_low_s", "ci_high_s"),
}
UNUSED_BETWEEN_RUNS = COLUMNS_BY_KEY.keys() - _COMPARED
UNUSED_IN_PAIRS = {key for key in UNUSED_BETWEEN_RUNS if COLUMNS_BY_KEY[key].kind not in ("int", "float")}

_SKIPPED_BASELINE = "the baseline ended as skipped"


@dataclass(frozen=True, slots=True)
class Match:
    base: PooledPoint | None  # None where `new` is judged against its own baseline
    new: PooledPoint
    verdict: str
    ratio: float | None = None  # the new time over the base's or the baseline's
    interval: tuple[float, float] | None = None

    @property
    def base_s(self) -> float | None:
        return self.base.time_s if self.base else self.new.pooled("sweep.baseline_s")

    def changed_conditions(self) -> dict[str, tuple[Any, Any]]:
        """The GPU and the timer, where they are known and are not the same on both sides."""
        base = self.base or self.new
        sides = {name: (base.labels.get(name), self.new.labels.get(name)) for name in ("device", "timer")}
        return {
            name: values
            for name, values in sides.items()
            if values[0] != values[1] and None not in values and UNKNOWN_GPU not in values
        }

    def work_differs(self) -> bool:
        """Whether the sides state different work. Format 1 holds no flops, so a missing count is no change."""
        if self.base is None or self.ratio is None:
            return False
        (*before, old_flops), (*after, flops) = self.base.work, self.new.work
        return before != after or (None not in (old_flops, flops) and old_flops != flops)


@dataclass(frozen=True)
class Comparison:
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
        """Failed points that the base lacks. A search is expected to meet some."""
        return [point for point in self.only_new if point.failed and not point.is_failed_setting]

    @property
    def regressed(self) -> bool:
        """Whether the gate fails."""
        return bool(self.unmeasured_rows or self.new_failures) or any(
            m.verdict in REGRESSIONS for m in self.matches
        )


def compare(base: pa.Table, new: pa.Table, threshold: float = noise.DEFAULT_THRESHOLD) -> Comparison:
    """Judge each point of a new run against the same point in a base run."""
    current, left_out = _current_points(new)
    found = match(pool(Rows(base), across_runs=True), current)
    comparisons = sum(before.ok and after.ok for before, after in found.matched_points)
    matches = [_judge_change(before, after, threshold, comparisons) for before, after in found.matched_points]
    return Comparison(
        threshold,
        matches,
        schema.unmeasured_rows(new),
        only_base=found.only_base,
        only_new=found.only_new,
        warnings=[*left_out, *found.warnings, *_mismatches(matches)],
        differences=differences(found.matched_points),
    )


def compare_pairs(table: pa.Table, threshold: float = noise.DEFAULT_THRESHOLD) -> Comparison:
    """Judge each point of one run against its baseline. A run without a baseline gives no matches."""
    points, left_out = _current_points(table)
    judged = set(paired(points))
    if any(BASELINE in point.labels and not point.is_finalist for point in points):
        judged.update(_failures(points))
    points = [point for point in points if point in judged]
    comparisons = sum(point.speedup_uncertainty() is not None for point in points)
    matches = [_judge_pair(point, threshold, comparisons) for point in points]
    return Comparison(threshold, matches, schema.unmeasured_rows(table), is_paired=True, warnings=left_out)


def _failures(points: Sequence[PooledPoint]) -> Iterator[PooledPoint]:
    """A grid's failed points, and one for each problem of a search that failures left without a winner."""
    yield from (point for point in points if point.failed and not point.is_failed_setting)
    for members in by_task(point for point in points if point.is_searched).values():
        for ranking in rank_as_tuned(members):
            if not ranking.winner:
                yield from [point for point in ranking.points if point.failed][:1]


def _current_points(table: pa.Table) -> tuple[list[PooledPoint], list[str]]:
    """The points that say something of the code as it was last run, and a warning if there are others."""
    points = pool(Rows(table), across_runs=True)
    current = [point for point in points if "outdated" not in point.warnings]
    if len(current) == len(points):
        return current, []
    return current, [
        f"left out {units.count(len(points) - len(current), 'point')} measured before the task or its "
        "files changed; run the whole grid again with the same out to judge them"
    ]


def _judge_change(base: PooledPoint, new: PooledPoint, threshold: float, comparisons: int) -> Match:
    if new.failed and not base.failed:
        return Match(base, new, "broken")
    if base.ok and not new.ok:
        return Match(base, new, "lost")
    if base.failed and new.ok:
        return Match(base, new, "fixed")
    if base.time_s is None or new.time_s is None:
        return Match(base, new, "untimed")
    base_noise, new_noise = base.uncertainty(), new.uncertainty()
    if base_noise is None or new_noise is None:
        return Match(base, new, "same" if base.time_s == new.time_s else "unsure")
    ratio = new.time_s / base.time_s
    interval = noise.ratio_interval(ratio, (base_noise, new_noise), comparisons)
    return Match(base, new, _verdict(ratio, interval, threshold), ratio, interval)


def _judge_pair(point: PooledPoint, threshold: float, comparisons: int) -> Match:
    if not point.ok:
        return Match(None, point, "broken" if point.failed else "untimed")
    if not (speedup := point.pooled(SPEEDUP)):
        if 0 in (point.time_s, point.pooled("sweep.baseline_s")):
            return Match(None, point, "unsure")
        messages = point.values("message")
        is_excused = messages and all(_SKIPPED_BASELINE in message for message in messages)
        return Match(None, point, "untimed" if is_excused else "unjudged")
    if (doubt := point.speedup_uncertainty()) is None:
        return Match(None, point, "unsure", 1 / speedup)
    interval = noise.ratio_interval(1 / speedup, [doubt], comparisons)
    return Match(None, point, _verdict(1 / speedup, interval, threshold), 1 / speedup, interval)


def _verdict(ratio: float, interval: tuple[float, float], threshold: float) -> str:
    (low, high), limit = interval, 1 + threshold
    if low > 1 and ratio > limit:
        return "slower"
    if high < 1 and ratio < 1 / limit:
        return "faster"
    return "same" if 1 / limit <= low and high <= limit else "unsure"


def _mismatches(matches: Sequence[Match]) -> Iterator[str]:
    wording = {"device": ("GPUs", "on the same model"), "timer": ("timers", "with the same timer")}
    counts = Counter(change for one in matches for change in one.changed_conditions().items())
    for (name, (before, after)), amount in counts.items():
        what, remedy = wording[name]
        yield (
            f"the {what} differ for {units.count(amount, 'point')} ({units.format_value(before)} in BASE, "
            f"{units.format_value(after)} in NEW); measure both {remedy} to judge the code alone"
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
