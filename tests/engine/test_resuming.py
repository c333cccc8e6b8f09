"""Tests of what a second command in the same folder measures, and of the rows that the run then holds."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sweep
from commands import environment, write_task
from results.inline_runs import INLINE, columns, new_rows, run, starts
from sweep.analysis.compare import compare
from sweep.cli.main import main
from sweep.engine.inline import InlineExecutor
from sweep.results import schema

TASK = """
    @sweep.task
    def mine(device, i: int = 0, label: str = ""):
        pathlib.Path("data.txt").read_text()
        return sweep.Case(run=lambda: None)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "mine.py", TASK)
    Path("data.txt").write_text("one")


def interrupted_after(count, *overrides):
    """Run a sweep that gets Ctrl-C after `count` jobs, and return its rows."""
    original_run = InlineExecutor.run

    def interrupted_run(self, source, record, tick):
        ticks = iter(range(count))

        def interrupting_tick():
            if next(ticks, None) is None:
                raise KeyboardInterrupt

        original_run(self, source, record, interrupting_tick)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InlineExecutor, "run", interrupted_run)
        with pytest.raises(KeyboardInterrupt):
            run(*overrides)
    return sweep.load("run")


def test_each_seed_is_measured_once_whatever_grid_it_is_in():
    run("task=mine.py", "seed=0")
    one = run("task=mine.py", "seed=1")
    assert columns(one, "seed", "settings_variant") == [(1, None)]
    two = run("task=mine.py", "seed=1,2")
    assert new_rows(one, two, "seed") == [(2,)]
    assert columns(two, "seed", "settings_variant") == [(1, "seed=1"), (2, "seed=2")]
    assert run("task=mine.py", "seed=2").equals(two)
    more = run("task=mine.py", "seed=2", "repeats=2")
    assert new_rows(two, more, "seed", "repeat", "settings_variant") == [(2, 1, "seed=2")]
    assert len(more["point_id"].unique()) == 1


def test_variants_keep_the_grids_order():
    assert run("task=mine.py", "seed=9,10,2")["seed"].to_pylist() == [9, 10, 2]


def test_a_run_knows_how_much_of_its_latest_plan_it_has_not_reached():
    grid = ("task=mine.py", "i=0,1,2", "repeats=2")
    assert schema.unmeasured_rows(interrupted_after(2, *grid)) == 4
    assert schema.unmeasured_rows(sweep.load("run/results.arrow")) == 4
    assert schema.unmeasured_rows(run("task=mine.py", "i=0")) == 0
    assert schema.unmeasured_rows(run(*grid)) == 0
    assert schema.unmeasured_rows(interrupted_after(1, *grid, "seed=1")) == 5


def test_stale_rows_count_as_unmeasured_and_never_share_a_point_with_fresh_ones():
    grid = ("task=mine.py", "i=0,1", "repeats=2")
    first = run(*grid)
    Path("data.txt").write_text("two")
    assert schema.unmeasured_rows(interrupted_after(0, *grid)) == 4
    Path("data.txt").write_text("one")
    assert run(*grid).equals(first)
    Path("data.txt").write_text("two")
    second = run("task=mine.py", "i=0")
    assert new_rows(first, second, "i", "repeat") == [(0, 0)]
    assert sorted(columns(second, "i", "repeat")) == [(0, 0), (1, 0), (1, 1)]
    assert [i for i, codes in columns(second, "i", "warnings") if "outdated" in codes] == [1, 1]
    assert new_rows(second, run(*grid), "i", "repeat") == [(0, 1), (1, 0), (1, 1)]


def test_compare_leaves_out_points_that_an_edited_task_never_ran():
    run("task=mine.py", "i=0,1,2")
    shutil.copytree("run", "before")
    write_task(Path("mine.py"), TASK.replace("lambda: None", "lambda: 1"))
    write_task(Path("other.py"), TASK.replace("def mine", "def other"))
    run("task=mine.py", "i=0")
    rows = run("task=other.py")
    assert [i for i, codes in columns(rows, "i", "warnings") if "outdated" in codes] == [1, 2]
    comparison = compare(sweep.load("before"), rows)
    assert [match.new.labels["i"] for match in comparison.matches] == [0]
    assert [point.labels["i"] for point in comparison.only_base] == [1, 2]
    assert "left out 2 points" in comparison.warnings[0]


def test_a_search_resumes_whole_and_after_a_change_keeps_no_stale_row():
    def tuned(*more):
        return sweep.tune(["task=mine.py", "tune.over=i", "tune.budget=all", "out=run", *INLINE, *more])

    first = tuned("i=0,1,2,3")
    assert len(first["settings_variant"].unique()) > 1
    assert starts(tuned("i=0,1,2,3")) == starts(sweep.load("run")) == starts(first)
    assert Path("run/command.txt").read_text().startswith("python -m sweep tune ")
    Path("data.txt").write_text("two")
    second = tuned("i=0,1")
    assert set(second["i"].to_pylist()) == {0, 1}
    assert not starts(second) & starts(first)


def test_rows_name_the_commit_and_whether_the_task_differs_from_it():
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(
            ["git", *identity, *arguments], check=True, capture_output=True, text=True
        ).stdout

    def state(out):
        return columns(run("task=mine.py", out=out), "git_commit", "git_dirty")[0]

    git("init")
    assert state("no commit") == (None, None)
    git("add", "data.txt")
    git("commit", "-m", "Data")
    assert state("untracked")[1] is True
    git("add", "mine.py")
    git("commit", "-m", "Task")
    assert state("clean") == (git("rev-parse", "HEAD").strip(), False)
    Path("data.txt").write_text("two")
    assert state("edited")[1] is True


def test_a_run_says_how_to_name_its_tasks_again(tmp_path):
    run("task=mine.py,latency")
    assert schema.task_specs(sweep.load("run")) == {
        "run": {"mine": f"{tmp_path}/mine.py:mine", "latency": "latency"}
    }


def test_escapes_in_labels_and_folders_do_not_reach_the_terminal(capsys, caplog):
    arguments = ["task=mine.py", "label='\x1b[31m'", "out='r\x1b[2J'", *INLINE]
    assert [main([*arguments, "dry_run=true"]), main(arguments), main(["report", "r\x1b[2J"])] == [0, 0, 0]
    interrupted_after(1, "task=mine.py", "i=0,1", "label='\x1b[31m'")
    assert "\x1b" not in "".join([*capsys.readouterr(), *caplog.messages])
    word = next(text for text in caplog.messages if "resume with" in text).split()[-2]
    assert subprocess.check_output(["bash", "-c", f"printf %s {word}"], text=True) == "label='\x1b[31m'"


def test_no_time_zone_database_is_needed(tmp_path):
    write_task(tmp_path / "slim/tzdata.py", "raise ImportError")
    script = f"""
        from sweep.cli.main import main
        for _ in range(2):
            assert main(["-m", "task=mine.py", "i=0,1", "out=run", *{INLINE}]) == 0
        for suffix in ("csv", "json", "parquet"):
            assert main(["export", "run", f"rows.{{suffix}}"]) == 0
    """
    slim = environment(PYTHONTZPATH="")
    slim["PYTHONPATH"] += ":slim"
    subprocess.run([sys.executable, write_task(tmp_path / "script.py", script)], env=slim, check=True)
    started = sweep.load("run")["started_at"][0].as_py()
    assert f"{started:%Y-%m-%d %H:%M:%S.%f}Z" in Path("rows.csv").read_text()
