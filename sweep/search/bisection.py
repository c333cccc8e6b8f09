"""Choose the next pair of commits to time in a bisection, from the slowdowns measured so far.

Commits are numbered from 0, the good one. A slowdown is the logarithm of the later commit's time over the earlier's.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

Pair = tuple[int, int]  # the baseline and the commit that is timed against it

SURE = 3.0  # standard errors
MAX_REPEATS, RECHECKS = 6, 3
MIN_SLOWDOWN = 0.002  # the address of the code alone can change a time by nearly this much
# Shares of the slowdown between the ends. The first is below a half, so that the earlier of two equal steps is found.
SLOWER_SHARE, CULPRIT_SHARE = 0.4, 0.75
LOOKAHEAD_LEVELS = 3  # of the binary search, for a cluster's idle GPUs


class Slowdown(NamedTuple):
    """A slowdown and its standard error."""

    value: float
    error: float

    def is_above(self, limit: float) -> bool:
        return self.value - SURE * self.error > limit

    def is_below(self, limit: float) -> bool:
        return self.value + SURE * self.error < limit

    def less(self, other: "Slowdown", share: float = 1.0) -> "Slowdown":
        """Subtract a share of an independent slowdown."""
        return Slowdown(self.value - share * other.value, math.hypot(self.error, share * other.error))


class Finding(Enum):
    CULPRIT = auto()
    SPREAD = auto()  # no one commit explains the slowdown
    UNSURE = auto()  # the ends differ, but the noise hides where
    NO_SLOWDOWN = auto()
    FAILED = auto()  # a pair that cannot be skipped has no speed-up


class Conclusion(NamedTuple):
    """How a bisection ended, and the pair that shows it."""

    finding: Finding
    pair: Pair


class Bisection:
    """The state of one bisection. It is only the measurements, so a resumed run continues where it stopped."""

    def __init__(
        self, last: int, samples: Mapping[Pair, Sequence[Slowdown | None]], repeats: int = 1
    ) -> None:
        """`samples` has None for a failed measurement, and the caller adds to it. `repeats` is the least for a pair."""
        self.ends = (0, last)
        self._samples = samples
        self._repeats = repeats

    def slowdown(self, pair: Pair) -> Slowdown:
        """Pool the repeats of a pair. Their spread counts if it is more than their own errors explain."""
        samples = [sample for sample in self._samples.get(pair, ()) if sample]
        values = [sample.value for sample in samples]
        variance = statistics.fmean(sample.error**2 for sample in samples)
        if len(values) > 1:
            variance = max(variance, statistics.variance(values))
        return Slowdown(statistics.fmean(values), math.sqrt(variance / len(values)))

    def has_failed(self, pair: Pair) -> bool:
        return None in self._samples.get(pair, ())

    def next_step(self) -> list[Pair] | Conclusion:
        """Return the pair to time next, followed by those that may be needed after it, or else the conclusion."""
        low, high = self.ends
        if self.has_failed(self.ends):
            return Conclusion(Finding.FAILED, self.ends)
        if not self._count(self.ends) or self._needs_repeat(self.ends, self._are_ends_clear()):
            return [self.ends, *self._unmeasured_middles(low, high)]
        total = self.slowdown(self.ends)
        if not total.is_above(0) or total.value < MIN_SLOWDOWN:
            return Conclusion(Finding.NO_SLOWDOWN, self.ends)
        limit = SLOWER_SHARE * total.value
        while middle := self._middle(low, high):
            pair = (0, middle)
            own = self.slowdown(pair) if self._count(pair) else None
            if not own or self._needs_repeat(pair, own.is_above(limit) or own.is_below(limit)):
                return list(dict.fromkeys([pair, *self._unmeasured_middles(low, high)]))
            low, high = (low, middle) if own.value > limit else (middle, high)
        return self._confirm((low, high), total)

    def _confirm(self, pair: Pair, total: Slowdown) -> list[Pair] | Conclusion:
        """Time the first slower commit against the one before it, and decide whether it explains the slowdown."""
        if self.has_failed(pair):
            return Conclusion(Finding.FAILED, pair)
        # Against the good commit, it has been timed once already.
        if self._count(pair) < (1 if pair[0] else 2):
            return [pair]
        step = self.slowdown(pair)
        excess = step.less(total, CULPRIT_SHARE)
        if pair != self.ends and self._needs_repeat(pair, excess.is_above(0) or excess.is_below(0)):
            return [pair]
        if step.is_above(0) and not excess.is_below(0):
            return Conclusion(Finding.CULPRIT, pair)
        # One wrong measurement on the way would also end here, and it would be of one of these two commits.
        is_spread = excess.is_below(0) and self._splits(pair, total)
        repeats = RECHECKS if is_spread else MAX_REPEATS
        doubted = [(0, commit) for commit in pair if commit and self._count((0, commit)) < repeats]
        return doubted or Conclusion(Finding.SPREAD if is_spread else Finding.UNSURE, pair)

    def _splits(self, pair: Pair, total: Slowdown) -> bool:
        """Return whether the commits before a pair, and those after it, surely hold less than a culprit's share."""
        if pair[0] and not self.slowdown((0, pair[0])).less(total, CULPRIT_SHARE).is_below(0):
            return False
        return self.slowdown((0, pair[1])).less(total, 1 - CULPRIT_SHARE).is_above(0)

    def _are_ends_clear(self) -> bool:
        """Return whether the ends surely do not differ, or differ by enough errors to tell the commits apart."""
        total = self.slowdown(self.ends)
        return total.is_below(MIN_SLOWDOWN) or total.is_above(max(total.value / 2, MIN_SLOWDOWN))

    def _count(self, pair: Pair) -> int:
        return len(self._samples.get(pair, ()))

    def _needs_repeat(self, pair: Pair, is_sure: bool) -> bool:
        return self._count(pair) < max(self._repeats, 1 if is_sure else MAX_REPEATS)

    def _middle(self, low: int, high: int) -> int | None:
        """Return the commit nearest to the middle of the two that is not known to fail, or None."""
        between = (commit for commit in range(low + 1, high) if not self.has_failed((0, commit)))
        return min(between, key=lambda commit: abs(2 * commit - low - high), default=None)

    def _unmeasured_middles(self, low: int, high: int) -> list[Pair]:
        """List the pairs that the next levels of the search may need, the nearest level first."""
        ranges, pairs = [(low, high)], []
        for _ in range(LOOKAHEAD_LEVELS):
            splits = [
                (first, middle, last) for first, last in ranges if (middle := self._middle(first, last))
            ]
            pairs += [(0, middle) for _, middle, _ in splits]
            ranges = [half for first, middle, last in splits for half in ((first, middle), (middle, last))]
        return [pair for pair in pairs if not self._count(pair)]
