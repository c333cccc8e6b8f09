"""Test the search on synthetic spaces whose best setting is known."""

import itertools
import math
import random

import numpy as np
import pytest

from sweep.search import search as searching
from sweep.search.features import FeatureSpace
from sweep.search.search import Search
from sweep.search.surrogate import MAX_KNOWN, NOISE, Surrogate
from sweep.space.space import Space

MIXED = {
    "threads": range(32, 1025, 32),
    "unroll": (1, 2, 3, 4, 6, 8),
    "layout": ("rows", "columns", "tiles"),
    "cached": (False, True),
    "limit": (None, 0.5, 2.0),
}
MIXED_BEST = {"threads": 384, "unroll": 4, "layout": "columns", "cached": True, "limit": None}


def mixed_cost(threads, unroll, layout, cached, limit):
    if threads * unroll > 4096:
        return math.inf
    penalties = 0.3 * (layout != "columns") + 0.2 * (not cached) + 0.1 * (limit or 0)
    return 1 + abs(math.log(threads / 384)) + abs(math.log(unroll / 4)) + penalties


def run_search(space, cost, budget, seed=0, batch_size=1, related=()):
    search = Search(space, seed, related)
    while len(search.costs) < budget and (
        batch := list(filter(None, (search.ask() for _ in range(batch_size))))
    ):
        for setting in batch:
            assert setting not in search.costs
            search.tell(setting, cost(**space.values(setting)))
    return search.costs


@pytest.mark.parametrize("batch_size", [1, 8])
def test_finds_the_best_of_thousands_with_text_axes_flags_and_failures(batch_size):
    space = Space(MIXED)
    found = [min(run_search(space, mixed_cost, 80, seed, batch_size).values()) for seed in range(3)]
    assert found == [mixed_cost(**MIXED_BEST)] * 3


def test_costs_may_be_zero_or_negative():
    costs = run_search(Space(MIXED), lambda **values: mixed_cost(**values) - 2, 80)
    assert min(costs.values()) == -1


def test_it_reaches_a_best_setting_that_no_sample_of_a_huge_space_holds(monkeypatch):
    monkeypatch.setattr(searching, "POOL_SIZE", 1000)
    space = Space({f"axis{number}": range(3, 13) for number in range(9)})
    costs = run_search(space, lambda **values: 1 + sum(abs(value - 6) for value in values.values()), 250)
    assert min(costs.values()) <= 3  # the best of 1,000 random ones costs about 8


def test_an_axis_may_be_too_long_to_list(monkeypatch):
    monkeypatch.setattr(searching, "POOL_SIZE", 500)
    costs = run_search(Space({"size": range(10**12)}), lambda size: abs(size / 1e12 - 0.3), 40)
    assert min(costs.values()) < 0.01


@pytest.mark.parametrize("size", [1, 3, 25])
def test_every_setting_of_a_small_space_is_tried_once(size):
    costs = run_search(Space({"a": range(size)}), lambda a: a, 100, batch_size=4)
    assert sorted(costs) == [(index,) for index in range(size)]


def test_a_long_search_redraws_its_sample_and_rebuilds_its_model(monkeypatch):
    monkeypatch.setattr(searching, "POOL_SIZE", 100)
    size = MAX_KNOWN + 116
    assert len(run_search(Space({"a": range(size // 2), "b": "xy"}), lambda a, b: a, 1000)) == size


def test_the_search_continues_while_every_setting_fails():
    costs = run_search(Space({"a": range(40)}), lambda a: 1 if a == 17 else math.inf, 40)
    assert costs[17,] == 1


def test_the_default_comes_first_and_the_seed_decides_the_rest():
    space = Space(MIXED, default={**MIXED_BEST, "threads": 0})
    one, same, other = (list(run_search(space, lambda threads, **_: threads, 20, seed)) for seed in (1, 1, 2))
    assert one[0] == other[0] == space.default
    assert one == same != other


def test_a_related_problem_guides_the_search_but_cannot_mislead_it():
    space = Space(MIXED)
    earlier = run_search(space, mixed_cost, 80)
    assert space.values(next(iter(run_search(space, mixed_cost, 1, seed=5, related=[earlier])))) == MIXED_BEST
    misleading = {setting: -cost for setting, cost in earlier.items() if cost < math.inf}
    assert min(run_search(space, mixed_cost, 90, related=[misleading]).values()) == 1


def test_settings_transferred_from_a_related_problem_are_not_neighbours():
    space = Space(MIXED)
    transferred = run_search(
        space, mixed_cost, searching.MAX_TRANSFERRED, related=[run_search(space, mixed_cost, 80)]
    )
    assert all(np.not_equal(one, other).sum() > 1 for one, other in itertools.combinations(transferred, 2))


def test_rounder_numbers_have_a_higher_prior_mean():
    values = (-96, 0, 0.3, 96, 112, 128, 1001, 10**12 + 1)
    encoded = FeatureSpace([values]).encode([(index,) for index in range(len(values))])
    prior_mean = dict(zip(values, encoded.prior_mean, strict=True))
    assert prior_mean[128] == prior_mean[0] == prior_mean[0.3] == 0
    assert (
        0 > prior_mean[96] == prior_mean[-96] > prior_mean[112] > prior_mean[1001] == prior_mean[10**12 + 1]
    )


def test_it_finds_a_best_setting_that_is_not_round():
    space = Space({"a": range(1, 65), "b": range(1, 65)})
    costs = run_search(space, lambda a, b: abs(a - 47) + abs(b - 23), 100)
    assert min(costs.values()) == 0


def test_the_surrogate_agrees_with_the_textbook_formulas():
    space, rng = Space(MIXED), random.Random(0)
    features = FeatureSpace(list(space.candidates.values()))
    pool = features.encode(space.sample(60, rng))
    surrogate = Surrogate(features, pool[range(40)], capacity=60)
    for index in range(15):
        surrogate.add_known(index)
    surrogate.extend_pool(pool[range(40, 60)])
    known = [*range(15), 50]
    surrogate.add_known(50)
    values = np.array([rng.gauss(0, 1) for _ in known])
    covariance = np.array([features.covariance(pool[[index]], pool) for index in known], float)
    solved = np.linalg.solve(covariance[:, known] + NOISE * np.eye(len(known)), covariance)
    prior = pool.prior_mean - pool.prior_mean.mean()
    assert surrogate.mean(values) == pytest.approx(prior + (values - prior[known]) @ solved, abs=1e-4)
    assert surrogate.variance == pytest.approx(1 - (covariance * solved).sum(axis=0), abs=1e-4)
    assert surrogate.weights(values) @ covariance == pytest.approx(values @ solved, abs=1e-4)
