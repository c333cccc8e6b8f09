"""Timing several points in alternation, over several placements of their data, for their ratios."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from sweep.device.backend import Backend
from sweep.measure.measurement import Measurement
from sweep.measure.sampling import Sampler
from sweep.measure.timer_choice import Fallback
from sweep.model.columns import Row

# A round is two placements, in which the points are set up in opposite orders and so trade places.
ROUNDS, ROUNDS_AT_THE_LIMIT, FEWEST_ROUNDS = 8, 3, 2
TIME_FOR_ROUNDS_S = 3.0
LONG_SAMPLE_S = 0.05  # one of these for each side in each order is enough
# For each placement, under the power limit: set-up lets the clock rise, and it takes this long to come back.
RUN_IN_S, SAMPLING_AT_THE_LIMIT_S = 0.06, 0.3
# Where a kernel's code lies moves its time a little, and no placement of the data shows that.
UNSEEN_SHARE, UNSEEN_S = 1e-4, 5e-9
_T_975 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365}  # by degrees of freedom


class Side(Protocol):
    """One of the points."""

    measurement: Measurement

    def turn(self) -> AbstractContextManager[object]:
        """Surround anything that runs its code."""

    def set_up(self) -> None:
        """Make a new case, and have the measurement begin it."""


class MixedTimersError(Exception):
    """The sides need different timers, whose times cannot be compared. All can use the fallback."""

    def __init__(self, fallback: Fallback) -> None:
        self.fallback = fallback


class Alternation:
    def __init__(
        self,
        sides: Sequence[Side],
        backend: Backend,
        move_data: Callable[[int], None],
        card_is_warm: Callable[[], bool],
    ) -> None:
        """`move_data`, given a placement's number, sees to it that new cases will lie elsewhere."""
        self._sides = sides
        self._backend = backend
        self._card_is_warm = card_is_warm
        self._move_data = move_data
        self._samplers: dict[Side, Sampler] = {}
        self._placements: list[dict[Side, list[float]]] = []
        self._is_limited = False

    def run(self) -> None:
        """Take the samples. The last cases are left in place."""
        self._time_a_placement(self._sides)
        began = time.perf_counter()  # the first has compiled and warmed up
        while len(self._placements) % 2 or not self._has_enough(time.perf_counter() - began):
            for side in self._sides:
                with side.turn():
                    side.measurement.confirm()
                side.measurement.end()
            self._move_data(len(self._placements))
            self._time_a_placement(self._sides[:: -1 if len(self._placements) % 2 else 1])

    def describe(self, side: Side, reference: Side | None, checked_runs: int) -> Row:
        """Make a side's row, with its speed-up over the reference."""
        with side.turn():
            row = side.measurement.describe(
                self._samplers[side].log, side.measurement.rule, "paired", checked_runs
            )
        # The placements differ by design, and the speed-up's interval says how well the pair is known.
        row["warnings"] = [code for code in row["warnings"] if code not in ("noisy", "drift")]
        if reference is None:
            return row
        row["baseline_s"] = statistics.median(self._samplers[reference].log.samples)
        if side is reference:
            return row | {"speedup": 1.0}
        ratios = [_log_ratio(times[reference], times[side]) for times in self._placements]
        if not all(map(math.isfinite, ratios)) or not row["median_s"]:  # a time of 0
            return row
        rounds = [statistics.fmean(ratios[first : first + 2]) for first in range(0, len(ratios), 2)]
        reach = _T_975[len(rounds) - 1] * statistics.stdev(rounds) / math.sqrt(len(rounds))
        reach = math.hypot(reach, 2 * UNSEEN_SHARE, min(2 * UNSEEN_S / row["median_s"], 0.02))
        return row | speedup_columns(statistics.fmean(rounds), reach)

    def _has_enough(self, elapsed_s: float) -> bool:
        rounds = len(self._placements) // 2
        is_late = elapsed_s > TIME_FOR_ROUNDS_S * len(self._sides)
        return rounds >= (FEWEST_ROUNDS if is_late else ROUNDS_AT_THE_LIMIT if self._is_limited else ROUNDS)

    def _time_a_placement(self, order: Sequence[Side]) -> None:
        for side in order:
            side.set_up()
        self._require_one_timer()
        if self._samplers:
            self._backend.wait_after_frees()
            for side in order:
                with side.turn():
                    self._samplers[side].read_unrecorded()
        else:
            self._warm_up()
        self._is_limited |= any(side.measurement.is_power_limited for side in order)
        began = time.perf_counter()
        while self._is_limited and time.perf_counter() - began < RUN_IN_S:
            for side in order:
                with side.turn():
                    self._samplers[side].read_unrecorded()
        self._placements.append(self._sample(order))

    def _warm_up(self) -> None:
        is_warm = self._card_is_warm()
        self._backend.rest(fully=True)
        self._backend.wait_after_frees()
        for side in self._sides:
            measurement = side.measurement
            with side.turn():
                first = measurement.sampler(measurement.rule)
                first.warm_up(is_warm and not measurement.may_reach_the_power_limit())
                self._samplers[side] = first.continued(measurement.rule.for_a_share(2 * ROUNDS))
            is_warm = True

    def _sample(self, order: Sequence[Side]) -> dict[Side, list[float]]:
        """Go through the sides forwards and backwards, so that a steady drift costs each the same."""
        times: dict[Side, list[float]] = {side: [] for side in order}
        share = order[0].measurement.rule.for_a_share(2 * ROUNDS)
        fewest = share.min_samples
        least_s = max(share.min_time * len(order), SAMPLING_AT_THE_LIMIT_S * self._is_limited)
        began = time.perf_counter()
        while True:
            for side in (*order, *reversed(order)):
                with side.turn():
                    times[side].append(self._samplers[side].sample())
            count, elapsed_s = len(times[order[0]]), time.perf_counter() - began
            if elapsed_s >= least_s and (count >= fewest or elapsed_s > LONG_SAMPLE_S * fewest * len(order)):
                return times

    def _require_one_timer(self) -> None:
        timed = [side.measurement for side in self._sides if side.measurement.timer.name != "self"]
        if len({measurement.timer.name for measurement in timed}) > 1:
            weakest = max(
                filter(None, (one.fallback for one in timed)), key=lambda fallback: fallback.timer == "wall"
            )
            raise MixedTimersError(
                Fallback(weakest.timer, f"in one of the points timed together, {weakest.reason}")
            )


def speedup_columns(log_ratio: float, reach: float) -> Row:
    """`reach` is half the width of the 95% interval of the ratio's logarithm."""
    low, speedup, high = (math.exp(log_ratio + side * min(reach, 100)) for side in (-1, 0, 1))
    return {"speedup": speedup, "speedup_low": low, "speedup_high": high}


def _log_ratio(reference: Sequence[float], own: Sequence[float]) -> float:
    """The median over neighbouring samples, which saw the same clock."""
    if min(*reference, *own) <= 0:
        return math.nan
    return statistics.median(math.log(theirs / ours) for theirs, ours in zip(reference, own, strict=True))
