import pytest

from report import synthetic
from report.synthetic import PEAK, grid, paired, row, table
from sweep.analysis import causes
from sweep.analysis.best import find_best
from sweep.analysis.findings import explain_rankings
from sweep.analysis.limits import compute_roofs, pareto_front
from sweep.analysis.pairs import mean_speedups
from sweep.analysis.points import pool
from sweep.analysis.roles import roles
from sweep.analysis.rows import Rows
from sweep.analysis.searches import axis_importances


def points(rows, **notes):
    return pool(Rows(table(rows, **notes)))


def explained(*rows):
    return list(
        explain_rankings(find_best(table([row(**made, tile=i) for i, made in enumerate(rows)]), ["tile"]))
    )


def test_a_bottleneck_is_reported_only_when_its_settings_are_slower():
    clean = {"time_s": 1e-4, "ours": {"local_bytes": 0, "sm_fraction": 1.0}}
    spills = [{"time_s": 3e-4, "ours": {"local_bytes": size, "sm_fraction": 1.0}} for size in (8, 480)]
    harmless = {"time_s": 1.01e-4, "ours": {"local_bytes": 8, "sm_fraction": 0.5}}
    assert explained(clean, *spills) == [
        "2 settings with 8 B to 480 B of spills or stack for each thread took 3.00 times as long as the others, "
        "at the median."
    ]
    assert explained(clean, harmless) == []
    assert explained(harmless | {"ours": {"sm_fraction": 0.25}}, {"time_s": 1}) == [
        "The winner has a grid that fills 25.0% of the SMs."
    ]


def test_a_winner_near_the_peak_ends_the_tuning_unless_the_cache_served_it():
    fast = {"time_s": 1, "bytes_processed": int(0.94 * PEAK)}
    assert explained(fast, {"time_s": 2}) == [
        "The winner is at 94.0% of the memory's peak bandwidth, so little is left to tune: 6% at most."
    ]
    assert explained(fast | {"warnings": ["cache_resident"]}, {"time_s": 2}) == []


@pytest.mark.parametrize(
    ("axis", "times", "more", "role"),
    [
        ("spin_us", {0: 1, 10: 11, 100: 101}, {}, "sizes"),
        ("spin_us", {10: 11, 100: 101}, {"items_processed": 1}, "sizes"),
        ("stride", {1: 3, 2: 1, 4: 2}, {}, "unclear"),
        ("kind", {"a": 1, "b": 2}, {}, "unclear"),
        ("stride", {1: 3, 2: 1, 4: 2}, {"bytes_processed": 8}, "tuning"),
        ("block_m", {1: 1, 2: 2}, {}, "tuning"),
        ("shape", {"2x8": 1, "8x2": 2}, {"bytes_processed": 8}, "sizes"),
    ],
)
def test_an_axis_is_tuned_only_on_evidence_or_by_declaration(axis, times, more, role):
    rows = [row(time_s, **{axis: value}, **more) for value, time_s in times.items()]
    assert getattr(roles(points(rows)), role) == [axis]
    assert roles(points(rows, tuning={"demo": [axis]})).tuning == [axis]
    assert roles(points(rows, tuning={"demo": ["other"]})).tuning == []


def test_failures_group_by_cause_and_a_common_one_hides_no_other():
    rows = [row(n=n, tile=3, status="wrong", message=f"out[{n}] is {n / 7:e}, not nan") for n in range(30)]
    rows += [row(n=n, tile=4, status="wrong", message=f"{'x' * n} differs") for n in range(1, 30)]
    rows += [row(n=0, tile=5, status="skipped"), row(n=0, tile=6, status="crashed", message="it died")]
    first, second, *_, last = causes.failures(points(rows))
    assert (len(first.points), first.shared) == (30, ["tile"])
    assert (second.status, last.status) == ("crashed", "skipped")


def test_the_mean_speed_up_leaves_out_the_baseline_and_counts_pairs_without_one():
    rows = [paired(1, error=None, impl="old", n=1), paired(None, impl="a", n=3)]
    rows += [
        paired(speedup * n, impl=impl, n=n) for impl, speedup in (("a", 1.0), ("b", 4.0)) for n in (0.5, 2)
    ]
    (mean,) = mean_speedups(points(rows))
    assert (mean.mean, len(mean.points), mean.without) == (pytest.approx(2), 4, 1)
    assert mean.interval == pytest.approx((2 / 1.0005, 2 * 1.0005))
    assert [rival.mean for rival in mean.by_alternative()] == pytest.approx([4, 1])


def test_the_axis_that_sets_the_time_matters_most():
    tile, *others = axis_importances(find_best(synthetic.search()))
    assert (tile.axis, tile.next_ratio) == ("tile", pytest.approx(2, rel=0.01))
    assert tile.explained > 0.9 > 0.1 > max(other.explained for other in others)


def test_the_pareto_front_holds_only_undominated_points():
    costs = [(1, 9), (1, 8), (2, 8), (3, 5), (4, 6), (5, 1)]
    front = pareto_front(points([row(t, n=n, ours={"energy_j": j}) for n, (t, j) in enumerate(costs)]))
    assert [point.labels["n"] for point in front] == [1, 3, 5]


def test_a_compute_roof_comes_only_from_a_compute_bound_point():
    flops = {"half": 10**12, "float": 10**8}
    rows = [
        row(1e-3 * n, **axes, n=n, bytes_processed=10**9, ours={"flops": flops[axes["dtype"]]})
        for axes in grid(dtype=flops)
        for n in (1, 2)
    ]
    assert [roof.key(["dtype", "n"]) for roof in compute_roofs(points(rows))] == [("half", 1)]
