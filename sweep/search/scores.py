"""From costs to what is modelled, and what other problems' costs suggest for this one."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from sweep.model.point import Setting
from sweep.search.features import FeatureSpace, Floats
from sweep.search.surrogate import Surrogate

Costs = Mapping[Setting, float]  # infinite for a setting that failed

MAX_TO_GENERALISE_FROM = 200
EMPHASIS = 1.3


def rank_scores(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each cost, the share of the others that it beats, to the power of `EMPHASIS`.

    Ranks suit any cost, whatever its scale, sign or outliers. A higher power would refine the best sooner,
    but hide the middling settings that lead to another peak.
    """
    beaten = len(costs) - np.searchsorted(np.sort(costs), costs, side="right")
    return (beaten / len(costs)) ** EMPHASIS


def log_ranks(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each cost, its rank on a log scale from 0 to 1, which keeps the best of a large table apart."""
    ranks = np.searchsorted(np.sort(costs), costs, side="right")
    log_ranks: NDArray[np.float64] = 1 - np.log(ranks) / np.log(len(costs) + 1)
    return log_ranks


def best_first(costs: Costs) -> list[Setting]:
    """The settings that did not fail."""
    return sorted((setting for setting in costs if costs[setting] < np.inf), key=costs.__getitem__)


def representative_settings(costs: Costs, count: int) -> list[Setting]:
    """At most `count` settings to stand for all: half are the best, and the rest are evenly spaced by cost."""
    ordered = sorted(costs, key=costs.__getitem__)
    rest = ordered[count // 2 :]
    return ordered[: count // 2] + rest[:: max(-(-len(rest) // (count // 2)), 1)]


class Prior:
    """The standing of any setting on another problem: as measured there, else as predicted from what was."""

    def __init__(self, features: FeatureSpace, costs: Costs) -> None:
        self._features = features
        self._log_ranks = dict(zip(costs, log_ranks(np.array(list(costs.values()))), strict=True))
        examples = representative_settings(costs, MAX_TO_GENERALISE_FROM)
        self._examples = features.encode(examples)
        surrogate = Surrogate(features, self._examples, len(examples))
        for place in range(len(examples)):
            surrogate.add_known(place)
        values = np.array([self._log_ranks[setting] for setting in examples])
        self._usual = float(np.median(values))
        self._weights = surrogate.weights(values - self._usual)

    def of(self, settings: Sequence[Setting]) -> Floats:
        guesses = np.array([self._log_ranks.get(setting, np.nan) for setting in settings], np.float32)
        if len(unknown := np.flatnonzero(np.isnan(guesses))):
            places = self._features.encode([settings[index] for index in unknown.tolist()])
            guesses[unknown] = self._usual + sum(
                weight * self._features.covariance(self._examples[[example]], places)
                for example, weight in enumerate(self._weights)
            )
        return guesses
