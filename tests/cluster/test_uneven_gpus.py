"""Tests of grids, searches and comparisons on GPUs of one model that differ in speed."""

import json
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest

import sweep
from cluster.fake.cluster import FakeCluster
from cluster.fake.hardware import FakeGpu
from sweep.analysis.best import find_best
from sweep.analysis.compare import compare
from sweep.analysis.rows import Rows
from sweep.cli.main import main
from sweep.engine.run import Run
from sweep.engine.tuning.problem_records import ProblemRecords
from sweep.results import schema

TASK = """
import sweep

@sweep.task(tune={"tile": range(12)})
def tiled(device, n: int = 1, tile: int = 11, unroll: int = 0):
    is_wrong = n == 13 and next(runs) == 3
    seconds = 1e-3 * n * (1 + 0.01 * (tile > 0) + 0.0001 * tile) * (1 + 0.01 * unroll) * WORK
    return device.fake.case(seconds, fault="wrong" if is_wrong else "none")

runs = iter(range(1, 100))
WORK = 1
"""
GRID = ("task=tiled.py", "stop=count", "n=1,2,3", "tile=0,1,2,3", "unroll=0,1")


@pytest.fixture(autouse=True)
def task(fake):
    Path("tiled.py").write_text(TASK)


def cluster_of(*slowdowns, name="GPU"):
    cluster = FakeCluster()
    cluster.add_node(*(FakeGpu(slowdown=one, uuid=f"{name}-{one}") for one in slowdowns))
    return cluster


def uneven(name="GPU"):
    return cluster_of(1.03, 1.02, 1.015, 1.0, name=name)


def winners(run, over):
    return {ranking.winner.labels[over] for ranking in find_best(sweep.load(run), [over])}


def forget_calibration(run):
    """Make the run like one of a release that did not calibrate."""
    for path, empty in ((f"{run}/plan.arrow", []), (f"{run}/results.arrow", {})):
        table = schema.with_metadata(pa.ipc.open_file(Path(path).read_bytes()).read_all(), calibration=empty)
        with pa.ipc.new_file(path, table.schema) as file:
            file.write_table(table)


def test_the_winner_is_right_over_any_axis_and_the_rows_stay_as_measured(capsys):
    rows = uneven().run(*GRID, "out=run")
    assert len(rows) == len({row["point_id"] for row in rows}) == 24
    for row in rows:
        if row["tile"] == row["unroll"] == 0:
            assert row["median_s"] == pytest.approx(1e-3 * row["n"] * float(row["gpu_uuid"][4:]))
    for run in ("run", "run/results.arrow"):
        assert winners(run, "tile") == winners(run, "unroll") == {0}
    margins = [r.ratio(r.runner_up) for r in find_best(sweep.load("run"), ["unroll"])]
    assert margins == pytest.approx([1.01] * 12)
    assert main(["best", "run", "--over", "unroll"]) == 0
    shown = capsys.readouterr().out
    assert "corrected for the measured differences between GPUs" in shown
    assert "could explain" not in shown


def test_the_settings_of_a_problem_stay_on_one_gpu_and_calibration_is_cheap():
    cluster = uneven()
    rows = cluster.run("task=tiled.py", "stop=count", "unroll=range(32)", "tile=0,1,2,3", "out=run")
    gpus = Counter(unroll for unroll, _ in {(row["unroll"], row["gpu_uuid"]) for row in rows})
    assert sum(count > 1 for count in gpus.values()) <= 3
    assert 128 + 3 <= len(cluster.starts) <= 128 * 1.05


def test_one_gpu_of_each_model_times_nothing_twice(fake):
    fake.add_node("Alpha", "Beta")
    fake.run(*GRID, "out=run")
    fake.run(*GRID, "repeats=2", "out=run")
    assert len(fake.starts) == 48


def test_a_resumed_run_links_the_gpus_of_an_earlier_release_that_are_gone():
    uneven("old").run(*GRID[:-1], "unroll=0", "out=run")
    forget_calibration("run")
    later = cluster_of(0.985, name="new")
    later.run(*GRID[:-1], "unroll=0", "out=run")
    assert not later.starts
    later.run(*GRID[:-1], "unroll=1", "out=run")
    assert len(later.starts) == 12 + 4
    assert winners("run", "unroll") == {0}
    later.run(*GRID[:-1], "unroll=2", "out=run")
    assert len(later.starts) == 24 + 4
    assert winners("run", "unroll") == {0}


def test_a_run_that_is_killed_before_its_merge_keeps_its_calibration(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Run, "_merge", lambda *_, **__: sys.exit("killed"))
        with pytest.raises(SystemExit):
            uneven().run(*GRID, "out=run")
    assert not Path("run/results.arrow").exists()
    margins = [r.ratio(r.runner_up) for r in find_best(sweep.load("run"), ["unroll"])]
    assert margins == pytest.approx([1.01] * 12)


def test_a_process_for_each_point_is_calibrated_too():
    uneven().run(*GRID, "cluster.isolation=point", "out=run")
    assert winners("run", "unroll") == {0}


def test_a_point_that_is_wrong_when_timed_again_is_reported_as_wrong():
    rows = cluster_of(1.0, 1.01).run(*GRID[:2], "n=13", "tile=0,1", "out=run")
    assert sorted(row["status"] for row in rows) == ["ok", "wrong"]


def test_a_small_grid_whose_times_are_far_apart_times_nothing_twice():
    cluster = uneven()
    cluster.run(*GRID[:2], "n=1,2,4,8", "out=run")
    assert len(cluster.starts) == 4


def test_rows_without_calibration_say_that_the_gpus_could_explain_a_margin(capsys):
    uneven().run(*GRID[:2], "tile=range(8)", "out=run")
    forget_calibration("run")
    assert main(["best", "run", "--json", "best.json"]) == 0
    assert "different GPUs could explain" in capsys.readouterr().out
    (entry,) = json.loads(Path("best.json").read_text())["winners"]
    assert "GPUs differ" in entry["notes"]
    assert {"tile": 0} in [entry["best"], *entry["ties"]]
    assert main(["report", "run"]) == 0
    assert "different GPUs could explain" in Path("run/report.html").read_text()


@pytest.mark.parametrize(("slowest", "is_named"), [(1.03, False), (1.1, True)])
@pytest.mark.parametrize("repeats", [1, 3])
def test_a_clearly_slower_gpu_is_named(slowest, is_named, repeats, capsys):
    cluster_of(1.0, 1.01, 1.02, slowest).run(*GRID, f"repeats={repeats}", "out=run")
    if repeats > 1:
        forget_calibration("run")
    assert main(["report", "run"]) == 0
    for text in (capsys.readouterr().err, Path("run/report.html").read_text()):
        assert ("The GPU GPU-1.1 on node1 is 8.9% slower" in text) == is_named
        assert text.count("slower than the median") == is_named


def test_two_runs_on_the_same_gpus_are_compared_without_their_differences():
    uneven().run(*GRID, "out=base")
    uneven().run(*GRID, "seed=1", "out=new")
    matches = compare(sweep.load("base"), sweep.load("new")).matches
    assert any(abs(one.new.time_s / one.base.time_s - 1) > 0.02 for one in matches)
    assert [one.ratio for one in matches] == pytest.approx([1] * 24)
    assert not any(one.gpus.allowance for one in matches)


@pytest.mark.parametrize(("work", "verdict"), [(1, "unsure"), (1.05, "slower")])
def test_a_run_on_another_gpu_is_slower_only_beyond_what_gpus_could_explain(work, verdict):
    cluster_of(1.0).run(*GRID[:2], "repeats=9", "out=base")
    Path("tiled.py").write_text(TASK.replace("WORK = 1", f"WORK = {work}"))
    cluster_of(1.03).run(*GRID[:2], "repeats=9", "out=new")
    comparison = compare(sweep.load("base"), sweep.load("new"))
    assert [one.verdict for one in comparison.matches] == [verdict]
    assert any("different GPUs could explain" in text for text in comparison.warnings) == (work == 1)


def tune(cluster, *overrides):
    cluster.run("task=tiled.py", "stop=count", "out=run", *overrides, command=sweep.tune)
    return [entry["best"]["tile"] for entry in json.loads(Path("run/best.json").read_text())["winners"]]


def test_a_search_finds_a_winner_that_ran_on_the_slowest_gpu_and_resumes_as_finished():
    assert tune(uneven(), "tile=range(24)") == [0]
    searched = [row for row in sweep.load("run").to_pylist() if not row["settings_variant"]]
    assert sorted(row["tile"] for row in searched) == list(range(24))
    assert 0 not in [row["tile"] for row in sorted(searched, key=lambda row: row["median_s"])[:5]]
    later = uneven("new")
    assert tune(later, "tile=range(24)") == [0]
    assert not later.starts


def test_a_search_that_was_stopped_in_its_play_off_keeps_its_finalists(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ProblemRecords, "finish", lambda *_: None)  # as if it had been stopped just before
        uneven().run("task=tiled.py", "stop=count", "out=run", "tile=range(24)", command=sweep.tune)
    later = uneven()
    assert tune(later, "tile=range(24)") == [0]
    assert not later.starts


def test_a_search_that_goes_on_with_another_gpu_corrects_its_stored_times():
    assert tune(cluster_of(1.03), "tile=0,1") == [0]
    assert tune(cluster_of(1.0)) == [0]


def test_each_problem_of_a_search_has_its_own_gpus_linked_before_its_play_off():
    assert tune(cluster_of(1.01, 1.03, 1.015, 1.0), "n=1,2") == [0, 0]


def test_a_gpu_that_fails_before_its_calibration_is_linked_through_its_own_points():
    cluster = cluster_of(1.03, 1.01, 1.02, 1.0, 1.015)
    failing = cluster.nodes[0].gpus[2]
    cluster.when(lambda: len(cluster.starts) >= 6, lambda: setattr(failing, "fault", "error"))
    rows = cluster.run(*GRID, "baseline.unroll=1", "out=run")
    assert {row["status"] for row in rows} == {"ok"}
    speeds = Rows(sweep.load("run")).gpu_speeds
    assert speeds.overall.slowdown(failing.uuid) == pytest.approx(1.02)
