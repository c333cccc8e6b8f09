"""sweep removes only what it wrote, and drops no row that the parts or the last merge hold."""

import errno
import os
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet
import pytest

import sweep
from commands import write_task
from results.inline_runs import columns, new_rows, run, starts
from sweep.cli.main import main
from sweep.device.monitoring import nvml
from sweep.engine import run as run_module
from sweep.engine.inline import InlineExecutor
from sweep.errors import SweepError, UsageError
from sweep.results.files import read_results, write_arrow

TASK = """
    @sweep.task
    def mine(device, i: int = 0):
        assert not os.path.exists("broken")
        return sweep.Case(run=lambda: None)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "mine.py", TASK)


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def test_a_folder_reached_through_a_missing_one_is_not_treated_as_new(monkeypatch):
    monkeypatch.setattr(nvml, "visible_gpu_count", lambda: 0)
    Path("mywork").mkdir()
    Path("mywork/notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="no NVIDIA GPU"):
        sweep.run("task=mine.py device=cuda cluster.address=local out=results/../mywork")
    assert os.listdir("mywork") == ["notes.txt"]
    Path("mywork/config.yaml").write_text("mine")
    with pytest.raises(UsageError, match="would be lost"):
        run("task=mine.py", out="missing/../mywork")


@pytest.mark.parametrize("name", [None, "notes.txt", "config.yaml", ".rayignore", "report.html", "parts/x"])
def test_a_run_without_rows_removes_only_its_own_files(monkeypatch, name):
    def interrupted(*arguments):
        if name:
            Path("run", name).write_text("mine")
        raise KeyboardInterrupt

    monkeypatch.setattr(InlineExecutor, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run("task=mine.py")
    assert Path("run", name).read_text() == "mine" if name else not Path("run").exists()


@pytest.mark.parametrize(
    "name", ["results.arrow", "plan.arrow", "report.html", "config.yaml", "command.txt", ".lock"]
)
def test_a_users_file_inside_a_run_stops_it_before_it_starts(name):
    run("task=mine.py")
    Path("run", name).write_text("mine")
    before = contents("run")
    with pytest.raises(UsageError, match=f"{name} is not as sweep writes it"):
        run("task=mine.py", "i=1")
    assert contents("run") == before


def test_only_our_unfinished_files_are_cleared():
    Path("run").mkdir()
    for name in (".essay.unfinished", f".{'a' * 32}.unfinished"):
        Path("run", name).write_text("half")
    run("task=mine.py")
    assert [path.name for path in Path("run").glob("*.unfinished")] == [".essay.unfinished"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("report run --out site", "report.html"),
        ("report run --out missing/../site", "report.html"),
        ("export run site/data.csv", "data.csv"),
        ("export run site/data.JSON", "data.JSON"),
        ("export run site/data.parquet", "data.parquet"),
        ("best run --over i --json site/package.json", "package.json"),
    ],
)
def test_a_command_replaces_its_own_file_or_an_empty_one_and_no_other(command, name, capsys):
    run("task=mine.py", "i=0,1")
    Path("site").mkdir()
    Path("site", name).write_text("<!DOCTYPE html><title>my sweep</title>")
    before = contents("site")
    assert main(command.split()) == 2
    assert "would be lost" in capsys.readouterr().err
    assert contents("site") == before
    Path("site", name).write_text("")
    assert [main(command.split()), main(command.split())] == [0, 0]


def test_rows_that_only_the_last_merge_holds_are_read_and_restored(caplog):
    run("task=mine.py", "i=0,1")
    whole = run("task=mine.py", "i=0,1,2")
    Path("run/parts/000000001.arrow").unlink()
    assert sweep.load("run").equals(whole)
    assert "lacks 2 rows" in caplog.text
    extended = run("task=mine.py", "i=0,1,2,3")
    assert new_rows(whole, extended, "i") == [(3,)]
    Path("run/results.arrow").unlink()
    assert sweep.load("run").equals(extended)


def test_a_restored_row_does_not_replace_a_newer_one():
    Path("broken").touch()
    run("task=mine.py", "i=0,1")
    Path("broken").unlink()
    fixed = run("task=mine.py", "i=0,1")
    run("task=mine.py", "i=1", "seed=7")
    write_arrow(fixed, Path("run/results.arrow"))  # as if the last driver had been killed
    Path("run/parts/000000002.arrow").unlink()
    for _ in range(2):
        assert columns(sweep.load("run"), "i", "status", "seed") == [(0, "ok", 42), (1, "ok", 7)]
        assert main(["report", "run"]) == 0
    assert starts(fixed) < set().union(*(starts(read_results(part)) for part in Path("run/parts").iterdir()))


def test_a_merge_on_a_full_disk_loses_no_row(monkeypatch):
    def disk_full(table, path):
        raise SweepError(os.strerror(errno.ENOSPC))

    run("task=mine.py", "i=0,1")
    Path("run/parts/000000001.arrow").unlink()
    monkeypatch.setattr(run_module, "write_arrow", disk_full)
    with pytest.raises(SweepError, match="No space"):
        run("task=mine.py", "i=2")
    assert sweep.load("run")["i"].to_pylist() == [0, 1, 2]


def test_a_filtered_copy_opens_or_says_what_it_has_lost():
    table = run("task=mine.py", "i=0,1")
    pyarrow.feather.write_feather(table.filter(pc.field("i") == 1), "arrow.arrow")
    assert sweep.load("arrow.arrow")["i"].to_pylist() == [1]
    pd.read_feather("run/results.arrow").query("i == 1").to_feather("pandas.arrow")
    pl.read_ipc("run/results.arrow").filter(pl.col("i") == 1).write_ipc("polars.arrow")
    for name in ("pandas.arrow", "polars.arrow"):
        with pytest.raises(UsageError, match="has lost the metadata"):
            sweep.load(name)
    pyarrow.feather.write_feather(table.drop_columns("samples_s"), "thin.arrow")
    with pytest.raises(UsageError, match="lacks the column 'samples_s'"):
        sweep.load("thin.arrow")


def test_a_damaged_merge_is_kept_and_missing_rows_are_reported(caplog):
    run("task=mine.py", "i=0,1")
    run("task=mine.py", "i=0,1,2")
    Path("run/parts/000000001.arrow").unlink()
    damaged = Path("run/results.arrow").read_bytes()[:-20]
    Path("run/results.arrow").write_bytes(damaged)
    sweep.load("run")
    assert "not a whole Arrow file" in caplog.text
    assert "lacks 2 rows of its latest grid" in caplog.text
    assert main(["report", "run"]) == 0
    assert damaged in contents("run").values()


def test_what_a_user_adds_to_our_files_is_kept():
    run("task=mine.py")
    pyarrow.parquet.write_table(sweep.load("run").append_column("notes", [["mine"]]), "mine.parquet")
    assert main(["export", "run", "mine.parquet"]) == 2
    Path("run/command.txt").write_text(Path("run/command.txt").read_text() + "a note\n")
    run("task=mine.py", "i=1")
    assert Path("run/command.txt").read_text().endswith("i=1\na note\n")
