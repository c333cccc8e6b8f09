"""Tests of the winners of real searches, when a folder is reused or the objective is not the time."""

import json
from pathlib import Path

import pytest

import sweep
from commands import write_task
from results.inline_runs import INLINE
from sweep.analysis.best import find_best
from sweep.analysis.searches import trials
from sweep.cli.main import main

TASK = """
    @sweep.task(tune={"x": range(1, 6)})
    def slope(device, n: int = 1, impl: str = "new", x: int | None = 1):
        assert n == 1
        seconds = 1e-3 * (9 - (8 if x is None else x)) * (2 if impl == "old" else 1)
        return sweep.Case(run=int, measure=lambda count: seconds, bytes_processed=8, metrics={"flat": 1})
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "slope.py", TASK)


def tune(*overrides, task="slope.py"):
    sweep.tune([f"task={task}", "out=run", *INLINE, *overrides])
    return json.loads(Path("run/best.json").read_text())["winners"]


@pytest.mark.parametrize("rate", ["bytes_per_second", "flops_per_second"])
def test_a_search_for_the_lowest_rate_is_refused(rate):
    with pytest.raises(ValueError, match="would choose the slowest"):
        tune(f"tune.by={rate}")
    assert Path("run").exists() == (rate == "flops_per_second")  # which a metric might have been named


def test_the_winner_among_equal_values_is_the_one_that_meets_the_baseline():
    (winner,) = tune("tune.by=flat", "baseline.impl=old")
    assert (winner["best"], winner["speedup"]) == ({"x": 5}, pytest.approx(2))


def test_each_task_in_a_folder_keeps_what_it_was_tuned_by():
    write_task(Path("other.py"), TASK.replace("slope", "other").replace('"flat": 1', '"size": x'))
    tune()
    winners = tune("tune.by=size", task="other.py")
    assert [(winner["by"], winner["best"]["x"]) for winner in winners] == [("median_s", 5), ("size", 1)]


def test_a_search_of_an_edited_task_is_ranked_and_drawn_without_the_old_rows():
    tune()
    write_task(Path("slope.py"), TASK.replace("1e-3", "1e-2"))
    tune("x=1,2")
    (ranking,) = find_best(sweep.load("run"))
    assert [point.labels["x"] for point in ranking.ranked] == [2, 1]
    assert sorted(point.time_s for point in trials(ranking)) == pytest.approx([0.07, 0.08])


def test_a_problem_whose_settings_all_failed_fails_the_gate(capsys):
    tune("n=1,2", "x=1,2", "baseline.impl=old")
    assert main(["compare", "run"]) == 1
    assert "1 broken, 1 faster" in capsys.readouterr().out


def test_a_winning_none_is_returned():
    tune("x=null,1")
    assert sweep.best_setting("run") == {"x": None}


def test_of_many_equal_values_the_quickest_reach_the_play_off():
    (winner,) = tune("tune.by=flat", "x=range(-40,9)", "tune.budget=all")
    assert winner["best"] == {"x": 8}
