"""The loop that cools the GPU down, warms the sides up and samples them.

A placement is one set-up of every side. One side alone has one placement, which its stop rule ends. Several sides
are interleaved over many placements, since the addresses of the data change a time a little. They cannot be
interleaved at the power limit, where they would all run at one clock, whatever power each of them draws.
"""

import math
import statistics
from collections.abc import Callable, Sequence

from sweep.clock import clock
from sweep.measure.observers.clocks import LIMITED_BELOW
from sweep.measure.sampling import Sampler
from sweep.measure.side import Side
from sweep.measure.speedup import follows_set_up_order, has_clear_leader, interleaved_speedup
from sweep.measure.stop import StopRule
from sweep.measure.timer_choice import Fallback
from sweep.measure.timers import SelfTimer
from sweep.model.columns import Row
from sweep.model.warnings import add_note, warn

# A round is two placements, in which the sides are set up in opposite orders and so swap addresses.
ROUNDS, MIN_ROUNDS = 8, 2
MIN_PLAY_OFF_ROUNDS = 3
MIN_SAMPLING_PER_SIDE_S = 0.005  # in each placement
# How long a kernel runs, at most, before the power limit lowers the clock and before NVML reports that.
CLOCK_FALLS_WITHIN_S, LIMIT_REPORTED_WITHIN_S = 0.08, 0.3


class MixedTimersError(Exception):
    """The sides need different timers, whose times cannot be compared. All sides can use `fallback`."""

    def __init__(self, fallback: Fallback) -> None:
        self.fallback = fallback


class CannotInterleaveError(Exception):
    """The sides must be timed separately. The message says why."""


class PowerLimitError(Exception):
    """Interleaved sides reached the power limit, so each must be timed alone for its sustained time."""


class SamplingLoop:
    """One attempt to time one side, or several interleaved sides.

    `move_data` gets a placement's number, and makes the next cases lie at other addresses. `slow_above_s` is given
    when a search ranks a lone side, which is dropped early if it is slower than that. A play-off ends as soon as
    its leader is clear. `rule` replaces a lone side's own rule when another side has just run at the power limit.
    """

    def __init__(
        self,
        sides: Sequence[Side],
        gpu_is_warm: Callable[[], bool],
        move_data: Callable[[int], None],
        slow_above_s: float | None = None,
        is_play_off: bool = False,
        rule: StopRule | None = None,
    ) -> None:
        self._sides = sides
        self._gpu_is_warm = gpu_is_warm
        self._move_data = move_data
        self._is_play_off = is_play_off
        self._rule = rule
        self._is_alone = len(sides) == 1
        self._is_ranking = self._is_alone and slow_above_s is not None
        self._drop_above_s = (self._is_ranking and slow_above_s) or math.inf
        self._is_burst = False
        own_rule = rule or sides[0].measurement.rule
        self._detects_power_limit = not self._is_alone or (
            not self._is_ranking and own_rule.sustained() is not own_rule
        )
        self._start_clocks_hz: dict[Side, float] = {}  # of the sides that may reach the limit
        self._waited_s = 0.0  # the time spent waiting for the power limit
        self._samplers: dict[Side, Sampler] = {}
        self._placements: list[dict[Side, list[float]]] = []

    def run(self) -> None:
        """Take all samples, and leave the last cases set up."""
        self._time_placement(self._sides)
        if self._is_alone:
            self._sample_again_at_power_limit(self._sides[0])
            return
        # The first placement also compiles and warms up, so only its wait for the power limit counts.
        began = clock.perf_counter() - self._waited_s
        while self._needs_placement(clock.perf_counter() - began):
            for side in self._sides:
                with side.activate():
                    side.measurement.check_after_timing()
                side.measurement.end()
            self._move_data(len(self._placements))
            self._time_placement(self._sides[:: -1 if len(self._placements) % 2 else 1])
        if self._sides_share_state():
            raise CannotInterleaveError(
                "the points share state, as both took the time of the one that was set up last"
            )

    def make_row(self, side: Side, baseline: Side | None, checked_runs: int) -> Row:
        """Check a side's last case and return its row, with its speed-up if `baseline` is one of the sides."""
        sampler = self._samplers[side]
        stop_reason = self._stop_reason(side) if self._is_alone else "paired"
        with side.activate():
            log = sampler.rule.aggregate(sampler.log)
            row = side.measurement.make_row(log, stop_reason, checked_runs)
        row |= sampler.rule.interval_columns(log)
        # Samples of different placements are meant to differ, so only the first placement is judged.
        side.measurement.warn_if_unstable(row, log.samples if self._is_alone else self._placements[0][side])
        if stop_reason == "dropped":
            warn(row, "dropped")
        elif self._is_alone and sampler.rule.is_noisy(log.samples):
            warn(row, "noisy")
        if self._is_burst:
            row["warnings"] = [code for code in row["warnings"] if code != "power_limited"]
            add_note(row, "timed in a short burst, to rank it; under the power limit it may be slower")
        if baseline and baseline in self._sides and not self._is_alone:
            row["baseline_s"] = statistics.median(self._samplers[baseline].log.samples)
            if side is baseline:
                row["speedup"] = 1.0
            elif self._has_only_positive_times(side, baseline):
                pairs = [(times[baseline], times[side]) for times in self._placements]
                row |= interleaved_speedup(pairs, row["median_s"])
        return row

    def _needs_placement(self, elapsed_s: float) -> bool:
        """Return whether interleaved sides have an unfinished round, or too few rounds."""
        rounds, is_mid_round = divmod(len(self._placements), 2)
        is_late = elapsed_s > sum(side.measurement.rule.rounds_s for side in self._sides)
        wanted = MIN_ROUNDS if is_late else ROUNDS
        return bool(is_mid_round) or (rounds < wanted and not self._is_decided())

    def _is_decided(self) -> bool:
        """Return whether a play-off needs no further round to find its fastest side."""
        if not self._is_play_off or len(self._placements) < 2 * MIN_PLAY_OFF_ROUNDS:
            return False
        placements = [[times[side] for side in self._sides] for times in self._placements]
        return (
            self._has_only_positive_times(*self._sides)
            and not follows_set_up_order(placements, is_low_noise=True)  # confirming that takes all rounds
            and has_clear_leader(placements)
        )

    def _time_placement(self, order: Sequence[Side]) -> None:
        """Set the sides up in the given order, warm them up and sample them."""
        for side in order:
            side.set_up()
        self._require_one_timer()
        self._warm_up(order)
        self._placements.append(self._sample(order))

    def _warm_up(self, order: Sequence[Side]) -> None:
        """Remove the effects of earlier work from the GPU, then run each side's warmup."""
        is_first, backend = not self._placements, order[0].backend
        is_warm = not is_first or self._gpu_is_warm()
        high_power = [side for side in order if is_first and self._may_hit_power_limit(side)]
        self._is_burst = self._is_ranking and bool(high_power)
        with order[-1].activate():
            # A brief pause is enough before a lone high-power side, since its warmup is long.
            if is_first and not (self._rule and high_power):
                backend.cool_down(fully=not (self._is_alone and high_power))
            backend.reset_gpu_state()
            if self._detects_power_limit:
                self._start_clocks_hz = {side: side.measurement.clock_hz() for side in high_power}
        for side in order:
            if is_first:
                rule = self._rule or side.measurement.rule
                self._samplers[side] = side.measurement.sampler(rule.burst() if self._is_burst else rule)
            with side.activate():
                stable = self._samplers[side].warm_up(is_warm and side not in high_power, self._drop_above_s)
            if self._is_alone and is_warm:  # interleaved samples must come in pairs
                self._samplers[side].keep(stable)
            if not self._is_alone:
                self._wait_for_power_limit(side)
                self._require_no_power_limit()
            is_warm = True

    def _wait_for_power_limit(self, side: Side) -> None:
        """Keep a high-power side running by itself until it is known whether it reaches the power limit."""
        if side not in self._start_clocks_hz:
            return
        sampler, measurement = self._samplers[side], side.measurement
        began, lowered_hz = clock.perf_counter(), LIMITED_BELOW * self._start_clocks_hz[side]
        with side.activate():
            while not measurement.is_power_limited:
                ran_s = sampler.log.total_s + clock.perf_counter() - began
                if ran_s >= LIMIT_REPORTED_WITHIN_S or (
                    ran_s >= CLOCK_FALLS_WITHIN_S and measurement.clock_hz() >= lowered_hz
                ):
                    break
                sampler.run_unrecorded()
        self._waited_s += clock.perf_counter() - began

    def _is_at_power_limit(self) -> bool:
        """Return whether the samples so far must be discarded, because a side has reached the power limit."""
        return self._detects_power_limit and any(side.measurement.is_power_limited for side in self._sides)

    def _require_no_power_limit(self) -> None:
        if not self._is_alone and self._is_at_power_limit():
            raise PowerLimitError

    def _sample_again_at_power_limit(self, side: Side) -> None:
        """Start a lone side again under the sustained rule, if it reaches the power limit."""
        self._wait_for_power_limit(side)
        if self._is_at_power_limit():
            self._detects_power_limit = False
            self._placements.clear()
            self._samplers[side] = side.measurement.sampler(side.measurement.rule.sustained())
            with side.activate():
                self._samplers[side].warm_up()
            self._sample([side])

    def _sample(self, order: Sequence[Side]) -> dict[Side, list[float]]:
        """Sample one placement, and return each side's new samples.

        The first placement lasts until the stop rules end it, so that a pair shows what a lone point would.
        """
        times: dict[Side, list[float]] = {side: [] for side in order}
        unfinished = {side for side in order if not self._placements and not self._stop_reason(side)}
        sequence, min_s = self._schedule(order)
        began, elapsed_s = clock.perf_counter(), 0.0
        while (unfinished or elapsed_s < min_s) and not self._is_at_power_limit():
            for side in sequence:
                with side.activate():
                    times[side].append(self._samplers[side].sample(keep_batch_size=side not in unfinished))
                if side in unfinished and self._stop_reason(side):
                    unfinished.remove(side)
            elapsed_s = clock.perf_counter() - began
        self._require_no_power_limit()
        return times

    def _schedule(self, order: Sequence[Side]) -> tuple[Sequence[Side], float]:
        """Return the sequence in which the sides take samples, and the least time for which it is repeated."""
        if self._is_alone:
            return order, 0.0
        min_s = MIN_SAMPLING_PER_SIDE_S * len(order)
        return (*order, *reversed(order)), min_s  # so that a steady drift costs each side the same

    def _stop_reason(self, side: Side) -> str | None:
        sampler = self._samplers[side]
        return sampler.stop_reason or ("dropped" if sampler.is_clearly_slower(self._drop_above_s) else None)

    def _may_hit_power_limit(self, side: Side) -> bool:
        with side.activate():
            return side.measurement.may_hit_power_limit()

    def _require_one_timer(self) -> None:
        """Raise MixedTimersError unless all sides that do not time themselves use the same timer."""
        timed = [side.measurement for side in self._sides if side.measurement.timer.name != SelfTimer.name]
        if len({measurement.timer.name for measurement in timed}) > 1:
            fallbacks = filter(None, (measurement.fallback for measurement in timed))
            weakest = max(fallbacks, key=lambda fallback: fallback.rank)
            reason = f"in one of the points timed together, {weakest.reason}"
            raise MixedTimersError(Fallback(weakest.timer, reason))

    def _has_only_positive_times(self, *sides: Side) -> bool:
        return all(min(self._samplers[side].log.samples) > 0 for side in sides)

    def _sides_share_state(self) -> bool:
        """Return whether every side seems to run with the state of the side that was set up last."""
        if not self._has_only_positive_times(*self._sides):
            return False
        is_low_noise = len(self._placements) == 2 * ROUNDS and all(
            side.measurement.timer.uses_device_clock for side in self._sides
        )
        return follows_set_up_order([list(times.values()) for times in self._placements], is_low_noise)
