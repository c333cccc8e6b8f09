import random
from collections import Counter
from pathlib import Path

import pytest

import sweep
from report.synthetic import CPU, finalist, paired, row, table
from sweep.analysis.compare import compare, compare_pairs
from sweep.cli.main import main
from sweep.report.terminal.compare import print_comparison, print_markdown


def verdicts(base, new, **options):
    return [pair.verdict for pair in compare(table(base), table(new), **options).matches]


def repeated(times, **values):
    return [row(time_s, repeat=index, **values) for index, time_s in enumerate(times)]


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.05, "slower"), (0.95, "faster"), (1.003, "same"), (1.018, "unsure")]
)
def test_verdict_follows_the_ratio(factor, verdict):
    (pair,) = compare(table([row(1e-4)]), table([row(1e-4 * factor, source_hash="edited")])).matches
    assert pair.verdict == verdict
    assert pair.ratio == pytest.approx(factor)
    assert pair.interval[0] < factor < pair.interval[1]


def test_the_summary_counts_only_the_points_that_got_worse(capsys):
    print_comparison(
        compare_pairs(table([paired(speedup=speedup, n=n) for n, speedup in enumerate((0.5, 1, 1))]))
    )
    assert "Regression in 1 of 3 points" in capsys.readouterr().out


def test_a_slowdown_within_the_threshold_is_not_a_regression():
    assert verdicts([row(1e-4)], [row(1.05e-4)], threshold=0.1) == ["same"]


@pytest.mark.parametrize(
    "conditions", [{"time_s": 4.5e-6}, {"timer": "wall"}, CPU, {"samples": 1}, {"spread": 0.1}], ids=str
)
def test_four_percent_proves_nothing_where_noise_can_cause_it(conditions):
    base = {"time_s": 1e-4} | conditions
    assert verdicts([row(**base)], [row(**base | {"time_s": base["time_s"] * 1.04})]) == ["unsure"]


def test_repeats_that_disagree_widen_the_interval_and_repeats_that_agree_narrow_it():
    assert verdicts(repeated([1e-4, 1.1e-4, 0.9e-4]), repeated([1.05e-4, 1.15e-4, 0.95e-4])) == ["unsure"]
    steady = [repeated([time_s] * 5, timer="wall") for time_s in (1e-4, 1.05e-4)]
    assert verdicts(steady[0][:1], steady[1][:1]) == ["unsure"]
    assert verdicts(*steady) == ["slower"]


def test_intervals_widen_with_the_number_of_points():
    def width(points):
        rows = table([row(n=n) for n in range(points)])
        low, high = compare(rows, rows).matches[0].interval
        return high - low

    assert width(200) == pytest.approx(width(1) * 3.66 / 1.96, rel=0.01)


@pytest.mark.parametrize("repeats", [1, 3])
def test_false_alarms_are_rare_and_a_planted_slowdown_is_caught(repeats):
    rng = random.Random(repeats)
    times = [2e-6 * 1.02**step for step in range(300)]

    def run(factor=1.0):
        return [
            row(time_s * factor * rng.gauss(1, 0.02 if time_s < 8e-6 else 0.003), n=n, repeat=repeat)
            for n, time_s in enumerate(times)
            for repeat in range(repeats)
        ]

    unchanged = Counter(verdicts(run(), run()))
    assert unchanged["slower"] + unchanged["faster"] <= 0.01 * len(times)
    long = [
        verdict for verdict, time_s in zip(verdicts(run(), run(1.05)), times, strict=True) if time_s >= 40e-6
    ]
    assert long.count("slower") >= 0.95 * len(long)


def test_a_point_that_now_fails_is_a_regression_even_in_one_repeat_on_an_unknown_gpu():
    crash = row(status="crashed", repeat=1, gpu_name=None, source_hash=None)
    for new in ([crash], [row(), crash]):
        comparison = compare(table([row()]), table(new))
        assert [pair.verdict for pair in comparison.matches] == ["broken"]
        assert comparison.regressed
        assert not comparison.warnings


@pytest.mark.parametrize(
    ("before", "after", "verdict", "fails"),
    [
        ("wrong", "ok", "fixed", False),
        ("error", "error", "untimed", False),
        ("skipped", "ok", "untimed", False),
        ("ok", "skipped", "lost", True),
        ("skipped", "timeout", "broken", True),
    ],
)
def test_a_change_of_status(before, after, verdict, fails):
    comparison = compare(table([row(status=before)]), table([row(status=after)]))
    assert (comparison.matches[0].verdict, comparison.regressed) == (verdict, fails)


def test_a_time_of_zero_has_no_ratio():
    pairs = compare(table([row(0.0, n=1), row(0.0, n=2)]), table([row(0.0, n=1), row(1e-9, n=2)])).matches
    assert [(pair.verdict, pair.ratio) for pair in pairs] == [("same", None), ("unsure", None)]


def test_points_match_whatever_the_type_or_order_of_their_axes():
    comparison = compare(
        table([row(a=1, b=4), row(a=2, b=4)]), table([row(b="4", a=1.0), row(b="auto", a=1.5)])
    )
    assert [pair.base.labels["a"] for pair in comparison.matches] == [1]
    assert [point.labels["a"] for point in comparison.only_base] == [2]
    assert [point.labels["b"] for point in comparison.only_new] == ["auto"]


def test_an_axis_that_the_base_lacks_matches_at_its_default():
    new = table([row(n=1, unroll=1), row(2e-4, n=1, unroll=4)], {"demo": {"unroll": 1}})
    comparison = compare(table([row(n=1)]), new)
    assert [pair.new.labels["unroll"] for pair in comparison.matches] == [1]
    assert "no axis unroll in BASE" in comparison.warnings[0]


def test_different_gpus_timers_and_work_are_matched_with_a_warning():
    new = row(gpu_name="GPU B", timer_requested="cold", bytes_processed=8)
    gpus, timers, work = compare(table([row(bytes_processed=4)]), table([new])).warnings
    assert "GPU A in BASE, GPU B in NEW" in gpus
    assert "hot in BASE, cold in NEW" in timers
    assert "bytes, items or flops" in work


@pytest.mark.parametrize(
    "other", [{"timer_requested": "cold"}, {"gpu_name": "GPU B"}, {"pinned_to": "GPU-2"}], ids=str
)
def test_a_point_measured_in_two_ways_matches_by_conditions(other):
    rows = [row(1e-4), row(3e-4, **other)]
    assert verdicts(rows, rows[::-1]) == ["same", "same"]
    assert verdicts(rows, rows[1:]) == ["same"]


def test_a_kernel_at_the_power_limit_may_move_further():
    assert verdicts([row(1e-3)], [row(1.025e-3)]) == ["slower"]
    assert verdicts([row(1e-3, warnings=["power_limited"])], [row(1.025e-3, warnings=["power_limited"])]) == [
        "unsure"
    ]


def test_the_gate_fails_for_an_unfinished_run_or_a_broken_new_point_but_not_a_smaller_grid(capsys):
    base = table([row(n=1), row(n=2)], unreached=7)
    assert not compare(base, table([row(n=1), row(n=3)])).regressed
    for new, words in (
        (table([row(n=1)], unreached=1), "stopped 1 row short"),
        (table([row(n=1), row(n=3, status="wrong", message="7 is not 8")]), "1 new point failed"),
    ):
        comparison = compare(base, new)
        print_comparison(comparison)
        out = capsys.readouterr().out
        assert comparison.regressed
        assert words in out
        assert "No regression" not in out


def test_what_differs_is_named_and_what_one_side_lacks_is_not(capsys):
    before = {"git_commit": "a" * 40, "git_dirty": False, "libraries": ["numpy 2.0", "torch 2.10", "jax 1"]}
    after = {"git_commit": "a" * 40, "git_dirty": True, "libraries": ["numpy 2.0", "torch 2.11"], "flops": 5}
    new = table([row(driver_version="590.2", ours=after)])
    print_comparison(compare(table([row(ours=before)]), new))
    changes = f"commit {'a' * 12} -> {'a' * 12} (dirty); driver 580.1 -> 590.2; torch 2.10 -> 2.11."
    assert f"The runs differ in: {changes}" in capsys.readouterr().out
    without_records = compare(table([row()]), new)
    assert (without_records.differences, without_records.warnings) == ([("driver", "580.1", "590.2")], [])


def test_shapes_are_listed_by_size(capsys):
    rows = table([row(shape=shape) for shape in ("1024x1024", "64x64", "8x8192")])
    for show in (print_comparison, print_markdown):
        show(compare(rows, rows))
        out = capsys.readouterr().out
        assert out.index("64x64") < out.index("8x8192") < out.index("1024x1024")


def judged(rows, threshold=0.02, **notes):
    comparison = compare_pairs(table(rows, **notes), threshold)
    return [match.verdict for match in comparison.matches], comparison.regressed


def test_pairs_show_half_a_percent_among_many_and_raise_no_false_alarm():
    rng = random.Random(5)

    def pairs(speedup):
        return [paired(speedup * rng.gauss(1, 0.0007), error=0.0015, n=n) for n in range(200)]

    assert not judged(pairs(1), threshold=0)[1]
    assert judged(pairs(1 / 1.005), threshold=0.002)[0].count("slower") >= 195


def test_repeats_of_a_pair_that_disagree_widen_its_interval():
    assert judged([paired(0.95, repeat=index) for index in range(3)]) == (["slower"], True)
    assert judged([paired(speedup, repeat=index) for index, speedup in enumerate([0.8, 1.1])]) == (
        ["unsure"],
        False,
    )


SKIPPED_IN_FORMAT_2 = "no speed-up: the baseline ended as skipped: too big"


@pytest.mark.parametrize(
    ("other", "verdict", "fails"),
    [
        (paired(1.5), "faster", False),
        (paired(None, status="wrong"), "broken", True),
        (row(task="unpaired", status="crashed"), "broken", True),
        (paired(None, status="skipped"), "untimed", False),
        (paired(None, ours={"baseline_status": "skipped"}), "untimed", False),
        (paired(None, ours={"baseline_status": "absent"}), "new", False),
        (paired(None, ours={"baseline_status": "error"}, message=SKIPPED_IN_FORMAT_2), "unjudged", True),
        (paired(None, message="no speed-up: the baseline ended as wrong: 1 is not 2"), "unjudged", True),
        (paired(None, message=SKIPPED_IN_FORMAT_2), "untimed", False),
        (paired(0.5, error=None, warnings=["unpaired"]), "unsure", False),
        (paired(1, error=None, warnings=["unpaired"]), "unsure", False),
    ],
)
def test_a_pairs_verdict_leaves_out_the_baselines_own_row(other, verdict, fails):
    assert judged([paired(1, error=None, impl="old"), other]) == ([verdict], fails)


def test_an_unfinished_run_of_pairs_fails_and_a_search_is_judged_by_its_winner():
    assert judged([paired(1.5)], unreached=1) == (["faster"], True)
    search = [row(teams=1, status="wrong"), row(teams=2), finalist(0.5, 1e-4, teams=2)]
    assert judged(search) == ([], False)
    search += [
        paired(speedup, teams=teams, settings_variant="baseline") for teams, speedup in ((3, 0.5), (2, 1.5))
    ]
    assert judged(search, tuning={"demo": ["teams"]}) == (["faster"], False)


def test_a_removed_check_gets_a_warning():
    checked, unchecked = table([row()]), table([row(verified=None)])
    assert "no check for 1 point" in compare(checked, unchecked).warnings[0]
    assert not compare(unchecked, checked).warnings


@pytest.mark.parametrize(
    "runs", [["format-1", "format-2"], ["format-2/results.arrow", "format-2"], ["format-2"]]
)
def test_skipping_unused_columns_does_not_change_the_output(runs, capsys):
    paths = [Path(__file__).parents[1] / "fixtures" / run for run in runs]
    tables = [sweep.load(path) for path in paths]
    print_comparison(compare(*tables) if len(tables) == 2 else compare_pairs(*tables))
    expected = capsys.readouterr().out
    main(["compare", *map(str, paths)])
    assert capsys.readouterr().out == expected
