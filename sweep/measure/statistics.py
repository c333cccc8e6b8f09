"""Summaries of samples. They assume no distribution, since timings have a floor and a long tail."""

import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np

from sweep.model.columns import Row

MAX_STORED_SAMPLES = 1000
MIN_SAMPLES_FOR_INTERVAL = 6  # the range of fewer samples holds the median less than 95% of the time
MIN_SAMPLES_FOR_DRIFT = 12
SUSTAINED_NOISE = 0.015  # how far the mean over one second at the power limit may be from the long-run time
MIN_OUTLIERS, OUTLIER_ABOVE, MEAN_FAR_ABOVE = 2, 1.5, 1.2  # the last two as multiples of the median


@functools.cache
def _lower_rank(count: int) -> int:
    """Return the index of the sorted sample below which the true median lies at most 2.5% of the time."""
    if count > MAX_STORED_SAMPLES:
        return math.floor((count - 1.96 * math.sqrt(count)) / 2) - 1
    rank, ways, outcomes = 0, count, 1 + count
    while 40 * outcomes <= 2**count:
        rank += 1
        ways = ways * (count - rank) // (rank + 1)
        outcomes += ways
    return rank


def median_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """Return the median's 95% confidence interval as (low, median, high). With too few samples it is their range."""
    ordered = sorted(samples)
    rank = _lower_rank(len(ordered))
    return ordered[rank], statistics.median(ordered), ordered[-1 - rank]


def relative_width(samples: Sequence[float]) -> float:
    """Return the distance from the median to the farther end of its interval, as a share of the median."""
    low, median, high = median_interval(samples)
    half_width = max(median - low, high - median)
    if median > 0:
        return half_width / median
    return math.inf if half_width else 0.0


def has_drift(samples: Sequence[float], limit: float) -> bool:
    """Return whether the first and last thirds differ by more than both their noise and the share `limit`."""
    if len(samples) < MIN_SAMPLES_FOR_DRIFT:
        return False
    third = len(samples) // 3
    thirds = (median_interval(samples[:third]), median_interval(samples[-third:]))
    (_, faster, faster_high), (slower_low, slower, _) = sorted(thirds, key=lambda interval: interval[1])
    return slower_low > faster_high and slower > faster * (1 + limit)


def mean_exceeds_median(samples: Sequence[float]) -> bool:
    """Return whether the mean is more than 20% above a positive median."""
    return statistics.fmean(samples) > MEAN_FAR_ABOVE * statistics.median(samples) > 0


def is_lumpy(samples: Sequence[float]) -> bool:
    """Return whether slow outliers recur, and cost so much that the median is misleading."""
    limit = OUTLIER_ABOVE * statistics.median(samples)
    return mean_exceeds_median(samples) and sum(sample > limit for sample in samples) >= MIN_OUTLIERS


def summarize(samples: Sequence[float]) -> Row:
    """Return a row's time columns: median, mean, extremes, deviation, interval and stored samples."""
    low, median, high = median_interval(samples)
    values = np.asarray(samples)
    return {
        "median_s": median,
        "mean_s": math.fsum(samples) / len(samples),
        "min_s": min(samples),
        "max_s": max(samples),
        "stddev_s": float(values.std(ddof=1)) if len(samples) > 1 else None,
        "ci_low_s": low,
        "ci_high_s": high,
        "samples_s": _downsample(values),
    }


def _downsample(values: np.ndarray) -> list[float]:
    """Return at most 1000 values in their order, evenly spaced by rank to keep the extremes and the shape."""
    if len(values) > MAX_STORED_SAMPLES:
        ranks = np.linspace(0, len(values) - 1, MAX_STORED_SAMPLES).round().astype(int)
        values = values[np.sort(np.argsort(values)[ranks])]
    return [float(value) for value in values]
