"""From costs to what is modelled, and what other problems' costs suggest for this one."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from sweep.search.geometry import Floats, Geometry, Setting
from sweep.search.surrogate import Surrogate

Costs = Mapping[Setting, float]  # infinite for a setting that failed

MOST_TO_GENERALISE_FROM = 200


def speeds(costs: Iterable[float]) -> NDArray[np.float64]:
    """The least cost over each, and 0 for a failure. Costs that reach zero are first moved above it."""
    values = np.array(list(costs), float)
    finite = values[np.isfinite(values)]
    if not len(finite):
        return np.zeros(len(values))
    least = finite.min()
    shift = 0 if least > 0 else (finite.mean() - least or 1) - least
    ratios: NDArray[np.float64] = (least + shift) / (values + shift)
    return ratios


def best_first(costs: Costs) -> list[Setting]:
    """The settings that did not fail."""
    return sorted((setting for setting in costs if costs[setting] < np.inf), key=costs.__getitem__)


def spread_out(costs: Costs, count: int) -> list[Setting]:
    """At most `count` settings to stand for all: half are the best, and the rest are evenly spaced by cost."""
    ordered = sorted(costs, key=costs.__getitem__)
    rest = ordered[count // 2 :]
    return ordered[: count // 2] + rest[:: max(-(-len(rest) // (count // 2)), 1)]


class Hunch:
    """The speed of any setting on another problem: as measured there, else as predicted from what was."""

    def __init__(self, geometry: Geometry, costs: Costs) -> None:
        self._geometry = geometry
        self._speeds = dict(zip(costs, speeds(costs.values()), strict=True))
        examples = spread_out(costs, MOST_TO_GENERALISE_FROM)
        self._examples = geometry.place(examples)
        surrogate = Surrogate(geometry, self._examples, len(examples))
        for place in range(len(examples)):
            surrogate.include(place)
        values = np.array([self._speeds[setting] for setting in examples])
        self._usual = float(np.median(values))
        self._weights = surrogate.weights(values - self._usual)

    def of(self, settings: Sequence[Setting]) -> Floats:
        guesses = np.array([self._speeds.get(setting, np.nan) for setting in settings], np.float32)
        if len(unknown := np.flatnonzero(np.isnan(guesses))):
            places = self._geometry.place([settings[index] for index in unknown])
            guesses[unknown] = self._usual + sum(
                weight * self._geometry.likeness(self._examples[[example]], places)
                for example, weight in enumerate(self._weights)
            )
        return guesses
