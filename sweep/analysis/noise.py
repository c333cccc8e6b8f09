"""Estimates run-to-run noise, and the confidence interval of a ratio of two times.

All errors are relative: a variance is that of the logarithm of the time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

CONFIDENCE = 0.95
DEFAULT_THRESHOLD = 0.02

# Standard deviations between runs, which the samples of one measurement cannot show.
DEVICE_NOISE = 0.002
WALL_NOISE = 0.025
SELF_TIMED_NOISE = 0.01
CPU_NOISE = 0.05
POWER_LIMITED_NOISE = 0.01
ENERGY_NOISE = 0.01
# The data's placement in the caches shifts a short kernel's time by a fixed amount, capped at a fraction of it.
SHORT_KERNEL_NOISE_S = 0.08e-6
SHORT_KERNEL_NOISE_LIMIT = 0.08
# A single sample says nothing about its own precision.
SINGLE_SAMPLE_NOISE = 0.1
# The repeats of one run share a process and a GPU's state, so this part of the variance never averages out.
SHARED_BY_REPEATS = 0.1
# Healthy GPUs of one model differ by up to this much.
GPU_SPREAD = 0.03

_NORMAL = NormalDist()


@dataclass(frozen=True, slots=True)
class Uncertainty:
    """The variance of a pooled time or speed-up: `assumed` by the noise model, plus `observed` in the repeats."""

    assumed: float
    observed: float = 0.0
    repeats: int = 1


def noise_floor(time_s: float, timer: str | None, on_cpu: bool, power_limited: bool) -> float:
    """Return the relative standard deviation to expect between runs of the same code with this timer."""
    if on_cpu:
        return CPU_NOISE
    if timer == "wall":
        return WALL_NOISE
    if timer == "self":
        return SELF_TIMED_NOISE
    steady = POWER_LIMITED_NOISE if power_limited else DEVICE_NOISE
    return math.hypot(steady, min(SHORT_KERNEL_NOISE_S / time_s, SHORT_KERNEL_NOISE_LIMIT))


def sampling_error(median_s: float, low_s: float | None, high_s: float | None, samples: int) -> float:
    """Return the relative standard error of one measurement's median, derived from its confidence interval."""
    if samples < 2 or low_s is None or high_s is None:
        return SINGLE_SAMPLE_NOISE
    # Under 6 samples the interval is their range, which holds the median less than 95% of the time.
    tail = max(0.5**samples, 0.025)
    return (high_s - low_s) / median_s / (2 * -_NORMAL.inv_cdf(tail))


def interval_error(low: float, high: float) -> float:
    """Return the relative standard error of a ratio, derived from its 95% confidence interval."""
    return math.log(high / low) / (2 * _NORMAL.inv_cdf((1 + CONFIDENCE) / 2))


def uncertainty(medians_s: Sequence[float], sampling_errors: Sequence[float], floor: float) -> Uncertainty:
    """Combine the noise floor, the sampling errors and the spread of the repeats into one variance."""
    repeats = len(medians_s)
    between_runs = floor**2 * (SHARED_BY_REPEATS + (1 - SHARED_BY_REPEATS) / repeats)
    sampling = sum(error**2 for error in sampling_errors) / repeats**2
    if repeats == 1:
        return Uncertainty(between_runs + sampling)
    logs = [math.log(median) for median in medians_s]
    mean = sum(logs) / repeats
    observed = sum((value - mean) ** 2 for value in logs) / (repeats - 1) / repeats
    # The spread of the repeats includes their sampling error, so only its excess is added.
    return Uncertainty(between_runs + sampling, max(observed - sampling, 0), repeats)


def ratio_interval(ratio: float, sides: Sequence[Uncertainty], comparisons: int) -> tuple[float, float]:
    """Return the confidence interval of a ratio, given the uncertainty of its numerator and denominator.

    It is widened so that `comparisons` such intervals hold together (Bonferroni), and uses Welch's degrees of
    freedom where the repeats add variance.
    """
    variance = sum(side.assumed + side.observed for side in sides)
    tail = (1 - CONFIDENCE) / 2 / comparisons
    welch_denominator = sum(side.observed**2 / (side.repeats - 1) for side in sides if side.observed)
    if welch_denominator:
        from scipy.special import stdtrit  # slow to load, and only repeats need it

        quantile = -float(stdtrit(variance**2 / welch_denominator, tail))
    else:
        quantile = -_NORMAL.inv_cdf(tail)
    factor = math.exp(min(quantile * math.sqrt(variance), 100))
    return ratio / factor, ratio * factor


def mean_interval(mean: float, intervals: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Return the confidence interval of the geometric mean of independent ratios, given theirs."""
    variance = sum(interval_error(*ends) ** 2 for ends in intervals) / len(intervals) ** 2
    return ratio_interval(mean, [Uncertainty(variance)], 1)
