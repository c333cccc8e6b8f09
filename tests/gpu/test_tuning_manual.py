"""The search of the CUDA kernel in docs/guide/tune-and-ship.md."""

import re
import shlex

import pytest

import sweep
from commands import ROOT, rows_of
from sweep.cli.main import main

BLOCKS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/guide/tune-and-ship.md").read_text(), re.DOTALL)
(TASK,) = (block for block in BLOCKS if block.startswith("# twice.py"))
COMMAND = shlex.split(BLOCKS[BLOCKS.index(TASK) + 1].splitlines()[0])[1:]


@pytest.fixture(autouse=True)
def _task_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice.py").write_text(TASK)


def test_it_plans_two_problems(capsys):
    assert main([*COMMAND, "dry_run=true"]) == 0
    assert "2 problems" in capsys.readouterr().out


@pytest.mark.gpu
def test_it_gives_a_winner_for_each_size():
    assert main([*COMMAND, "tune.budget=3", "cluster.address=inline"]) == 0
    rows = rows_of("twice")
    assert all(row["verified"] for row in rows)
    finalists = [row for row in rows if row["settings_variant"] == "play-off" and row["n"] == 2**26]
    fastest = max(finalists, key=lambda row: row["speedup"])
    winner = {"threads": fastest["threads"], "unroll": fastest["unroll"]}
    assert sweep.best_setting("twice/best.json", n=50_000_000) == winner
