"""Tests the page and the result commands on rows from real runs."""

import shlex

import pytest

import sweep
from commands import QUICK_STOP, ROOT, environment, run_sweep, write_task
from sweep.analysis.rows import Rows
from sweep.cli.result_commands import main
from sweep.report.html.row_command import PROFILER, row_commands

INLINE = ["cluster.address=inline", "device=cpu", *QUICK_STOP]
TASK = """
    @sweep.task
    def first(device):
        raise AssertionError

    @sweep.task
    def echo(device, label="a", scale=1.0, flag=False, limit: int | None = 4, shape: tuple[int, int] = (1, 1)):
        return sweep.Case(run=lambda: None)
"""
LABELS = [
    "a b, c",
    'é\'s "x"',
    "1.10",
    "null",
    "$HOME `x`",
    "c:\\dir\\",
    "range(1,3)",
    "[1]",
    "a=b",
    "",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_rows_command_names_its_point_alone_from_any_folder(tmp_path, monkeypatch):
    write_task(tmp_path / "my conf" / "é k.py", TASK)
    (tmp_path / "my conf" / "experiment").mkdir()
    (tmp_path / "my conf" / "experiment" / "mine.yaml").write_text(
        "task: é k.py:echo\nscale: 1.0e-7\nflag: true\nlimit: [null, 2]\nshape: 4x8\nseed: 7\n", "utf-8"
    )
    measured = sweep.run(["--config-dir", "my conf", "experiment=mine", *INLINE])
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    rows = Rows(measured)
    for index, label in [(0, "a"), *((1, label) for label in LABELS)]:
        rows["label"][index] = label
        arguments = row_commands(rows)(index).removeprefix(f"{PROFILER} python -m sweep ")
        (planned,) = sweep.run([*shlex.split(arguments), "dry_run=true"]).to_pylist()
        names = ["task", *rows.axes, "seed", "timer_requested"]
        assert [planned[name] for name in names] == [rows[name][index] for name in names]


def test_pairs_are_a_gate_by_themselves(tmp_path, capsys):
    task = write_task(
        tmp_path / "nap.py",
        """
        @sweep.task
        def nap(device, ms=1):
            if ms == 13:
                raise ValueError("unlucky")
            if ms == 0:
                raise sweep.Skip("no time at all")
            return sweep.Case(run=lambda: None, measure=lambda count: ms / 1000)
        """,
    )
    for name, baseline, status in (("faster", 4, 0), ("slower", 1, 1), ("unjudged", 13, 1)):
        sweep.run([f"task={task}", "ms=2", f"baseline.ms={baseline}", *INLINE[:2], f"out={name}"])
        assert main("compare", [name, "--markdown"]) == status
        assert f": 1 {name}." in capsys.readouterr().out
    for name, more, cause in (
        ("alone", [], "holds no pairs"),
        ("skips", ["baseline.ms=0"], "skips left no pair"),
    ):
        sweep.run([f"task={task}", *more, *INLINE, f"out={name}"])
        with pytest.raises(ValueError, match=cause):
            main("compare", [name])


def test_format_1_is_reported_and_compared_without_time_zones_in_an_ascii_locale(tmp_path):
    old = ROOT / "tests" / "fixtures" / "format-1" / "results.arrow"
    bare = environment(PYTHONTZPATH="", LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0")
    (tmp_path / "tzdata.py").write_text("raise ImportError")
    run_sweep("report", old, "--out", "new", cwd=tmp_path, env=bare)
    assert "No regression" in run_sweep("compare", old, "new", cwd=tmp_path, env=bare).stdout
