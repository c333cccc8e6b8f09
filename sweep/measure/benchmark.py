"""The entry point of this package: `Benchmark(sides, baseline).run()` returns a row for each side."""

import math
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from sweep.errors import one_line
from sweep.measure.loop import CannotInterleaveError, MixedTimersError, PowerLimitError, SamplingLoop
from sweep.measure.side import Side
from sweep.measure.speedup import separate_speedup
from sweep.measure.stop import Sustained
from sweep.measure.timer_choice import FailedCaptureError
from sweep.model.columns import Row
from sweep.model.status import Status
from sweep.model.warnings import warn, warn_no_speedup

BASELINE_WARNINGS = ("lumpy", "drift", "throttled", "weak_check", "cache_changed")  # that affect a speed-up
# The seconds of warmup and of sampling for each side at the power limit.
SUSTAINED_PAIR_S, SUSTAINED_PLAY_OFF_S = (0.2, 1.5), (0.1, 1.08)

SideT = TypeVar("SideT", bound=Side)


class Benchmark(Generic[SideT]):
    """Measures sides interleaved where it can and separately where it cannot, and retries with fallback timers.

    `baseline` is one of the sides. `gpu_is_warm` says whether the GPU has just run work like a side's.
    `slow_above_s` lets a search drop a slow side early; with infinity, a play-off drops none either.
    `checked_runs` makes this a play-off, and is the number of further runs in which each side is checked.
    """

    def __init__(
        self,
        sides: Sequence[SideT],
        baseline: SideT | None = None,
        gpu_is_warm: Callable[[SideT], bool] = lambda side: False,
        slow_above_s: float | None = None,
        checked_runs: int = 0,
    ) -> None:
        self.sides = sides
        self._baseline = baseline
        self._gpu_is_warm = gpu_is_warm
        self._slow_above_s = slow_above_s
        self._checked_runs = checked_runs
        self._why_separate: str | None = None
        self._is_at_power_limit = False

    def run(self) -> list[Row]:
        """Return each side's row. WrongOutputError, and any exception from a case, reaches the caller."""
        while pending := [side for side in self.sides if side.row is None]:
            group = pending[:1] if self._why_separate or self._is_at_power_limit else pending
            try:
                self._measure(group)
            except FailedCaptureError:
                pass  # the side has recorded its fallback
            except MixedTimersError as mixed:
                for side in group:
                    if side.measurement.timer.name != mixed.fallback.timer:
                        side.measurement.fallback = mixed.fallback
            except PowerLimitError:
                self._is_at_power_limit = True
            except CannotInterleaveError as cause:
                self._why_separate = str(cause)
            for side in group:
                side.reset()
            self._clean_up()
        rows = [side.row for side in self.sides if side.row]
        if self._baseline and (baseline := self._baseline.row):
            for row in rows:
                if row["status"] == Status.OK and "baseline_s" not in row:
                    self._add_separate_speedup(row, baseline)
                if row is not baseline and "speedup" in row:
                    copy_baseline_warnings(row, baseline)
        return rows

    def _measure(self, group: list[SideT]) -> None:
        """Make one attempt to give every side of the group its row."""
        loop = SamplingLoop(
            group,
            lambda: self._gpu_is_warm(group[0]),
            lambda placement: self._move_data(group, placement),
            None if self._checked_runs else self._slow_above_s,
            is_play_off=bool(self._checked_runs),
            rule=self._sustained_rule(group[0]) if self._is_at_power_limit else None,
        )
        loop.run()
        rows = [loop.make_row(side, self._baseline, self._checked_runs) for side in group]
        for side, row in zip(group, rows, strict=True):
            side.finish(row)

    def _sustained_rule(self, side: SideT) -> Sustained:
        """Return the rule for timing a side alone at the power limit. A play-off drops a side that cannot win."""
        warmup_s, sampling_s = SUSTAINED_PLAY_OFF_S if self._checked_runs else SUSTAINED_PAIR_S
        sampling_s = max(sampling_s, getattr(side.measurement.rule, "min_time", 0.0))
        if not self._checked_runs or side is self._baseline or self._slow_above_s == math.inf:
            return Sustained(warmup_s, sampling_s)
        times = (one.row["median_s"] for one in self.sides if one.row and one.row["status"] == Status.OK)
        return Sustained(warmup_s, sampling_s, drop_above_s=min(times, default=math.inf))

    def _move_data(self, group: list[SideT], placement: int) -> None:
        """Make the next cases lie at other addresses. Only a subclass that owns the process's memory does so."""

    def _clean_up(self) -> None:
        """Free the memory of an attempt. Only a subclass that owns the process's memory does so."""

    def _add_separate_speedup(self, row: Row, baseline: Row) -> None:
        """Add the speed-up to a row that was not interleaved with the baseline, or say why it has none."""
        if row is baseline:
            row |= {"speedup": 1.0, "baseline_s": row["median_s"]}
        elif baseline["status"] != Status.OK:
            warn_no_speedup(row, baseline)
        elif self._is_at_power_limit and (speedup := separate_speedup(row, baseline, are_sustained=True)):
            row |= speedup
        else:
            warn(
                row,
                "unpaired",
                f"timed apart from its baseline: {self._why_separate or 'the GPU reached its power limit'}",
            )
            row |= separate_speedup(row, baseline)


def copy_baseline_warnings(row: Row, baseline: Row) -> None:
    """Report the baseline's warnings on the row, since the baseline's own row may not be stored."""
    codes = [code for code in baseline.get("warnings", ()) if code in BASELINE_WARNINGS]
    if "weak_check" in codes and "weak_check" in row["warnings"]:  # the sides of a task share its check
        codes.remove("weak_check")
    if codes:
        details = f" ({one_line(baseline['message'])})" if baseline["message"] else ""
        warn(row, "doubtful_baseline", f"the baseline has {', '.join(codes)}{details}")
