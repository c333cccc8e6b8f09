"""The speed-up of one side over another, with its 95% confidence interval."""

import math
import statistics
from collections.abc import Sequence

from sweep.measure.statistics import SUSTAINED_NOISE
from sweep.model.columns import Row

Samples = Sequence[float]

# The address of a kernel's code changes its time a little, and no placement of the data shows that.
CODE_ADDRESS_NOISE, CODE_ADDRESS_NOISE_S = 1e-4, 5e-9
SEPARATE_TIMING_NOISE = 0.01  # of a ratio of two separate measurements, beyond what their intervals show
SHARED_STATE_ABOVE, NOISY_SHARED_STATE_ABOVE = 0.01, 0.05
TIE = 0.002  # a play-off spends no time on a smaller difference
_T_975 = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365}  # by degrees of freedom


def interleaved_speedup(placements: Sequence[tuple[Samples, Samples]], median_s: float) -> Row:
    """Return the speed-up columns of a side, given the baseline's samples and its own in each placement."""
    log_ratio, half_width = _log_speedup(placements)
    half_width = math.hypot(
        half_width, 2 * CODE_ADDRESS_NOISE, min(2 * CODE_ADDRESS_NOISE_S / median_s, 0.02)
    )
    return _speedup_columns(log_ratio, half_width)


def has_clear_leader(placements: Sequence[Sequence[Samples]]) -> bool:
    """Return whether the intervals rule out that any side beats the fastest one by more than `TIE`."""
    sides = list(zip(*placements, strict=True))
    leader = max(sides, key=lambda side: _log_speedup(list(zip(sides[0], side, strict=True)))[0])
    return all(sum(_log_speedup(list(zip(leader, side, strict=True)))) < TIE for side in sides)


def separate_speedup(row: Row, baseline: Row, are_sustained: bool = False) -> Row:
    """Return the speed-up columns of two rows that were timed separately, or none if they cannot be compared.

    Two sustained times that were taken one after the other share much of their noise, so it counts once.
    """
    if row["timer"] != baseline["timer"] or min(row["median_s"], baseline["median_s"]) <= 0:
        return {}
    widths = [(one["ci_high_s"] - one["ci_low_s"]) / 2 / one["median_s"] for one in (row, baseline)]
    extra_variance = -(SUSTAINED_NOISE**2) if are_sustained else (2 * SEPARATE_TIMING_NOISE) ** 2
    half_width = math.sqrt(sum(width**2 for width in widths) + extra_variance)
    log_ratio = math.log(baseline["median_s"] / row["median_s"])
    return {"baseline_s": baseline["median_s"], **_speedup_columns(log_ratio, half_width)}


def follows_set_up_order(placements: Sequence[Sequence[Samples]], is_low_noise: bool) -> bool:
    """Return whether the sides' times agree with each other, yet shift together whenever the set-up order flips."""
    logs = [[math.log(statistics.median(samples)) for samples in sides] for sides in placements]
    levels = [statistics.fmean(sides) for sides in logs]
    shifts = [odd - even for even, odd in zip(levels[::2], levels[1::2], strict=True)]
    min_shift = max(min(shifts), -max(shifts))
    gap = statistics.median(max(sides) - min(sides) for sides in logs)
    return min_shift > max(SHARED_STATE_ABOVE if is_low_noise else NOISY_SHARED_STATE_ABOVE, 4 * gap)


def _log_speedup(placements: Sequence[tuple[Samples, Samples]]) -> tuple[float, float]:
    """Return the mean log speed-up of the rounds, and the half-width of its interval."""
    ratios = [_log_ratio(baseline, own) for baseline, own in placements]
    rounds = [statistics.fmean(ratios[first : first + 2]) for first in range(0, len(ratios), 2)]
    standard_error = statistics.stdev(rounds) / math.sqrt(len(rounds))
    return statistics.fmean(rounds), _T_975[len(rounds) - 1] * standard_error


def _speedup_columns(log_ratio: float, half_width: float) -> Row:
    """Return a ratio and its interval, given the ratio's logarithm and the half-width on that scale."""
    low, speedup, high = (math.exp(log_ratio + sign * min(half_width, 100)) for sign in (-1, 0, 1))
    return {"speedup": speedup, "speedup_low": low, "speedup_high": high}


def _log_ratio(baseline: Samples, own: Samples) -> float:
    """Return the median log ratio of neighbouring samples, which ran at the same clock speed."""
    return statistics.median(math.log(theirs / ours) for theirs, ours in zip(baseline, own, strict=True))
