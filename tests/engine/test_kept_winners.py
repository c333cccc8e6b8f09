"""No later command in a search's folder loses or rewrites the winner of a problem that it did not solve."""

import json
import re
from pathlib import Path

import pytest

import sweep
from commands import write_task
from results.inline_runs import INLINE
from sweep.cli.main import main
from sweep.results import files, schema

TASK = """
    @sweep.task(tune={"x": (1, 2, 3), "y": (1, 2)})
    def slope(device, n: int = 1, x: int = 1, y: int = 1):
        size = "large" if (n, x) == (9, 1) else x + y / 4
        out = np.zeros(1)

        def measure(count=1):
            out[0] = 1 + (x > 3)
            return 1e-3 * (9 - x - y / 2)

        return sweep.Case(measure, output=out, expected=np.ones(1), measure=measure, metrics={"size": size})
"""
FASTEST, SMALLEST = {"x": 3, "y": 2}, {"x": 1, "y": 1}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "slope.py", TASK)


def command(word, *overrides, out="run", status=0):
    assert main([word, "task=slope.py", f"out={out}", *INLINE, *overrides]) == status


def entries(path="run/best.json"):
    return json.loads(Path(path).read_text())["winners"]


def tune(*overrides, status=0):
    command("tune", *overrides, status=status)
    return entries()


def listed(run="run"):
    """Return the winners that `sweep best --json` writes for a run."""
    assert main(["best", run, "--json", "listed.json"]) == 0
    return entries("listed.json")


def as_format_2():
    """Remove the metadata that format 2 lacks from the run's files."""
    for path in (Path("run/plan.arrow"), Path("run/results.arrow")):
        table = files.read_arrow(path)
        new = (b"sweep.problems", b"sweep.grid_failures")
        metadata = {key: text for key, text in table.schema.metadata.items() if key not in new}
        files.write_arrow(table.replace_schema_metadata(metadata), path)
        assert schema.read_metadata(files.read_arrow(path), "problems", None) is None


def test_a_typo_keeps_the_winners_and_a_repair_replaces_only_its_own(capsys):
    before = tune("n=1,2")
    write_task(Path("slope.py"), TASK.replace("sweep.Case", "sweep.Cas"))
    assert tune("n=1,2", status=1) == before
    assert "earlier commands are kept" in capsys.readouterr().out
    write_task(Path("slope.py"), TASK.replace("9 - x", "9 + x"))
    kept, new = tune("n=1")
    assert (kept, new["best"]) == (before[1], {"x": 1, "y": 2})
    assert new["source_hash"] != kept["source_hash"]
    assert main(["best", "run", "--json", "run/best.json"]) == 0
    assert entries() == [kept, new]


def test_text_in_the_objective_costs_only_its_own_setting():
    (first,) = tune("tune.by=size")
    for _ in range(2):  # the second reads the rows back from a column of text
        kept, new = tune("tune.by=size", "n=9")
        assert (kept, new["best"], new["value"]) == (first, {"x": 2, "y": 1}, 2.25)
    assert listed() == [kept, new]


@pytest.mark.parametrize("is_older", [False, True])
def test_each_problem_keeps_its_objective_and_axes(is_older):
    (first,) = tune("tune.by=size")
    if is_older:
        as_format_2()
        assert listed("run/results.arrow") == listed() == [first]
    tune("n=2")
    tune("n=4", "tune.over=x")
    winners = tune("n=1", "tune.over=x")  # its finalists were finalists of the first search too
    assert winners[0] == first
    assert [(one["by"], one["best"]) for one in winners] == [
        ("size", SMALLEST),
        ("median_s", FASTEST),
        ("median_s", {"x": 3}),
        ("median_s", {"x": 3}),
    ]
    command("-m", "n=2", "x=3", "y=2")
    assert main(["report", "run", "--out", "merged"]) == 0
    assert entries() == winners
    assert sorted(map(str, listed())) == sorted(map(str, listed("merged"))) == sorted(map(str, winners))
    page = Path("merged/report.html").read_text()
    assert "lowest size" in page
    assert "second fastest" in page
    for run in ("run", "merged"):
        assert [sweep.best_setting(run, n=n) for n in (1, 2, 4)] == [SMALLEST, FASTEST, {"x": 3}]
        assert sweep.best_setting(run, n=1, y=1) == {"x": 3}


def test_another_objective_counts_only_once_it_has_a_winner():
    before = tune("x=1,2")
    assert tune("tune.by=typo", "x=range(-9,3)", status=2) == before
    assert (listed()[0]["by"], listed()[0]["best"]) == ("median_s", before[0]["best"])
    assert tune("tune.by=size")[0]["best"] == listed()[0]["best"] == SMALLEST


def test_an_interrupted_problem_has_its_own_objective_in_an_older_folder():
    write_task(
        Path("slope.py"),
        TASK.replace("out = np", "n == x == 2 and os.kill(os.getpid(), signal.SIGINT)\n        out = np"),
    )
    before = tune("tune.by=size")
    as_format_2()
    assert tune("n=2", status=130) == before
    assert [(one["group"]["n"], one["by"]) for one in listed()] == [(1, "size"), (2, "median_s")]


def test_a_task_that_gains_an_axis_answers_the_same_call():
    tune("n=1,2")
    write_task(
        Path("slope.py"), TASK.replace("n: int = 1", "n: int = 1, m: int = 4").replace("9 - x", "9 + x")
    )
    assert len(tune("n=1")) == 3
    assert [sweep.best_setting("run", n=n) for n in (1, 2)] == [{"x": 1, "y": 2}, FASTEST]


def test_a_damaged_file_is_set_aside_and_written_again():
    before = tune()
    Path("run/best.json").write_text(Path("run/best.json").read_text()[:90])
    assert tune("n=2")[:1] == before
    assert len(list(Path("run").glob("damaged-*-best.json"))) == 1


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("n", [1, 2])
def test_compare_ignores_a_searchs_failures_but_not_a_grids(n, is_older):
    command("-m", out="base")
    tune("x=1,2,4")
    if is_older:
        as_format_2()
    gate = ["compare", "base", "run", "--threshold", "50%"]
    assert main(gate) == 0
    command("-m", f"n={n}", "x=5", status=1)
    assert main(gate) == 1
    tune("n=3")
    assert main(["compare", "base", "run/results.arrow"]) == 1


def test_a_kept_winner_must_meet_a_constraint_that_was_added_since():
    tune("n=1,2")
    write_task(Path("slope.py"), TASK.replace("(1, 2)})", '(1, 2)}, where="x <= 2")'))
    tune("n=1")
    assert sweep.best_setting("run", n=2) == {"x": 2, "y": 2}
    write_task(Path("slope.py"), TASK)
    tune("n=2")
    assert sweep.best_setting("run", n=2) == FASTEST


def test_an_axis_that_is_left_out_takes_its_value_from_the_latest_source():
    for default, slope in (("a", "9 - x"), ("b", "9 + x")):
        edited = TASK.replace("y: int = 1", f"y: int = 1, mode: str = '{default}'").replace("9 - x", slope)
        write_task(Path("slope.py"), edited)
        tune()
    assert sweep.best_setting("run", n=1) == {"x": 1, "y": 2}
    assert sweep.best_setting("run", n=1, mode="a") == FASTEST


@pytest.mark.parametrize("path", ["run/best.json", "run/results.arrow"])
def test_a_setting_that_was_wrong_on_a_nearer_problem_is_not_returned(path):
    write_task(Path("slope.py"), TASK.replace("(x > 3)", "(n > 5)"))
    tune("n=2,8", status=1)
    assert sweep.best_setting(path, n=3) == FASTEST
    with pytest.raises(ValueError, match="was wrong on a nearer problem"):
        sweep.best_setting(path, n=7)
    write_task(Path("slope.py"), TASK.replace("9 - x", "9 + x"))
    tune("n=1")
    # The old source's winner is nearer, but it was wrong at n=8.
    assert sweep.best_setting("run/best.json", n=7) == {"x": 1, "y": 2}


def test_the_page_counts_the_problems_that_have_no_winner():
    write_task(Path("slope.py"), TASK.replace("(x > 3)", "(n > 5)"))
    tune("n=2,8", status=1)
    text = " ".join(re.sub("<[^>]*>", " ", Path("run/report.html").read_text()).split())
    assert "no winner 1 problem n=8" in text
    assert "settings tried 12 6 failed" in text


def test_the_play_off_decides_only_the_question_of_its_search():
    write_task(Path("slope.py"), TASK.replace("9 - x - y / 2", "9 - x / 2 - 3 * y"))
    tune()

    def best(*options):
        assert main(["best", "run", *options, "--json", "listed.json"]) == 0
        return [entry["best"] for entry in entries("listed.json")]

    assert best() == [FASTEST]
    assert best("--over", "x") == [{"x": 3}] * 2  # with y=1, only the default is a finalist
    assert best("--by", "size") == [SMALLEST]


def test_the_task_that_was_tuned_last_does_not_win_among_tasks():
    write_task(Path("slow.py"), TASK.replace("slope", "slow").replace("9 - x", "19 - x"))
    tune()
    assert main(["tune", "task=slow.py", "out=run", *INLINE]) == 0
    assert main(["best", "run", "--over", "task,x,y", "--json", "listed.json"]) == 0
    assert [entry["task"] for entry in entries("listed.json")] == ["slope"]


def test_a_winner_that_a_later_grid_beats_says_so():
    tune("x=1,2")
    command("-m", "x=3", "y=2")
    (entry,) = listed()
    assert (entry["best"], "beaten since, tune again" in entry["notes"]) == ({"x": 2, "y": 2}, True)
