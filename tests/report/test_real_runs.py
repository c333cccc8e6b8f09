"""Tests the page and the result commands on rows from real runs."""

import pytest

import sweep
from commands import QUICK_STOP, ROOT, environment, run_sweep, write_task
from sweep.cli.result_commands import main

INLINE = ["cluster.address=inline", "device=cpu", *QUICK_STOP]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
