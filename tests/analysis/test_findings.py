import pytest

from report import synthetic
from report.synthetic import PEAK, gemm, grid, paired, row, table
from sweep.analysis import causes
from sweep.analysis.best import find_best
from sweep.analysis.findings import explain_limits, explain_rankings, slow_values
from sweep.analysis.limits import compute_roofs, evidence, limit_of
from sweep.analysis.pairs import mean_speedups
from sweep.analysis.points import pool
from sweep.analysis.roles import roles
from sweep.analysis.rows import Rows
from sweep.analysis.searches import axis_effects


def points(rows, **notes):
    return pool(Rows(table(rows, **notes)))


def explained(*rows):
    rankings = find_best(table([row(**made, tile=i) for i, made in enumerate(rows)]), ["tile"])
    return [*explain_limits(rankings), *explain_rankings(rankings)]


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
        "The winner is limited by too few blocks: its grid fills 25% of the SMs."
    ]


def test_a_winner_near_the_peak_is_limited_by_memory_unless_the_cache_served_it():
    fast = {"time_s": 1, "bytes_processed": int(0.94 * PEAK)}
    assert explained(fast, {"time_s": 2}) == ["The winner is limited by memory: 94% of peak bandwidth."]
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
    tile, *others = axis_effects(find_best(synthetic.search()))
    assert (tile.axis, list(tile.medians)) == ("tile", [128, 64, 32, 256])
    assert tile.explained > 0.9 > 0.1 > max(other.explained for other in others)


def test_the_parameters_of_each_autotuned_kernel_are_judged_apart():
    rows = [
        row(1e-4 * (3 if axes["block"] == slow else 1), **{"triton.kernel": kernel, "triton.config": config})
        for kernel, slow in (("forward", 64), ("backward", 128))
        for axes in grid(block=[64, 128], warps=[4, 8])
        for config in [f"BLOCK={axes['block']} num_warps={axes['warps']}"]
    ]
    assert list(slow_values(axis_effects(find_best(table(rows), ["triton.config"])), "median_s")) == [
        "In forward, BLOCK=64 took 300.0 us at the median, against 100.0 us for 128.",
        "In backward, BLOCK=128 took 300.0 us at the median, against 100.0 us for 64.",
    ]


CUBE, SMALL_CUBE = "4096x4096x4096", "2048x2048x2048"
LAUNCH_BOUND = {"warnings": ["launch_bound"]}


@pytest.mark.parametrize(
    ("rows", "limit"),
    [
        ([row(1, bytes_processed=int(0.9 * PEAK))], "memory"),
        ([row(1, bytes_processed=int(0.5 * PEAK))], "cannot be told"),
        ([row(1, bytes_processed=int(2 * PEAK), warnings=["impossible_rate"])], "cannot be told"),
        ([row(2e-6, ours={"sm_fraction": 0.1}, **LAUNCH_BOUND)], "the launch"),
        ([row(7e-5, ours={"sm_fraction": 0.1}, **LAUNCH_BOUND)], "too few blocks"),
        ([row(ours={"sm_fraction": 0.1, "kernel_times_s": [4e-5, 3e-5, 3e-5]})], "cannot be told"),
        ([gemm(CUBE, 2e-4, **synthetic.LIMITED)], "the power limit"),
        ([row(warnings=["power_limited", "shared_gpu"])], "cannot be told"),
        ([gemm(CUBE, 2e-4)], "cannot be told"),
        ([gemm(CUBE, 2e-4), gemm(SMALL_CUBE, 2.7e-5)], "arithmetic"),
        ([gemm(CUBE, 2e-2), gemm(SMALL_CUBE, 2.7e-3)], "cannot be told"),
        ([gemm(CUBE, 2e-4, 0.95)], "arithmetic"),
        ([gemm(CUBE, 4e-4, 0.5), gemm(SMALL_CUBE, 5e-5, 0.5)], "cannot be told"),
    ],
)
def test_a_limit_is_named_only_on_evidence(rows, limit):
    pooled = points(rows)
    assert limit_of(pooled[0], compute_roofs(pooled)) == limit


@pytest.mark.parametrize(("watts", "ending"), [(692.6, ", and drew 693 W"), (None, "")])
def test_the_evidence_of_the_power_limit_gives_the_power_if_it_is_known(watts, ending):
    (point,) = points([row(power_w=watts, **synthetic.LIMITED)])
    assert evidence(point, {}) == f"the GPU lowered its clock{ending}"
