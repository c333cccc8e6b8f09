"""This module converts costs to the scores that the search models, and builds priors from other problems."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from sweep.model.point import Setting
from sweep.search.features import FeatureSpace, Floats
from sweep.search.surrogate import Surrogate

Costs = Mapping[Setting, float]  # infinite for a setting that failed

MAX_PRIOR_EXAMPLES = 200
RANK_EXPONENT = 1.3


def rank_scores(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Score each cost by the fraction of costs that are higher, raised to the power `RANK_EXPONENT`.

    Ranks work for any cost, whatever its scale, sign or outliers. A higher power would refine the best setting
    sooner, but would hide the average settings that lead to another optimum.
    """
    beaten = len(costs) - np.searchsorted(np.sort(costs), costs, side="right")
    return (beaten / len(costs)) ** RANK_EXPONENT


def log_ranks(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Score each cost from 0 to 1 (the lowest) by the log of its rank, which separates the best among many."""
    ranks = np.searchsorted(np.sort(costs), costs, side="right")
    log_ranks: NDArray[np.float64] = 1 - np.log(ranks) / np.log(len(costs) + 1)
    return log_ranks


def best_first(costs: Costs) -> list[Setting]:
    """List the settings that did not fail, from the lowest cost to the highest."""
    return sorted((setting for setting in costs if costs[setting] < np.inf), key=costs.__getitem__)


def representative_settings(costs: Costs, count: int) -> list[Setting]:
    """Select at most `count` settings: half are the best, and the rest are evenly spaced in order of cost."""
    ordered = sorted(costs, key=costs.__getitem__)
    rest = ordered[count // 2 :]
    return ordered[: count // 2] + rest[:: max(-(-len(rest) // (count // 2)), 1)]


class Prior:
    """A model of how well any setting ranks on a related problem, built from that problem's costs."""

    def __init__(self, features: FeatureSpace, costs: Costs) -> None:
        self._features = features
        self._log_ranks = dict(zip(costs, log_ranks(np.array(list(costs.values()))), strict=True))
        examples = representative_settings(costs, MAX_PRIOR_EXAMPLES)
        self._examples = features.encode(examples)
        surrogate = Surrogate(features, self._examples, len(examples))
        for index in range(len(examples)):
            surrogate.add_known(index)
        values = np.array([self._log_ranks[setting] for setting in examples])
        self._median = float(np.median(values))
        self._weights = surrogate.weights(values - self._median)

    def predict(self, settings: Sequence[Setting]) -> Floats:
        """Return each setting's log rank on the related problem: measured if it was tried, else predicted."""
        predictions = np.array([self._log_ranks.get(setting, np.nan) for setting in settings], np.float32)
        if len(unknown := np.flatnonzero(np.isnan(predictions))):
            encoded = self._features.encode([settings[index] for index in unknown.tolist()])
            predictions[unknown] = self._median + sum(
                weight * self._features.covariance(self._examples[[example]], encoded)
                for example, weight in enumerate(self._weights)
            )
        return predictions
