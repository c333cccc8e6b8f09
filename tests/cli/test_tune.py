"""Test `sweep tune` on the CPU, with tasks that report their own times."""

import json
import re

import pytest

import sweep
from commands import QUICK_STOP, rows_of, run_sweep, write_task
from sweep.cli.main import main
from sweep.measure import benchmark
from sweep.measure.measurement import Measurement

BOWL = """
import itertools, math

@sweep.task(tune={"x": range(1, 21), "y": range(1, 21)}, where="x + y <= 36")
def bowl(device, n: int = 1, fault: str = "none", impl: str = "ours", x: int = 2, y: int = 3):
    seconds = 0.002 if impl == "theirs" else 1e-3 * (1 + (abs(x - 13) + 1.1 * abs(y - 7)) / 10)
    near_best, out, runs = abs(x - 13) + abs(y - 7) <= 1, np.zeros(1), itertools.count(1)
    time.sleep(0.04 * (fault == "slow"))
    if fault == "all" or pathlib.Path("broken").exists() or (fault == "mixed" and y == 8):
        raise RuntimeError("does not compile")
    if fault == "mixed" and y == 6:
        raise sweep.Skip("does not fit")
    if fault == "crash" and x == 13:
        os._exit(1)
    if (stop := pathlib.Path("stop")).exists() and (x, y) == (13, 7):
        stop.unlink()
        os.kill(os.getpid(), signal.SIGINT)

    def measure(count):
        is_race = fault == "race" and near_best and next(runs) % 10 == 0
        out[0] = 2 if is_race or (fault == "mixed" and x == 13) else 1
        return seconds

    metrics = {"waste": abs(x - 4) + abs(y - 15) - 5}
    return sweep.Case(lambda: measure(1), output=out, expected=np.ones(1), measure=measure, metrics=metrics)
"""
TASK = ("task=bowl.py", "device=cpu", "stop=count", "stop.batch=1")


@pytest.fixture
def tune(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "bowl.py", BOWL)

    def command(*arguments, out="tuned", status=0, samples=2, warmups=0):
        settings = (
            "cluster.address=inline",
            f"out={out}",
            f"stop.samples={samples}",
            f"stop.warmups={warmups}",
        )
        assert main(["tune", *TASK, *settings, *arguments]) == status
        return capsys.readouterr()

    return command


def tried(out="tuned", variant=None, **fixed):
    """List the (x, y) settings that were measured, in order."""
    rows = [
        row for row in rows_of(out) if row["settings_variant"] == variant and fixed.items() <= row.items()
    ]
    return [(row["x"], row["y"]) for row in sorted(rows, key=lambda row: row["started_at"])]


def winners(out="tuned"):
    with open(f"{out}/best.json") as file:
        return json.load(file)["winners"]


def test_tune_finds_the_best_runs_a_play_off_and_seeds_the_next_problem(tune):
    printed = tune("n=1,1000", "tune.budget=40")
    assert [winner["best"] for winner in winners()] == [{"x": 13, "y": 7}] * 2
    assert (winners()[0]["time_s"], winners()[0]["default_ratio"]) == pytest.approx((1e-3, 2.54))
    assert sweep.best_setting("tuned", n=500) == {"x": 13, "y": 7}
    first, second = tried(n=1), tried(n=1000)
    assert (len(first), len(second), first[0]) == (40, 40, (2, 3))
    assert second[:2] == [(2, 3), (13, 7)]
    assert all(x + y <= 36 for x, y in first + second)
    finalists = tried(variant="play-off", n=1)
    assert len(finalists) == 5  # the fifth best is too far behind
    assert {(2, 3), (13, 7)} < set(finalists)
    assert "x=13 y=7" in printed.out
    assert "best so far 1.000 ms" in printed.err
    assert "[91/91]" in printed.err


def test_best_gives_the_same_file(tune):
    tune("tune.budget=12")
    assert main(["best", "tuned", "--json", "again.json"]) == 0
    with open("again.json") as file:
        assert json.load(file)["winners"] == winners()


def test_the_seed_decides_the_search_and_a_larger_budget_continues_it(tune):
    for out, seed in (("one", 1), ("same", 1), ("other", 2)):
        tune("tune.budget=15", f"seed={seed}", out=out)
    assert tried("one") == tried("same") != tried("other")
    before = rows_of("one")
    tune("tune.budget=15", "seed=1", out="one")
    assert rows_of("one") == before
    tune("tune.budget=45", "seed=1", out="one")
    assert (len(tried("one")), tried("one")[:15]) == (45, tried("same"))
    assert winners("one")[0]["best"] == {"x": 13, "y": 7}


def test_an_interrupted_search_resumes(tune, tmp_path):
    (tmp_path / "stop").touch()
    assert "python -m sweep tune " in tune("tune.budget=40", status=130).err
    before = tried()
    assert 0 < len(before) < 40
    assert not (tmp_path / "tuned/best.json").exists()
    tune("tune.budget=40")
    assert (len(tried()), tried()[: len(before)]) == (40, before)


def test_failures_are_rows_and_wrong_ones_stand_out(tune):
    printed = tune("fault=mixed", "x=12,13,14", "y=5,6,7,8", "tune.budget=all")
    assert {row["status"] for row in rows_of("tuned")} == {"ok", "wrong", "error", "skipped"}
    assert winners()[0]["best"] in ({"x": 12, "y": 7}, {"x": 14, "y": 7})
    assert re.search(r"^WRONG: 2 settings with x=13: ", printed.out, re.MULTILINE)


def test_a_race_in_one_run_of_ten_cannot_win(tune):
    tune("fault=race", "x=range(11,16)", "y=range(5,10)")
    wrong = {(row["x"], row["y"]) for row in rows_of("tuned") if row["status"] == "wrong"}
    assert wrong == {(13, 7), (12, 7), (14, 7), (13, 6), (13, 8)}
    assert winners()[0]["best"] in ({"x": 11, "y": 7}, {"x": 15, "y": 7})


def test_a_problem_without_a_winner_fails_the_command_but_not_other_problems(tune):
    printed = tune("fault=none,all", "tune.budget=3", status=1)
    assert [winner["group"]["fault"] for winner in winners()] == ["none"]
    assert re.search(r"No winner for bowl .*fault=all", printed.out)
    assert "Winners:" in printed.out


def test_settings_that_all_failed_are_tried_again(tune, tmp_path):
    (tmp_path / "broken").touch()
    tune("tune.budget=3", status=1)
    assert winners() == []
    (tmp_path / "broken").unlink()
    tune("tune.budget=3")
    assert len(winners()) == 1


def test_an_edited_task_or_narrowed_space_gets_its_own_winner(tune, tmp_path):
    tune("x=12,13", "y=7")
    tune("x=10,11", "y=7")
    assert winners()[0]["best"] == {"x": 11, "y": 7}
    tune("x=12,13", "y=7")
    assert winners()[0]["best"] == {"x": 13, "y": 7}
    write_task(tmp_path / "bowl.py", BOWL.replace("1e-3", "1e-2"))
    tune("x=10,11", "y=7")
    assert (winners()[0]["best"], winners()[0]["time_s"]) == ({"x": 11, "y": 7}, pytest.approx(0.012))


def test_slow_settings_are_dropped_but_not_when_a_metric_is_minimised(tune):
    tune("tune.budget=15", samples=30, warmups=5)
    dropped = [row for row in rows_of("tuned") if "dropped" in row["warnings"]]
    assert dropped
    assert all(row["median_s"] > 1.2e-3 and len(row["samples_s"]) < 30 for row in dropped)
    assert {row["settings_variant"] for row in dropped} == {None}
    tune("tune.budget=40", "tune.by=waste", out="thrifty", samples=30, warmups=5)
    assert not any("dropped" in row["warnings"] for row in rows_of("thrifty"))
    assert winners("thrifty")[0]["best"] == {"x": 4, "y": 15}


@pytest.mark.parametrize(("by", "drops"), [("median_s", True), ("waste", False)])
def test_a_play_off_at_the_power_limit_drops_finalists_only_if_time_is_minimised(
    tune, monkeypatch, by, drops
):
    monkeypatch.setattr(Measurement, "is_power_limited", True)
    monkeypatch.setattr(benchmark, "SUSTAINED_PLAY_OFF_S", (0, 0.06))
    tune("x=13,20", "y=7", f"tune.by={by}")
    reasons = {row["stop_reason"] for row in rows_of("tuned") if row["settings_variant"] == "play-off"}
    assert reasons == {"sustained", "dropped" if drops else "sustained"}


def test_only_the_winner_is_paired_with_the_baseline(tune):
    printed = tune("x=12,13", "y=6,7", "baseline.impl=theirs")
    paired = [row for row in rows_of("tuned") if row["baseline"] == "impl=theirs"]
    assert [(row["x"], row["y"], row["speedup"]) for row in paired] == [(13, 7, pytest.approx(2))]
    assert winners()[0]["speedup"] == pytest.approx(2)
    assert "impl=theirs" in printed.out


def test_a_time_budget_ends_the_search_and_is_not_renewed_on_resume(tune):
    tune("fault=slow", "tune.budget=0.6s")
    before = rows_of("tuned")
    assert 1 <= len(tried()) < 16
    assert tried(variant="play-off")
    tune("fault=slow", "tune.budget=0.6s")
    assert rows_of("tuned") == before


def test_it_starts_from_a_plain_grid_of_another_size(tune):
    assert main(["-m", *TASK, "cluster.address=inline", "x=1,13,20", "y=1,7", "out=grid"]) == 0
    assert sweep.best_setting("grid", n=7) == {"x": 13, "y": 7}
    tune("n=64", "tune.budget=2", "tune.start_from=grid")
    assert tried() == [(2, 3), (13, 7)]
    assert "has no ok row" in tune("x=4,5", "tune.start_from=grid", out="unrelated", status=2).err


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("tune.by=wast", "did you mean 'waste'"),
        ("tune.by=energy_j", "energy.time"),
        ("tune.start_from=nowhere", "tune.start_from: nowhere does not exist"),
        ("seed=1,2", "give one value"),
    ],
)
def test_a_usage_error_names_its_cause(tune, mistake, message):
    assert message in tune(mistake, status=2).err


def test_a_best_json_of_the_users_own_is_kept(tune, tmp_path):
    (tmp_path / "best.json").write_text("{}")
    assert "would be lost" in tune(out=".", status=2).err
    assert (tmp_path / "best.json").read_text() == "{}"


def test_a_dry_run_lists_the_problems(tune, tmp_path):
    lines = tune("n=1,2", "y=1,2", "dry_run=true").out.splitlines()
    assert "n=2" in lines[1]
    assert "x=1,2,...,20 y=1,2" in lines[1]
    assert lines[2] == "2 problems on device=cpu: up to 100 settings each"
    assert not (tmp_path / "tuned").exists()


def test_python_tunes_a_function_that_declares_nothing(tmp_path):
    @sweep.task
    def spin(device, mode: str = "a", fused: bool = False):
        return sweep.Case(lambda: None, measure=lambda count: 1e-3 * (3 - fused - (mode == "b")))

    axes = ["tune.over=mode,fused", "mode=a,b,c", "fused=false,true"]
    rows = sweep.tune(
        [*axes, *QUICK_STOP, "device=cpu", "cluster.address=inline", f"out={tmp_path}"], task=spin
    )
    assert rows["settings_variant"].null_count == 6
    assert sweep.best_setting(tmp_path) == {"mode": "b", "fused": True}


def test_two_ray_workers_share_a_search_and_survive_a_crashing_setting(tmp_path):
    write_task(tmp_path / "bowl.py", BOWL)
    arguments = ("fault=crash", "x=9,10,11,12,13", "y=7", "cluster.workers=2", "out=tuned")
    run_sweep("tune", *TASK, *arguments, cwd=tmp_path)
    assert [row["x"] for row in rows_of(tmp_path / "tuned") if row["status"] == "crashed"] == [13]
    assert winners(tmp_path / "tuned")[0]["best"] == {"x": 12, "y": 7}
