"""Tests of `sweep best --across`, which chooses one setting for many problems."""

import json
import shlex
from pathlib import Path

import pytest

import sweep
from commands import write_task
from report.synthetic import finalist, row, table, write_run
from sweep.analysis.across import rank_across
from sweep.analysis.best import find_best
from sweep.cli.main import main
from sweep.errors import UsageError

INLINE = ("device=cpu", "cluster.address=inline", "stop=count", "stop.samples=6")
# Each problem's own best is at one end, and tile=4 with mode=b is best for both. With n=24, tile=16 is invalid.
TASK = """
@sweep.task(tune={"tile": (1, 2, 4, 8, 16), "mode": ("a 'x'", "b")}, where="n % tile == 0")
def tiled(device, n: int = 24, tile: int = 1, mode: str = "b"):
    seconds = 1e-3 * (1 + 0.03 * (np.log2(tile) - 4 * (n > 24)) ** 2) * (1 + 0.5 * (mode != "b"))
    return sweep.Case(run=lambda: 1.0, expected=1.0, measure=lambda count: seconds)
"""


def rows_of(times, **axes):
    """Build a row for each tile and size. A text in place of a time is a status."""
    return [
        row(status=time, n=n, tile=tile, **axes)
        if isinstance(time, str)
        else row(time * 1e-3, n=n, tile=tile, **axes)
        for tile, by_size in times.items()
        for n, time in enumerate(by_size, 1)
        if time is not None
    ]


def across(rows, by=None, **metadata):
    return rank_across(find_best(table(rows, **metadata), ["tile"], by), ["N"])


def tiles(scores):
    return [score.point.labels["tile"] for score in scores]


def test_the_geometric_mean_decides_and_the_json_serves_best_setting(tmp_path, capsys):
    # By the sum of the times, tile=2 would win. By the worst loss, tile=4 would.
    times = {1: (1, 1.1, 130), 2: (1.5, 1.5, 100), 3: (1.003, 1.1, 130), 4: (1.2, 1.2, 120), 5: (3, 1, 300)}
    rows = rows_of(times, dtype="int") + rows_of({1: (2, 2), 2: (1, 1)}, dtype="half")
    run, file = write_run(tmp_path / "run", rows, {"demo": {"tile": 2}}), tmp_path / "one.json"
    assert main(["best", str(run), "--over", "tile", "--across", "n", "--json", str(file)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "int 3 tile=1 +12.7% +30.0% n=3 +0.1% +16.3% tile=3" in lines
    (entry,) = (one for one in json.loads(file.read_text())["winners"] if one["group"]["dtype"] == "int")
    assert entry["mean_ratio"] == pytest.approx((1.1 * 1.3) ** (1 / 3))
    assert (entry["worst"]["group"], entry["ties"]) == ({"n": 3}, [{"tile": 3}])
    assert sweep.best_setting(file, dtype="int") == sweep.best_setting(file, dtype="int", n=5) == {"tile": 1}
    assert sweep.best_setting(file, dtype="half", n=2, exact=["n"]) == {"tile": 2}
    with pytest.warns(UserWarning, match="tuned range, 1 to 3"):
        sweep.best_setting(file, dtype="int", n=100)


def test_a_setting_that_fails_or_is_skipped_anywhere_cannot_win_and_is_not_missing():
    times = {
        1: (1, "wrong", None),
        2: (1, "skipped", None),
        3: (2, 2, 2),
        4: (1.5, None, 2),
        5: (9, None, None),
    }
    (found,) = across(rows_of(times))
    assert (tiles(found.ranked), tiles(found.incomplete), tiles(found.contenders)) == ([3], [4, 5], [4])
    assert {"incomplete", "1 failed"} <= set(found.notes())


def test_a_problem_that_the_task_skips_is_left_out():
    (found,) = across(rows_of({1: (2, "skipped"), 2: (1, "skipped")}))
    assert (len(found.problems), tiles(found.ranked)) == (1, [2, 1])


def test_a_play_off_at_the_power_limit_does_not_favour_the_other_settings():
    rows = rows_of({1: (1, 1), 2: (1.02, 1.02), 3: (1.05, 1.05)})
    rows += [
        finalist(1 / ratio, 1.2e-3 * ratio, n=n, tile=tile)
        for n in (1, 2)
        for tile, ratio in ((1, 1), (2, 1.02))
    ]
    (found,) = across(rows)
    assert tiles(found.ranked) == [1, 2, 3]
    assert [score.mean for score in found.ranked] == pytest.approx([1, 1.02, 1.05])


def test_a_lead_that_unlinked_gpus_could_explain_is_a_tie():
    rows = rows_of({1: (1, 1)}, gpu_uuid="A") + rows_of({2: (1.02, 1.02), 3: (1.1, 1.1)}, gpu_uuid="B")
    (found,) = across(rows)
    assert (tiles(found.ties), found.notes()) == ([2], ["GPUs differ"])


def test_mistakes_are_named(tmp_path, capsys):
    with pytest.raises(UsageError, match="not above 0"):
        across(rows_of({1: (1, 1), 2: (2, 2)}, metrics={"spills": 0}), "spills")
    run = str(write_run(tmp_path / "run", rows_of({1: (1, None), 2: (None, 1)})))
    for axis, status, message in (
        ("tile", 2, "tile is being chosen"),
        ("m", 2, "no axis"),
        ("n", 1, "no setting"),
    ):
        assert main(["best", run, "--over", "tile", "--across", axis]) == status
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("has_experiment", [False, True])
def test_after_a_search_the_printed_command_measures_what_is_missing(
    has_experiment, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "tiled.py", TASK)
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("tune: {budget: all}\n")
    options = ["--config-dir", "conf", "experiment=mine"] * has_experiment
    for n, own in ((24, "1,4"), (64, "1,2,16")):
        sweep.tune(
            [*options, "task=tiled.py", f"n={n}", f"tile={own}", "tune.budget=9", *INLINE, "out=my run"]
        )
    best = ["best", "my run", "--across", "n", "--json", "one.json"]
    assert main(best) == 0
    shown = capsys.readouterr().out
    assert "4 settings ran on only some of the problems, and 2 of them could still win" in shown
    (command,) = (shlex.split(line)[3:] for line in shown.splitlines() if line.startswith("  python"))
    assert main(command) == 0
    assert sum(not one["settings_variant"] for one in sweep.load("my run").to_pylist()) == 10 + 2
    capsys.readouterr()
    assert main(best) == 0
    assert "could still win" not in capsys.readouterr().out
    assert sweep.best_setting("one.json", n=40) == {"tile": 4, "mode": "b"}
    assert sweep.best_setting("one.json", n=42) == {"tile": 2, "mode": "b"}
    assert sweep.best_setting("my run", n=64) == {"tile": 16, "mode": "b"}
    assert main([*best[:-1], "my run/best.json"]) == 2


def test_the_key_of_an_autotuned_kernel_changes_with_the_shape():
    times = {"A": (1, 1.1), "B": (1.5, 1)}
    rows = [
        row(time * 1e-3, n=n, **{"triton.kernel": "k", "triton.key": f"N={n}", "triton.config": config})
        for config, by_size in times.items()
        for n, time in enumerate(by_size, 1)
    ]
    (found,) = rank_across(find_best(table(rows), ["triton.config"]), ["n"])
    assert (len(found.problems), found.winner.point.labels["triton.config"]) == (2, "A")


def test_an_axis_that_changes_with_another_gets_a_warning(caplog):
    across([row(1e-3 * tile, n=n, m=2 * n, tile=tile) for n in (1, 2) for tile in (1, 2)])
    assert "no two problems differ only in n" in caplog.text


def test_a_setting_that_nearly_ties_where_it_ran_could_still_win():
    (ranking,) = across(rows_of({1: (1, 1), 2: (1.01, None), 3: (1.3, None)}))
    assert (tiles(ranking.incomplete), tiles(ranking.contenders)) == ([2, 3], [2])
