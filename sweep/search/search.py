"""The search: a few opening settings, then always the one with the greatest expected improvement."""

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
BORROWED = 4  # of those, the best ones of other problems
OPENING_CHOICES = 200
POOL = 20_000  # a larger space is sampled, and the neighbours of its best settings join the sample
MAX_NEIGHBOURS = 8_000
LEADERS = 4  # whose neighbours those are
PRIOR_SCALE = 0.8  # of the standing on another problem, as one more coordinate
PRIOR_WEIGHT = 1.0  # of being the best there, over being the worst
AMBITION = 0.75  # picks aim this many deviations above the best so far, or they would stay on its peak
MAX_BATCH = 14


class Space(Protocol):
    @property
    def candidates(self) -> Mapping[str, Sequence[object]]: ...

    @property
    def default(self) -> Setting | None: ...

    def is_valid(self, setting: Setting) -> bool: ...

    def sample(self, count: int, rng: random.Random) -> Sequence[Setting]:
        """Distinct valid settings: all of them, if there are no more than `count`."""


def batch_size(tried: int, workers: int = 1) -> int:
    """How many settings each worker asks for at once. Many compile in parallel; few learn more from each other."""
    together = INITIAL_SETTINGS - tried if tried < INITIAL_SETTINGS else tried // 3
    return min(-(-together // workers), MAX_BATCH)


class Search:
    """Minimises a cost. Any number of settings may be asked for before their costs are told."""

    def __init__(self, space: Space, seed: int, related: Sequence[Costs] = ()) -> None:
        """`related` holds what settings of this space cost on other problems or GPUs."""
        self._space = space
        self._rng = random.Random(seed)
        self._features = FeatureSpace(list(space.candidates.values()))
        self.costs: dict[Setting, float] = {}
        self._pending: dict[Setting, None] = {}
        self._leaders: list[Setting] = []
        self._has_contrast = False  # until two costs differ there is nothing to model
        related = [costs for costs in related if best_first(costs)]
        self._priors = [Prior(self._features, costs) for costs in related]
        self._draw_sample()
        self._surrogate: Surrogate | None = None
        leaders = [_distinct_leaders(filter(space.is_valid, best_first(c))) for c in related]
        borrowed = dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*leaders))))
        self._opening = deque([*filter(None, [space.default]), *list(borrowed)[:BORROWED]])

    def ask(self, use_model: bool = True) -> Setting | None:
        """A setting that was neither asked for nor told, or None. Without the model it is a random one."""
        if not use_model:
            self._surrogate = None
        setting = self._next_untried(self._opening)
        if setting is None and len(self.costs) + len(self._pending) < INITIAL_SETTINGS:
            setting = self._least_like_the_tried()
        elif setting is None and use_model and self._has_contrast:
            setting = self._most_promising()
        if setting is None:
            setting = self._next_untried(self._sample)
        if setting is None and not self._is_whole:
            self._draw_sample()
            self._surrogate = None
            setting = self._next_untried(self._sample)
        if setting is not None:
            self._pending[setting] = None
            self._include(setting)
        return setting

    def tell(self, setting: Setting, cost: float) -> None:
        """Hear a setting's cost, which is infinite if it failed. It need not have been asked for."""
        if not self._is_tried(setting):
            self._include(setting)
        self._pending.pop(setting, None)
        self.costs[setting] = cost
        self._has_contrast |= cost != next(iter(self.costs.values()))
        self._leaders = best_first({one: self.costs[one] for one in (*self._leaders, setting)})[:LEADERS]

    def _is_tried(self, setting: Setting) -> bool:
        return setting in self.costs or setting in self._pending

    def _next_untried(self, queue: deque[Setting]) -> Setting | None:
        while queue and self._is_tried(queue[0]):
            queue.popleft()
        return queue[0] if queue else None

    def _least_like_the_tried(self) -> Setting | None:
        """Spread the opening over the space, leaning to round numbers."""
        choices = self._untried(OPENING_CHOICES)
        places, tried = self._features.encode(choices), self._features.encode([*self.costs, *self._pending])
        crowding = -places.prior_mean
        for one in range(len(tried)):
            crowding += self._features.covariance(tried[[one]], places) ** 2
        return choices[int(crowding.argmin())] if choices else None

    def _untried(self, most: int) -> list[Setting]:
        return list(itertools.islice((one for one in self._sample if not self._is_tried(one)), most))

    def _draw_sample(self) -> None:
        wanted = POOL + len(self.costs) + len(self._pending)
        sample = sorted(self._space.sample(wanted, self._rng))
        self._rng.shuffle(sample)
        self._sample, self._sampled, self._is_whole = deque(sample), len(sample), len(sample) < wanted

    # ---- The model

    def _place(self, settings: Sequence[Setting]) -> EncodedSettings:
        places = self._features.encode(settings)
        if not self._priors:
            return places
        log_rank = np.mean([prior.of(settings) for prior in self._priors], axis=0)
        return places.with_prior(PRIOR_SCALE * log_rank, PRIOR_WEIGHT * log_rank)

    def _rebuild(self) -> Surrogate:
        """Start a model from part of what is known, so that a long search's steps stay cheap."""
        known = [
            *representative_settings(self.costs, MAX_KNOWN // 2),
            *list(self._pending)[-MAX_KNOWN // 4 :],
        ]
        self._pool = [*known, *self._untried(POOL)]
        self._places = {setting: place for place, setting in enumerate(self._pool)}
        self._room = len(self._pool) + MAX_NEIGHBOURS
        self._is_taken = np.arange(self._room) < len(known)
        self._surrounded: set[Setting] = set()
        surrogate = Surrogate(self._features, self._place(self._pool), self._room)
        for place in range(len(known)):
            surrogate.add_known(place)
        return surrogate

    def _include(self, setting: Setting) -> None:
        if self._surrogate and setting in self._places and len(self._surrogate.known) < MAX_KNOWN:
            self._surrogate.add_known(self._places[setting])
            self._is_taken[self._places[setting]] = True
        else:
            self._surrogate = None

    def _add_neighbours(self, surrogate: Surrogate) -> None:
        for leader in self._leaders:
            if leader not in self._surrounded:
                self._surrounded.add(leader)
                near = self._features.neighbours(leader)
                near = [one for one in near if one not in self._places and not self._is_tried(one)]
                if near := list(filter(self._space.is_valid, near))[: self._room - len(self._pool)]:
                    self._places |= {one: place for place, one in enumerate(near, len(self._pool))}
                    self._pool += near
                    surrogate.extend_pool(self._place(near))

    def _most_promising(self) -> Setting | None:
        if self._surrogate is None or len(self._pool) == self._room:
            self._surrogate = self._rebuild()
        surrogate = self._surrogate
        if self._sampled >= POOL:
            self._add_neighbours(surrogate)
        costs = np.array([self.costs.get(self._pool[place], np.nan) for place in surrogate.known])
        is_told = ~np.isnan(costs)
        values = np.full(len(costs), np.nan)
        values[is_told] = _standardised(costs[is_told])
        gain = _expected_improvement(
            surrogate.mean(values) - np.float32(np.nanmax(values) + AMBITION), surrogate.variance
        )
        gain[self._is_taken[: len(gain)]] = -1
        return self._pool[int(gain.argmax())] if gain.max() >= 0 else None


def _distinct_leaders(ranked: Iterable[Setting]) -> list[Setting]:
    """The first few that differ on more than one axis. A leader's neighbours would tell little more than it."""
    leaders: list[Setting] = []
    for setting in ranked:
        if all(np.not_equal(setting, leader).sum() > 1 for leader in leaders):
            leaders.append(setting)
        if len(leaders) == BORROWED:
            break
    return leaders


def _standardised(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    values = rank_scores(costs)
    return (values - float(values.mean()) / 2) / float(values.std() or 1)


def _expected_improvement(lead: Floats, variance: Floats) -> Floats:
    deviation = np.sqrt(np.maximum(variance, 1e-6))
    score = np.maximum(lead / deviation, -10)  # beyond that, float32 underflows
    gain: Floats = deviation * (score * ndtr(score) + np.exp(-score * score / 2) / (2 * np.pi) ** 0.5)
    return np.maximum(gain, 0)
