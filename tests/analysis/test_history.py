"""Tests of the steps that `sweep history` finds, and of what it blames for them."""

import json
import math
import random
import re
import shutil
import subprocess

import pytest

from commands import QUICK_STOP, ROOT, rows_of, write_task
from planted_steps import count_found
from report.synthetic import CPU, at, paired, row, table, write_run
from sweep.analysis.history.steps import find_history
from sweep.cli.main import main
from sweep.report import history as words


def commit(number):
    return f"{number:02d}" * 20


COMMITS = {
    commit(number): {"parent": commit(number - 1), "time": -number, "subject": f"Change {number}"}
    for number in range(40)
}


def nightly(times, changes=lambda night: {}, noise=0.002, build=row):
    """Build a row for each night's commit, leaving out the nights whose time is None."""
    draw = random.Random(1)
    rows = []
    for night, time_s in enumerate(times):
        if time_s is not None:
            values = {"run": f"night {night}", "started_at": at(night), **changes(night)}
            ours = {"git_commit": commit(night), **values.pop("ours", {})}
            rows.append(build(time_s=1e-3 * time_s * math.exp(draw.gauss(0, noise)), ours=ours, **values))
    return rows


def steps_of(rows):
    """Return each step as its place, with hashes cut to two digits, its change in percent and its cause."""
    steps = find_history(table(rows), COMMITS).steps
    places = [re.sub(r"(\d\d)\d{10}", r"\1", words.place(step)) for step in steps]
    return [
        (place, round(100 * step.ratio - 100), words.cause(step))
        for place, step in zip(places, steps, strict=True)
    ]


def test_planted_steps_are_found_and_an_unchanged_history_has_none():
    found, reported = count_found(0, 0.02, points=40)
    assert 38 <= found <= reported <= 40
    assert count_found(1, 0, points=40) == (0, 0)


def test_steps_name_their_commits_with_the_worst_first_whatever_the_dates_and_the_order_of_rows():
    rows = nightly([1] * 8 + [0.9] * 8 + [0.99] * 8 + [1.188] * 8)[::-1]
    assert steps_of(rows) == [("24", 20, "Change 24"), ("16", 10, "Change 16"), ("08", -10, "Change 8")]
    low, high = find_history(table(rows), COMMITS).steps[0].interval
    assert 1.19 < low < 1.2 < high < 1.21


def test_a_failed_or_unmeasured_commit_widens_the_range_and_a_reused_one_does_not():
    times = [1] * 6 + [1.1] * 6
    assert steps_of(nightly(times, lambda night: {"status": "error"} if night == 6 else {})) == [
        ("05..07", 10, "up to: Change 7")
    ]
    assert steps_of(nightly([1, 1, None, None, 1.1, 1.1]))[0][0] == "01..04"
    assert steps_of(nightly(times, lambda night: {"warnings": ["reused"] * (night in (4, 5))}))[0][0] == "06"


def test_a_step_near_the_noise_gets_a_range_that_holds_it():
    ((place, _, _),) = steps_of(nightly([1] * 20 + [1.02] * 20, noise=0.01))
    before, after = map(int, place.split(".."))
    assert before < 20 <= after


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({}, {"driver_version": "590.2"}, "driver 580.1 to 590.2"),
        ({}, {"gpu_name": "GPU B"}, "GPU GPU A to GPU B"),
        ({"gpu_uuid": "GPU-1"}, {"gpu_uuid": "GPU-2"}, "GPU-1 to GPU-2, of the same model"),
        (
            {"ours": {"libraries": ["triton 3.5"]}},
            {"ours": {"libraries": ["triton 3.6"]}},
            "triton 3.5 to 3.6",
        ),
        ({}, {"warnings": ["shared_gpu"]}, "GPU use exclusive to shared"),
    ],
)
def test_a_change_of_environment_is_not_blamed_on_a_commit(before, after, cause):
    rows = nightly([1] * 8 + [1.05] * 8 + [1.155] * 8, lambda night: before if night < 8 else after)
    assert steps_of(rows) == [("16", 10, "Change 16"), ("08", 5, f"not a commit: {cause}")]


def test_a_change_of_environment_does_not_take_the_blame_for_a_later_commit():
    """On a CPU, neither release's nights are enough to show a step alone."""
    rows = nightly([1, 1.1, 1.1, 1.32, 1.32], lambda night: CPU | {"sweep_version": f"0.{night > 1:d}"}, 0)
    assert [(place, cause) for place, _, cause in steps_of(rows)] == [("02..04", "up to: Change 4")]


def test_a_library_that_a_commit_starts_to_use_is_no_change_of_environment():
    rows = nightly([1] * 4 + [1.1] * 4, lambda night: {"ours": {"libraries": ["triton 3.6"] * (night > 3)}})
    assert steps_of(rows) == [("04", 10, "Change 4")]


def test_gpus_that_take_turns_make_no_step():
    times = [(1 + 0.015 * (night % 3)) * (1.15 if night >= 21 else 1) for night in range(39)]
    assert steps_of(nightly(times, lambda night: {"gpu_uuid": f"GPU-{night % 3}"})) == [
        ("21", 15, "Change 21")
    ]


def test_pairs_show_a_step_that_noisy_times_hide_even_at_the_first_commit():
    def pair(night):
        return {"speedup": 1 / (1.01 if night < 20 else 1.03), "baseline": f"git={commit(0)}"}

    rows = nightly([None] + [1] * 39, pair, noise=0.05, build=paired)
    assert steps_of(rows) == [("20", 2, "Change 20"), ("01", 1, "Change 1")]


def test_pairs_with_each_commits_parent_show_a_step_once():
    def pair(night):
        return {"speedup": 1 / 1.05 if night == 6 else 1, "baseline": f"git={commit(night - 1)}"}

    assert steps_of(nightly([None] + [1] * 5 + [1.05] * 6, pair, build=paired)) == [("06", 5, "Change 6")]


def test_a_baseline_that_is_no_commit_neither_hides_a_step_nor_makes_one():
    rows = nightly([1] * 8 + [1.1] * 16, lambda night: {"speedup": 1 if night < 16 else 1.2}, build=paired)
    assert steps_of(rows) == [("08", 10, "Change 8")]


def test_a_step_without_a_new_commit_blames_none():
    rows = nightly([1] * 5 + [1.1] * 5, lambda night: {"ours": {"git_commit": commit(3)}})
    assert steps_of(rows) == [("03", 10, "not a commit: the same code measured differently")]


def test_runs_of_every_format_are_read_and_exported_together(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runs = [
        str(shutil.copytree(path.parent, f"run {number}"))
        for number, path in enumerate((ROOT / "tests/fixtures").rglob("results.arrow"))
    ]
    assert main(["history", *runs, "--out", "page"]) == 0
    assert "No commit is recorded for" in capsys.readouterr().out
    assert main(["export", *runs, "all.csv"]) == 0
    assert all(f'"{run}"' in (tmp_path / "all.csv").read_text() for run in runs)


def test_one_run_of_one_commit_says_what_is_missing(tmp_path, capsys):
    assert main(["history", str(write_run(tmp_path / "run", nightly([1])))]) == 0
    assert "git=A..B" in capsys.readouterr().out


def test_a_range_of_real_commits_gives_the_culprit_with_its_subject_as_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    subject = "Tune é </script><b>it</b> \x1b[31m"
    task = "@sweep.task\ndef b(device):\n    return sweep.Case(int, measure=lambda count: {} / 1000)\n"
    subprocess.run(["git", "init", "-q"], check=True)
    for message, time_s in (
        ("Start", 1.0),
        ("Tidy", "1.00"),
        ("Break", "1 / 0"),
        ("Mend", "1.000"),
        (subject, 2.0),
        ("End", 2.0),
    ):
        write_task(tmp_path / "b.py", task.format(time_s))
        subprocess.run(["git", "add", "b.py"], check=True)
        subprocess.run(
            [
                "git",
                "-c",
                "user.name=x",
                "-c",
                "user.email=x",
                "commit",
                "-q",
                "--allow-empty",
                "-m",
                message,
            ],
            check=True,
        )
    arguments = [
        "-m",
        "task=b.py",
        "git=HEAD~5..HEAD",
        "baseline.git=HEAD~5",
        "device=cpu",
        "cluster.address=inline",
    ]
    assert main([*arguments, *QUICK_STOP, "out=year"]) == 1
    hashes = [row["git"][:12] for row in rows_of(tmp_path / "year")]
    capsys.readouterr()
    assert main(["history", "year"]) == 0
    _, step, *rest = capsys.readouterr().out.splitlines()
    assert re.fullmatch(rf"b +2\.00x .* {hashes[3]} +Tune é </script><b>it</b> \\x1b\[31m", step)
    assert f"at 1 commit: {hashes[1]}." in rest[-1]
    page = (tmp_path / "year/history.html").read_text()
    assert "<b>it" not in page
    data = json.loads(re.search(r'id="history-data">(.*?)</script>', page)[1])
    assert data["charts"][0]["y"] == [1, None, 1, 2, 2]
