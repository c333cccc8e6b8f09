import numpy as np
import pytest

from sweep.measure.statistics import median_interval, summarize


@pytest.mark.parametrize(
    ("count", "ranks"), [(1, (1, 1)), (5, (1, 5)), (10, (2, 9)), (20, (6, 15)), (100, (40, 61))]
)
def test_the_interval_has_the_sign_tests_ranks(count, ranks):
    low, _, high = median_interval(range(1, count + 1))
    assert (low, high) == ranks


@pytest.mark.parametrize("count", [6, 14, 300, 1500])
def test_the_interval_holds_the_median_95_times_in_100(count):
    draws = np.random.default_rng(0).lognormal(0, 1, (1000, count))
    held = [low <= 1 <= high for low, _, high in map(median_interval, draws.tolist())]
    assert 0.935 <= np.mean(held) <= 0.995


def test_stored_samples_are_bounded_and_keep_the_extremes_and_the_order():
    samples = np.linspace(2, 1, 50_000).tolist()
    row = summarize(samples)
    stored = row["samples_s"]
    assert (len(stored), stored[0], stored[-1]) == (1000, row["max_s"], row["min_s"])
    assert np.median(stored) == pytest.approx(row["median_s"], rel=1e-3)


def test_one_sample_has_no_spread():
    assert summarize([2.0])["stddev_s"] is None
