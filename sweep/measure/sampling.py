"""The loop of a measurement: warm up, scale the batch, and sample until the rule says stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from sweep.measure.stop import SCALED, Progress, Rule

LARGEST_BATCH = 1_000_000
LARGEST_GROWTH = 200  # a reading near zero says little of how much to grow
RETAKE_FOR_S = 0.5


class Reading(NamedTuple):
    seconds: float  # for one run
    spent_s: float  # for the batch, with whatever had to be done around each run
    throttled: bool = False


@dataclass(frozen=True)
class Samples:
    seconds: list[float]
    batches: list[int]
    stop_reason: str
    throttled: bool


def take_samples(
    read: Callable[[int], Reading],
    rule: Rule,
    clock: Callable[[], float],
    *,
    shortest_sample_s: float = 0.0,
    card_was_busy: bool = False,
) -> Samples:
    """`read` times a batch of runs. `shortest_sample_s` is the least that it can time well."""
    began = clock()
    scaled = _warm_up(read, rule, clock, max(shortest_sample_s, rule.sample_s), card_was_busy)
    sampling_began = clock()
    progress = Progress()
    throttled, retaken_s = False, 0.0
    while True:
        batch = rule.next_batch(progress) or scaled
        before = clock()
        reading = read(batch)
        now = clock()
        throttled |= reading.throttled
        if reading.throttled and retaken_s < RETAKE_FOR_S:
            retaken_s += now - before
            continue
        progress.samples.append(reading.seconds)
        progress.batches.append(batch)
        progress.phase_s, progress.total_s = now - sampling_began - retaken_s, now - began
        if reason := rule.stop_reason(progress):
            return Samples(progress.samples, progress.batches, reason, throttled)


def _warm_up(
    read: Callable[[int], Reading],
    rule: Rule,
    clock: Callable[[], float],
    sample_s: float,
    card_was_busy: bool,
) -> int:
    """Returns the scaled batch size."""
    began = clock()
    warmup = Progress()
    fixed = rule.next_batch(warmup)
    batch = fixed or 1
    is_scaled = fixed != SCALED
    while not (is_scaled and rule.is_warm(warmup, card_was_busy)):
        reading = read(batch)
        warmup.samples.append(reading.seconds)
        warmup.phase_s = warmup.total_s = clock() - began
        if fixed == SCALED:
            grown = _grown(batch, reading.spent_s, sample_s)
            is_scaled, batch = grown == batch, grown
    return batch


def _grown(batch: int, spent_s: float, wanted_s: float) -> int:
    """Near enough counts as enough, since every new size costs the hot timer a new graph."""
    if spent_s >= 0.8 * wanted_s:
        return batch
    factor = min(wanted_s / spent_s, LARGEST_GROWTH) if spent_s > 0 else LARGEST_GROWTH
    return min(math.ceil(batch * factor), LARGEST_BATCH)
