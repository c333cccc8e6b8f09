"""Warming up, scaling the batch size and taking samples, one per call so that cases can be interleaved."""

import math
from collections.abc import Callable
from typing import NamedTuple

from sweep.measure.stop import AUTO_BATCH, SampleLog, StopRule

MAX_BATCH = 1_000_000
MAX_GROWTH = 200  # a time near zero says little about how much the batch must grow
MAX_RETAKE_S = 0.5
SAMPLES_BEFORE_DROP = 3


class Timing(NamedTuple):
    """The result of timing one batch of runs."""

    seconds: float  # for one run
    spent_s: float  # for the batch, with whatever had to be done around each run
    is_invalid: bool = False


class Sampler:
    """Takes the samples of one point under a stop rule. Time that passes between its calls is not counted."""

    def __init__(
        self,
        time_batch: Callable[[int], Timing],
        rule: StopRule,
        clock: Callable[[], float],
        shortest_sample_s: float = 0.0,
    ) -> None:
        """`time_batch` times a batch of runs. `shortest_sample_s` is the shortest batch that it times well."""
        self.rule = rule
        self.log = SampleLog()
        self._time_batch = time_batch
        self._clock = clock
        self._sample_s = max(min(shortest_sample_s, rule.max_sample_s), rule.sample_s)
        self._batch = rule.next_batch(self.log) or 1
        self._retaken_s = 0.0

    def warm_up(self, gpu_was_busy: bool = False, slow_above_s: float = math.inf) -> list[Timing]:
        """Run until the batch size is scaled and the rule ends the warmup, or until the case is clearly slow.

        Return the last timings, as far as they are good enough to be kept as samples.
        """
        began = self._clock()
        warmup = SampleLog()
        is_scaled = is_fixed = self.rule.next_batch(warmup) != AUTO_BATCH
        slow_in_a_row = 0
        usable: list[Timing] = []
        while slow_in_a_row < SAMPLES_BEFORE_DROP and not (
            is_scaled and self.rule.is_warm(warmup, gpu_was_busy)
        ):
            timing = self._time_batch(self._batch)
            warmup.samples.append(timing.seconds)
            spent_s = self._clock() - began - warmup.total_s
            warmup.phase_s = warmup.total_s = warmup.total_s + spent_s
            if not is_fixed:
                grown = _scaled_batch(self._batch, timing.spent_s, self._sample_s)
                is_scaled, self._batch = grown == self._batch, grown
            slow_in_a_row = slow_in_a_row + 1 if is_scaled and timing.seconds > slow_above_s else 0
            usable = [*usable[-SAMPLES_BEFORE_DROP:], Timing(timing.seconds, spent_s)]
            if timing.is_invalid or not is_scaled:
                usable = []
        self.log.total_s += warmup.total_s
        count = (
            slow_in_a_row if slow_in_a_row == SAMPLES_BEFORE_DROP else self.rule.stable_sample_count(warmup)
        )
        return usable[-count:] if count else []

    def keep(self, timings: list[Timing]) -> None:
        """Record the timings that `warm_up` returned as the first samples."""
        for timing in timings:
            self._record(timing.seconds, self._batch, timing.spent_s)

    def run_unrecorded(self) -> None:
        """Run one batch without recording a sample."""
        self._time_batch(self._batch)

    def sample(self, keep_batch_size: bool = False) -> float:
        """Take one sample, and return its seconds for one run. An invalid one is retaken while time allows.

        `keep_batch_size` repeats the last batch size, for sampling after the end of a rule whose batches grow.
        """
        batches = self.log.batches
        batch = batches[-1] if keep_batch_size and batches else self.rule.next_batch(self.log) or self._batch
        while True:
            before = self._clock()
            timing = self._time_batch(batch)
            spent_s = self._clock() - before
            self.log.total_s += spent_s
            if not timing.is_invalid or self._retaken_s >= MAX_RETAKE_S:
                break
            self._retaken_s += spent_s
        self._record(timing.seconds, batch, spent_s)
        return timing.seconds

    def _record(self, seconds: float, batch: int, spent_s: float) -> None:
        self.log.samples.append(seconds)
        self.log.batches.append(batch)
        self.log.phase_s += spent_s

    def is_clearly_slower(self, limit_s: float) -> bool:
        """Return whether exactly the first three samples have been taken, and all were slower than `limit_s`."""
        return len(self.log.samples) == SAMPLES_BEFORE_DROP and min(self.log.samples) > limit_s

    @property
    def stop_reason(self) -> str | None:
        """The reason why the stop rule ends the sampling, or None while it wants more samples."""
        return self.rule.stop_reason(self.log) if self.log.samples else None


def _scaled_batch(batch: int, spent_s: float, wanted_s: float) -> int:
    """Return the batch size, increased towards one that takes `wanted_s`. It is never decreased.

    A size that is nearly large enough is kept, since the `hot` timer needs a new graph for each size.
    """
    if spent_s >= 0.8 * wanted_s:
        return batch
    factor = min(wanted_s / spent_s, MAX_GROWTH) if spent_s > 0 else MAX_GROWTH
    return min(math.ceil(batch * factor), MAX_BATCH)
