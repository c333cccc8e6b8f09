"""Finds the steps in a sequence of noisy values, by optimal partitioning.

The libraries for this assume that all values are equally precise, and ours each have their own variance.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

# A split whose cost is within this of the best lies in the 95% confidence set of the change point.
_PLACE_MARGIN = 7.35
_OUTLIER_DEVIATIONS = 3.5
_NORMAL_MAD = NormalDist().inv_cdf(0.75)  # the median absolute deviation of a standard normal


class ChangePoint(NamedTuple):
    """A step between two constant segments."""

    split: int  # the index of the first value after it
    earliest: int  # the range of splits that fit about as well
    latest: int


def change_points(
    values: Sequence[float], variances: Sequence[float], quantile: float
) -> Iterator[ChangePoint]:
    """Yield each position at which the values' mean shifts by at least `quantile` standard errors."""
    weights = 1 / np.array(variances)
    centred = np.array(values) - np.average(values, weights=weights)
    total_weights, totals = (
        np.concatenate([[0], np.cumsum(terms)]) for terms in (weights, weights * centred)
    )

    def cost(start: int | np.ndarray, stop: int | np.ndarray) -> np.ndarray:
        """Return the segments' weighted squared error, without the term that all partitions share."""
        return np.asarray(
            -((totals[stop] - totals[start]) ** 2) / (total_weights[stop] - total_weights[start])
        )

    best, last_split = np.zeros(len(values) + 1), [0]
    for stop in range(1, len(values) + 1):
        costs = best[:stop] + cost(np.arange(stop), stop)
        last_split.append(int(costs.argmin()))
        best[stop] = costs.min() + quantile**2
    bounds = [len(values)]
    while bounds[0]:
        bounds.insert(0, last_split[bounds[0]])
    for (start, split), (_, stop) in pairwise(pairwise(bounds)):
        splits = np.arange(start + 1, stop)
        costs = cost(start, splits) + cost(splits, stop)
        plausible = splits[costs <= costs.min() + _PLACE_MARGIN]
        yield ChangePoint(split, int(plausible[0]), int(plausible[-1]))


def noise_variance(differences: np.ndarray) -> float:
    """Estimate one value's variance from the differences between neighbours, leaving out those that are steps."""
    limit = _OUTLIER_DEVIATIONS * np.median(np.abs(differences)) / _NORMAL_MAD
    return float(np.mean(differences[np.abs(differences) <= limit] ** 2)) / 2
