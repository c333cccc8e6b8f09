"""From costs to what is modelled, and what other problems' costs suggest for this one."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from sweep.model.point import Setting
from sweep.search.features import Floats, Geometry
from sweep.search.surrogate import Surrogate

Costs = Mapping[Setting, float]  # infinite for a setting that failed

MOST_TO_GENERALISE_FROM = 200
EMPHASIS = 1.3


def merits(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each cost, the share of the others that it beats, to the power of `EMPHASIS`.

    Ranks suit any cost, whatever its scale, sign or outliers. A higher power would refine the best sooner,
    but hide the middling settings that lead to another peak.
    """
    beaten = len(costs) - np.searchsorted(np.sort(costs), costs, side="right")
    return (beaten / len(costs)) ** EMPHASIS


def standings(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each cost, its rank on a log scale from 0 to 1, which keeps the best of a large table apart."""
    ranks = np.searchsorted(np.sort(costs), costs, side="right")
    standings: NDArray[np.float64] = 1 - np.log(ranks) / np.log(len(costs) + 1)
    return standings


def best_first(costs: Costs) -> list[Setting]:
    """The settings that did not fail."""
    return sorted((setting for setting in costs if costs[setting] < np.inf), key=costs.__getitem__)


def spread_out(costs: Costs, count: int) -> list[Setting]:
    """At most `count` settings to stand for all: half are the best, and the rest are evenly spaced by cost."""
    ordered = sorted(costs, key=costs.__getitem__)
    rest = ordered[count // 2 :]
    return ordered[: count // 2] + rest[:: max(-(-len(rest) // (count // 2)), 1)]


class Hunch:
    """The standing of any setting on another problem: as measured there, else as predicted from what was."""

    def __init__(self, geometry: Geometry, costs: Costs) -> None:
        self._geometry = geometry
        self._standings = dict(zip(costs, standings(np.array(list(costs.values()))), strict=True))
        examples = spread_out(costs, MOST_TO_GENERALISE_FROM)
        self._examples = geometry.place(examples)
        surrogate = Surrogate(geometry, self._examples, len(examples))
        for place in range(len(examples)):
            surrogate.include(place)
        values = np.array([self._standings[setting] for setting in examples])
        self._usual = float(np.median(values))
        self._weights = surrogate.weights(values - self._usual)

    def of(self, settings: Sequence[Setting]) -> Floats:
        guesses = np.array([self._standings.get(setting, np.nan) for setting in settings], np.float32)
        if len(unknown := np.flatnonzero(np.isnan(guesses))):
            places = self._geometry.place([settings[index] for index in unknown.tolist()])
            guesses[unknown] = self._usual + sum(
                weight * self._geometry.likeness(self._examples[[example]], places)
                for example, weight in enumerate(self._weights)
            )
        return guesses
