"""One case, measured: check, choose the timer, sample, check again, and describe the result."""

import time
from collections.abc import Callable
from typing import Any

from sweep.api.case import Case
from sweep.device.backend import Backend
from sweep.measure import statistics
from sweep.measure.check.outputs import Checker
from sweep.measure.replay import NotReplayableError, Replay
from sweep.measure.sampling import Reading, Samples, take_samples
from sweep.measure.stop import Rule
from sweep.measure.timers import DEVICE_TIMERS, SelfTimer, Timer, WallTimer
from sweep.model.columns import Row

LOOK_AROUND_EVERY_S = 0.1  # a CUDA process takes longer than this to start


class SpoiledCaseError(Exception):
    """A capture broke off, and `run` no longer works. The message is the `fallback` for a new case."""


class Measurement:
    def __init__(
        self,
        case: Case,
        backend: Backend,
        verify: str,
        clock: Callable[[], float] = time.perf_counter,
        fallback: str | None = None,
    ) -> None:
        """`fallback` says why only the wall timer will do, where that is known already."""
        self._case = case
        self._backend = backend
        self._clock = clock
        self._checker = Checker(case, backend) if verify != "off" and case.expected is not None else None
        self._check_each = verify == "each"
        self._fallback = fallback
        self._shared = False
        self._looked_at = -LOOK_AROUND_EVERY_S

    def take(self, timer_name: str, rule: Rule, card_was_busy: bool = False) -> Row:
        """The columns of an `ok` row. Raises WrongOutputError, SpoiledCaseError, or whatever the case raises."""
        self._look_for_others()
        timer = self._choose_timer(timer_name, self._first_run())
        samples = take_samples(
            lambda batch: self._read(timer, batch),
            rule,
            self._clock,
            shortest_sample_s=timer.shortest_sample_s,
            card_was_busy=card_was_busy,
        )
        readings = self._backend.readings()
        self._look_for_others()
        if self._checker and not self._check_each:
            # What the timed runs left must be right, and the timed path must really write it.
            self._checker.check(self._returned(timer), "after timing")
            self._checked_read(timer, 1, "after timing")
        summary = statistics.summarize(samples.seconds)
        return {
            **summary,
            **readings,
            **self._rates(summary["median_s"]),
            "status": "ok",
            "message": self._fallback,
            "verified": bool(self._checker and self._checker.sees_the_run),
            "warnings": self._warnings(timer, rule, samples, summary["median_s"]),
            "iterations": sum(samples.batches),
            "timer": timer.name,
            "stop_reason": samples.stop_reason,
        }

    def _first_run(self) -> float:
        """Takes whatever a first call compiles or loads out of the timing. Returns the seconds it took."""
        return self._checked_read(
            WallTimer(self._case, self._backend, self._clock), 1, "before timing"
        ).seconds

    def _choose_timer(self, name: str, first_run_s: float) -> Timer:
        arguments = (self._case, self._backend, self._clock)
        if self._case.measure:
            return SelfTimer(*arguments)
        wall = WallTimer(*arguments)
        if name == "wall" or self._fallback or not (stopwatch := self._backend.stopwatch):
            return wall
        # The first run may have compiled; a second tells how long the work is, unless it is surely short.
        wall_s = first_run_s if first_run_s < 500e-6 else wall.read(1).seconds
        try:
            replay = Replay(self._case.run, stopwatch, self._clock, wall_s)
        except NotReplayableError as reason:
            self._fallback = f"timed by wall, not {name}: {reason}"
        else:
            return DEVICE_TIMERS[name](*arguments, replay)
        try:
            wall.read(1)
        except Exception as error:  # CUDA refuses to wait for an event last recorded in a failed capture
            raise SpoiledCaseError(self._fallback) from error
        return wall

    def _read(self, timer: Timer, batch: int) -> Reading:
        reading = self._checked_read(timer, batch, "during timing") if self._check_each else timer.read(batch)
        throttled = timer.uses_device_clock and self._backend.is_throttled(by_probe=True)
        if self._clock() - self._looked_at >= LOOK_AROUND_EVERY_S:
            self._look_for_others()
            throttled |= not timer.uses_device_clock and self._backend.is_throttled(by_probe=False)
        return reading._replace(throttled=throttled)

    def _checked_read(self, timer: Timer, batch: int, when: str) -> Reading:
        if not self._checker:
            return timer.read(batch)
        self._checker.spoil(timer.returned)
        reading = timer.read(batch)
        self._checker.check(self._returned(timer), when)
        return reading

    def _returned(self, timer: Timer) -> Any:
        if isinstance(timer, SelfTimer) and self._case.output is None:
            wall = WallTimer(self._case, self._backend, self._clock)
            wall.read(1)  # `measure` returns a time, so the value to check has to come from `run`
            return wall.returned
        return timer.returned

    def _look_for_others(self) -> None:
        self._shared = self._shared or self._backend.is_shared()
        self._looked_at = self._clock()

    def _rates(self, median_s: float) -> Row:
        case, peak = self._case, self._backend.properties.peak_bytes_per_second
        rates: Row = {"bytes_processed": case.bytes_processed, "items_processed": case.items_processed}
        if median_s > 0 and case.items_processed is not None:
            rates["items_per_second"] = case.items_processed / median_s
        if median_s > 0 and case.bytes_processed is not None:
            rates["bytes_per_second"] = case.bytes_processed / median_s
            if peak and case.device_memory:
                rates["peak_fraction"] = rates["bytes_per_second"] / peak
        return rates

    def _warnings(self, timer: Timer, rule: Rule, samples: Samples, median_s: float) -> list[str]:
        case = self._case
        fits_l2 = case.device_memory and 0 < (case.bytes_processed or 0) <= self._backend.properties.l2_bytes
        applies = {
            "noisy": rule.is_noisy(samples.seconds),
            "drift": statistics.has_drift(samples.seconds, timer.drift_limit),
            "throttled": samples.throttled,
            "shared_gpu": self._shared,
            "cache_resident": fits_l2 and timer.name != "cold",
            "wall_fallback": self._fallback is not None,
        }
        mean_batch = sum(samples.batches) / len(samples.batches)
        return [code for code, holds in applies.items() if holds] + timer.warnings(median_s, mean_batch)
