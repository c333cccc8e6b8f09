"""The search tries a few initial settings, and then always the one with the highest expected improvement."""

import itertools
import random
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from sweep.model.point import Setting
from sweep.search.features import EncodedSettings, FeatureSpace, Floats
from sweep.search.scores import Costs, Prior, best_first, rank_scores, representative_settings
from sweep.search.surrogate import MAX_KNOWN, Surrogate

INITIAL_SETTINGS = 10  # settings tried before the model is trusted
MAX_TRANSFERRED = 4  # the maximum number of initial settings taken from the best of related problems
INITIAL_CHOICES = 200  # the random settings among which each other initial setting is chosen
POOL_SIZE = 20_000  # a larger space is sampled, and the neighbours of its best settings join the sample
MAX_NEIGHBOURS = 8_000
TOP_SETTINGS = 4  # the number of best settings whose neighbours are added
PRIOR_SCALE = 0.8  # scales a setting's log rank on related problems, which is one more coordinate
PRIOR_WEIGHT = 1.0  # the prior mean of the best setting on related problems, over that of the worst
EXPLORATION = 0.75  # standard deviations to aim above the best so far, so as to leave a local optimum
MAX_BATCH = 14


class Searchable(Protocol):
    """What the search needs from a space of settings. `sweep.space.space.Space` implements it."""

    @property
    def candidates(self) -> Mapping[str, Sequence[object]]: ...

    @property
    def default(self) -> Setting | None: ...

    def is_valid(self, setting: Setting) -> bool: ...

    def sample(self, count: int, rng: random.Random) -> Sequence[Setting]:
        """Draw `count` distinct valid settings, or all of them if there are fewer."""


def batch_size(tried: int, workers: int = 1) -> int:
    """Return how many settings each worker should ask for at once.

    A large batch compiles in parallel, but a small one lets each result guide more of the later choices.
    """
    together = INITIAL_SETTINGS - tried if tried < INITIAL_SETTINGS else tried // 3
    return min(-(-together // workers), MAX_BATCH)


class Search:
    """An ask-and-tell search for the setting with the lowest cost. Any number of settings may be pending."""

    def __init__(self, space: Searchable, seed: int, related: Sequence[Costs] = ()) -> None:
        """Start a search. `related` holds the costs of this space's settings on other problems or GPUs."""
        self._space = space
        self._rng = random.Random(seed)
        self._features = FeatureSpace(list(space.candidates.values()))
        self.costs: dict[Setting, float] = {}
        self._pending: dict[Setting, None] = {}
        self._top: list[Setting] = []
        self._costs_differ = False  # until two costs differ there is nothing to model
        related = [costs for costs in related if best_first(costs)]
        self._priors = [Prior(self._features, costs) for costs in related]
        self._draw_sample()
        self._surrogate: Surrogate | None = None
        top = [_diverse_top_settings(filter(space.is_valid, best_first(c))) for c in related]
        transferred = dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*top))))
        self._initial = deque([*filter(None, [space.default]), *list(transferred)[:MAX_TRANSFERRED]])

    def ask(self, use_model: bool = True) -> Setting | None:
        """Return an untried setting, or None if none is left. If `use_model` is false, choose it at random."""
        if not use_model:
            self._surrogate = None
        setting = self._next_untried(self._initial)
        if setting is None and len(self.costs) + len(self._pending) < INITIAL_SETTINGS:
            setting = self._farthest_from_tried()
        elif setting is None and use_model and self._costs_differ:
            setting = self._best_by_expected_improvement()
        if setting is None:
            setting = self._next_untried(self._sample)
        if setting is None and not self._sample_is_complete:
            self._draw_sample()
            self._surrogate = None
            setting = self._next_untried(self._sample)
        if setting is not None:
            self._pending[setting] = None
            self._add_to_model(setting)
        return setting

    def tell(self, setting: Setting, cost: float) -> None:
        """Record a setting's cost, which is infinite if it failed. The setting need not have been asked for."""
        if not self._is_tried(setting):
            self._add_to_model(setting)
        self._pending.pop(setting, None)
        self.costs[setting] = cost
        self._costs_differ |= cost != next(iter(self.costs.values()))
        self._top = best_first({one: self.costs[one] for one in (*self._top, setting)})[:TOP_SETTINGS]

    def _is_tried(self, setting: Setting) -> bool:
        return setting in self.costs or setting in self._pending

    def _next_untried(self, queue: deque[Setting]) -> Setting | None:
        """Drop the tried settings from the front of the queue, and return the first untried one."""
        while queue and self._is_tried(queue[0]):
            queue.popleft()
        return queue[0] if queue else None

    def _farthest_from_tried(self) -> Setting | None:
        """Choose an initial setting that is unlike those already tried, preferring round numbers."""
        choices = self._untried(INITIAL_CHOICES)
        encoded, tried = self._features.encode(choices), self._features.encode([*self.costs, *self._pending])
        similarity = -encoded.prior_mean
        for one in range(len(tried)):
            similarity += self._features.covariance(tried[[one]], encoded) ** 2
        return choices[int(similarity.argmin())] if choices else None

    def _untried(self, limit: int) -> list[Setting]:
        """List up to `limit` untried settings from the random sample."""
        return list(itertools.islice((one for one in self._sample if not self._is_tried(one)), limit))

    def _draw_sample(self) -> None:
        """Draw a new random sample of valid settings to choose from."""
        wanted = POOL_SIZE + len(self.costs) + len(self._pending)
        sample = sorted(self._space.sample(wanted, self._rng))
        self._rng.shuffle(sample)
        self._sample, self._sample_size = deque(sample), len(sample)
        self._sample_is_complete = len(sample) < wanted

    def _encode(self, settings: Sequence[Setting]) -> EncodedSettings:
        """Encode settings as features, including their rank on related problems."""
        encoded = self._features.encode(settings)
        if not self._priors:
            return encoded
        log_rank = np.mean([prior.predict(settings) for prior in self._priors], axis=0)
        return encoded.with_prior(PRIOR_SCALE * log_rank, PRIOR_WEIGHT * log_rank)

    def _rebuild_surrogate(self) -> Surrogate:
        """Build a new model from a subset of the tried settings, which keeps a long search's steps cheap."""
        known = [
            *representative_settings(self.costs, MAX_KNOWN // 2),
            *list(self._pending)[-MAX_KNOWN // 4 :],
        ]
        self._pool = [*known, *self._untried(POOL_SIZE)]
        self._pool_index = {setting: index for index, setting in enumerate(self._pool)}
        self._capacity = len(self._pool) + MAX_NEIGHBOURS
        self._is_known = np.arange(self._capacity) < len(known)
        self._expanded: set[Setting] = set()
        surrogate = Surrogate(self._features, self._encode(self._pool), self._capacity)
        for index in range(len(known)):
            surrogate.add_known(index)
        return surrogate

    def _add_to_model(self, setting: Setting) -> None:
        """Mark a setting as known in the model. If it does not fit, drop the model so that it is rebuilt."""
        if self._surrogate and setting in self._pool_index and len(self._surrogate.known) < MAX_KNOWN:
            self._surrogate.add_known(self._pool_index[setting])
            self._is_known[self._pool_index[setting]] = True
        else:
            self._surrogate = None

    def _add_neighbours(self, surrogate: Surrogate) -> None:
        """Add the valid neighbours of the best settings to the pool that the model chooses from."""
        for best in self._top:
            if best not in self._expanded:
                self._expanded.add(best)
                near = self._features.neighbours(best)
                near = [one for one in near if one not in self._pool_index and not self._is_tried(one)]
                if near := list(filter(self._space.is_valid, near))[: self._capacity - len(self._pool)]:
                    self._pool_index |= {one: index for index, one in enumerate(near, len(self._pool))}
                    self._pool += near
                    surrogate.extend_pool(self._encode(near))

    def _best_by_expected_improvement(self) -> Setting | None:
        """Return the untried setting in the pool with the highest expected improvement, or None."""
        if self._surrogate is None or len(self._pool) == self._capacity:
            self._surrogate = self._rebuild_surrogate()
        surrogate = self._surrogate
        if self._sample_size >= POOL_SIZE:
            self._add_neighbours(surrogate)
        costs = np.array([self.costs.get(self._pool[index], np.nan) for index in surrogate.known])
        is_told = ~np.isnan(costs)
        values = np.full(len(costs), np.nan)
        values[is_told] = _standardised_scores(costs[is_told])
        gain = _expected_improvement(
            surrogate.mean(values) - np.float32(np.nanmax(values) + EXPLORATION), surrogate.variance
        )
        gain[self._is_known[: len(gain)]] = -1
        return self._pool[int(gain.argmax())] if gain.max() >= 0 else None


def _diverse_top_settings(ranked: Iterable[Setting]) -> list[Setting]:
    """Select the first few ranked settings that differ from each other on more than one axis.

    Trying a neighbour of a selected setting would add little information.
    """
    top: list[Setting] = []
    for setting in ranked:
        if all(np.not_equal(setting, best).sum() > 1 for best in top):
            top.append(setting)
        if len(top) == MAX_TRANSFERRED:
            break
    return top


def _standardised_scores(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert costs to rank scores with unit standard deviation, shifted down by half their mean."""
    values = rank_scores(costs)
    return (values - float(values.mean()) / 2) / float(values.std() or 1)


def _expected_improvement(improvement: Floats, variance: Floats) -> Floats:
    """Return E[max(X, 0)] for a normal X with mean `improvement` and the given variance."""
    deviation = np.sqrt(np.maximum(variance, 1e-6))
    score = np.maximum(improvement / deviation, -10)  # beyond that, float32 underflows
    gain: Floats = deviation * (score * ndtr(score) + np.exp(-score * score / 2) / (2 * np.pi) ** 0.5)
    return np.maximum(gain, 0)
