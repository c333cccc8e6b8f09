"""Timing several points in alternation, over several placements of their data, for their ratios."""

import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from sweep.clock import clock
from sweep.device.backend import Backend
from sweep.measure.measurement import Measurement
from sweep.measure.sampling import Sampler
from sweep.measure.timer_choice import Fallback
from sweep.model.columns import Row

# A round is two placements, in which the points are set up in opposite orders and so trade places.
ROUNDS, ROUNDS_AT_THE_LIMIT, MIN_ROUNDS = 8, 3, 2
TIME_FOR_A_SIDE_S = 3.0
SAMPLING_A_SIDE_S = 0.005  # in each placement after the first
# For each placement, under the power limit: set-up lets the clock rise, and it takes a while to come back.
RUN_IN_S, SAMPLING_AT_THE_LIMIT_S = 0.06, 0.3
# Where a kernel's code lies moves its time a little, and no placement of the data shows that.
UNSEEN_SHARE, UNSEEN_S = 1e-4, 5e-9
SHARED_STATE_ABOVE, SHARED_STATE_IN_NOISE_ABOVE = 0.01, 0.05
_T_975 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365}  # by degrees of freedom


class Side(Protocol):
    """One of the points."""

    measurement: Measurement

    def activate(self) -> AbstractContextManager[object]:
        """Surround anything that runs its code."""

    def set_up(self) -> None:
        """Make a new case, and have the measurement begin it."""


class MixedTimersError(Exception):
    """The sides need different timers, whose times cannot be compared. All can use the fallback."""

    def __init__(self, fallback: Fallback) -> None:
        self.fallback = fallback


class CannotInterleaveError(Exception):
    """The sides must be timed apart. The message says why."""


class Interleaving:
    def __init__(
        self,
        sides: Sequence[Side],
        backend: Backend,
        move_data: Callable[[int], None],
        gpu_is_warm: Callable[[], bool],
    ) -> None:
        """`move_data`, given a placement's number, sees to it that new cases will lie elsewhere."""
        self._sides = sides
        self._backend = backend
        self._gpu_is_warm = gpu_is_warm
        self._move_data = move_data
        self._samplers: dict[Side, Sampler] = {}
        self._placements: list[dict[Side, list[float]]] = []
        self._is_limited = False

    def run(self) -> None:
        """Take the samples. The last cases are left in place."""
        self._time_a_placement(self._sides)
        began = clock.perf_counter()  # the first has compiled and warmed up
        while len(self._placements) % 2 or not self._has_enough(clock.perf_counter() - began):
            for side in self._sides:
                with side.activate():
                    side.measurement.check_after_timing()
                side.measurement.end()
            self._move_data(len(self._placements))
            self._time_a_placement(self._sides[:: -1 if len(self._placements) % 2 else 1])
        if self._follow_the_last_set_up():
            raise CannotInterleaveError(
                "the points share state, as both took the time of the one that was set up last"
            )

    def make_row(self, side: Side, baseline: Side | None, checked_runs: int) -> Row:
        """Make a side's row, with its speed-up over the reference."""
        with side.activate():
            row = side.measurement.make_row(self._samplers[side].log, "paired", checked_runs)
        side.measurement.warn_if_unstable(row, self._placements[0][side])  # the others differ by design
        if baseline is None:
            return row
        row["baseline_s"] = statistics.median(self._samplers[baseline].log.samples)
        if side is baseline:
            return row | {"speedup": 1.0}
        if not self._has_only_positive_times(side, baseline):
            return row
        ratios = [_log_ratio(times[baseline], times[side]) for times in self._placements]
        rounds = [statistics.fmean(ratios[first : first + 2]) for first in range(0, len(ratios), 2)]
        half_width = _T_975[len(rounds) - 1] * statistics.stdev(rounds) / math.sqrt(len(rounds))
        half_width = math.hypot(half_width, 2 * UNSEEN_SHARE, min(2 * UNSEEN_S / row["median_s"], 0.02))
        return row | speedup_columns(statistics.fmean(rounds), half_width)

    def _has_enough(self, elapsed_s: float) -> bool:
        rounds = len(self._placements) // 2
        is_late = elapsed_s > TIME_FOR_A_SIDE_S * len(self._sides)
        return rounds >= (MIN_ROUNDS if is_late else ROUNDS_AT_THE_LIMIT if self._is_limited else ROUNDS)

    def _time_a_placement(self, order: Sequence[Side]) -> None:
        for side in order:
            side.set_up()
        self._require_one_timer()
        self._warm_up(order)
        self._is_limited |= any(side.measurement.is_power_limited for side in order)
        began = clock.perf_counter()
        while self._is_limited and clock.perf_counter() - began < RUN_IN_S:
            for side in order:
                with side.activate():
                    self._samplers[side].run_unrecorded()
        self._placements.append(self._sample(order))

    def _warm_up(self, order: Sequence[Side]) -> None:
        is_first = not self._placements
        is_warm = not is_first or self._gpu_is_warm()
        if is_first:
            self._backend.cool_down(fully=True)
        self._backend.reset_gpu_state()
        for side in order:
            with side.activate():
                if is_first:
                    self._samplers[side] = side.measurement.sampler(side.measurement.rule)
                may_hit_power_limit = is_first and side.measurement.may_hit_power_limit()
                self._samplers[side].warm_up(is_warm and not may_hit_power_limit)
            is_warm = True

    def _sample(self, order: Sequence[Side]) -> dict[Side, list[float]]:
        """Go through the sides forwards and backwards, so that a steady drift costs each the same.

        The first placement lasts as long as the stop rule wants, so that it shows what a lone point would.
        """
        times: dict[Side, list[float]] = {side: [] for side in order}
        least_s = SAMPLING_AT_THE_LIMIT_S if self._is_limited else SAMPLING_A_SIDE_S * len(order)
        unfinished = set() if self._placements or self._is_limited else set(order)
        began = clock.perf_counter()
        while True:
            for side in (*order, *reversed(order)):
                with side.activate():
                    times[side].append(self._samplers[side].sample(keep_batch_size=side not in unfinished))
                if side in unfinished and self._samplers[side].stop_reason:
                    unfinished.remove(side)
            if not unfinished and clock.perf_counter() - began >= least_s:
                return times

    def _require_one_timer(self) -> None:
        timed = [side.measurement for side in self._sides if side.measurement.timer.name != "self"]
        if len({measurement.timer.name for measurement in timed}) > 1:
            fallbacks = filter(None, (measurement.fallback for measurement in timed))
            weakest = max(fallbacks, key=lambda fallback: fallback.timer == "wall")
            reason = f"in one of the points timed together, {weakest.reason}"
            raise MixedTimersError(Fallback(weakest.timer, reason))

    def _has_only_positive_times(self, *sides: Side) -> bool:
        return all(min(self._samplers[side].log.samples) > 0 for side in sides)

    def _follow_the_last_set_up(self) -> bool:
        """Whether the sides agree with each other, yet all move alike in every round with the order of set-up."""
        if not self._has_only_positive_times(*self._sides):
            return False
        logs = [
            [math.log(statistics.median(times[side])) for side in self._sides] for times in self._placements
        ]
        levels = [statistics.fmean(of_sides) for of_sides in logs]
        shifts = [odd - even for even, odd in zip(levels[::2], levels[1::2], strict=True)]
        least_shift = max(min(shifts), -max(shifts))
        is_quiet = len(shifts) == ROUNDS and all(
            side.measurement.timer.uses_device_clock for side in self._sides
        )
        gap = statistics.median(max(of_sides) - min(of_sides) for of_sides in logs)
        return least_shift > max(SHARED_STATE_ABOVE if is_quiet else SHARED_STATE_IN_NOISE_ABOVE, 4 * gap)


def speedup_columns(log_ratio: float, half_width: float) -> Row:
    """Give a ratio with its 95% interval, from its logarithm and half the width of that one's interval."""
    low, speedup, high = (math.exp(log_ratio + side * min(half_width, 100)) for side in (-1, 0, 1))
    return {"speedup": speedup, "speedup_low": low, "speedup_high": high}


def _log_ratio(baseline: Sequence[float], own: Sequence[float]) -> float:
    """Take the median over neighbouring samples, which saw the same clock."""
    return statistics.median(math.log(theirs / ours) for theirs, ours in zip(baseline, own, strict=True))
