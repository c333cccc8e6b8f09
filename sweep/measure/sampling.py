"""Warming up, scaling the batch, and taking samples: one for each call, so that two cases can alternate."""

import math
from collections.abc import Callable
from typing import NamedTuple

from sweep.measure.stop import AUTO_BATCH, SampleLog, StopRule

MAX_BATCH = 1_000_000
LARGEST_GROWTH = 200  # a reading near zero says little of how much to grow
RETAKE_FOR_S = 0.5
READINGS_TO_DROP = 3


class Timing(NamedTuple):
    seconds: float  # for one run
    spent_s: float  # for the batch, with whatever had to be done around each run
    is_invalid: bool = False


class Sampler:
    """Its times count only its own readings, not what happens between its calls."""

    def __init__(
        self,
        read: Callable[[int], Timing],
        rule: StopRule,
        clock: Callable[[], float],
        shortest_sample_s: float = 0.0,
    ) -> None:
        """`read` times a batch of runs. `shortest_sample_s` is the least that it can time well."""
        self.rule = rule
        self.log = SampleLog()
        self._read = read
        self._clock = clock
        self._sample_s = max(shortest_sample_s, rule.sample_s)
        self._batch = rule.next_batch(self.log) or 1
        self._retaken_s = 0.0

    def warm_up(self, gpu_was_busy: bool = False, slow_above_s: float = math.inf) -> list[Timing]:
        """Run until the batch is scaled and the rule is content, or the case is clearly slow.

        Returns the readings that showed it, as far as they were taken as samples are.
        """
        began = self._clock()
        warmup = SampleLog()
        is_scaled = is_fixed = self.rule.next_batch(warmup) != AUTO_BATCH
        slow_in_a_row = 0
        sound: list[Timing] = []
        while slow_in_a_row < READINGS_TO_DROP and not (
            is_scaled and self.rule.is_warm(warmup, gpu_was_busy)
        ):
            timing = self._read(self._batch)
            warmup.samples.append(timing.seconds)
            spent_s = self._clock() - began - warmup.total_s
            warmup.phase_s = warmup.total_s = warmup.total_s + spent_s
            if not is_fixed:
                grown = _grown(self._batch, timing.spent_s, self._sample_s)
                is_scaled, self._batch = grown == self._batch, grown
            slow_in_a_row = slow_in_a_row + 1 if is_scaled and timing.seconds > slow_above_s else 0
            sound = [*sound[-READINGS_TO_DROP:], Timing(timing.seconds, spent_s)]
            if timing.is_invalid or not is_scaled:
                sound = []
        self.log.total_s += warmup.total_s
        count = slow_in_a_row if slow_in_a_row == READINGS_TO_DROP else self.rule.stable_sample_count(warmup)
        return sound[-count:] if count else []

    def keep(self, timings: list[Timing]) -> None:
        """Make the readings that ended the warmup the first samples."""
        for timing in timings:
            self._record(timing.seconds, self._batch, timing.spent_s)

    def run_unrecorded(self) -> None:
        self._read(self._batch)

    def sample(self, keep_batch_size: bool = False) -> float:
        """Take one sample, and return its seconds for one run. A spoiled one is taken again while time allows.

        `keep_batch_size` keeps the last sample's batch, for sampling on after a rule whose batches grow.
        """
        batches = self.log.batches
        batch = batches[-1] if keep_batch_size and batches else self.rule.next_batch(self.log) or self._batch
        while True:
            before = self._clock()
            timing = self._read(batch)
            spent_s = self._clock() - before
            self.log.total_s += spent_s
            if not timing.is_invalid or self._retaken_s >= RETAKE_FOR_S:
                break
            self._retaken_s += spent_s
        self._record(timing.seconds, batch, spent_s)
        return timing.seconds

    def _record(self, seconds: float, batch: int, spent_s: float) -> None:
        self.log.samples.append(seconds)
        self.log.batches.append(batch)
        self.log.phase_s += spent_s

    def is_above(self, limit_s: float) -> bool:
        """Whether the first few samples have just been taken, and each was slower than that."""
        return len(self.log.samples) == READINGS_TO_DROP and min(self.log.samples) > limit_s

    @property
    def stop_reason(self) -> str | None:
        return self.rule.stop_reason(self.log) if self.log.samples else None


def _grown(batch: int, spent_s: float, wanted_s: float) -> int:
    """Scale a batch to the wanted time. Near enough is enough, since each new size costs `hot` a new graph."""
    if spent_s >= 0.8 * wanted_s:
        return batch
    factor = min(wanted_s / spent_s, LARGEST_GROWTH) if spent_s > 0 else LARGEST_GROWTH
    return min(math.ceil(batch * factor), MAX_BATCH)
