"""Runs stored by a release open, whole, in every later one. Never regenerate or edit a fixture."""

import csv
import functools
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import sweep
from commands import ROOT
from results.inline_runs import columns, new_rows, run, starts
from sweep.cli.main import main
from sweep.model.columns import COLUMNS
from sweep.results import schema
from sweep.results.files import write_arrow
from sweep.taskfile.loading.function_hash import FunctionHash
from sweep.taskfile.loading.pickling import reduce_wrapper

FIXTURES = ROOT / "tests/fixtures"
FORMAT_1, FORMAT_2, FORMAT_3 = (FIXTURES / f"format-{version}" for version in (1, 2, 3))


@pytest.mark.parametrize("place", [FORMAT_1, FORMAT_1 / "results.arrow"], ids=["parts", "merged"])
def test_format_1_opens_whole(place):
    stored = pa.ipc.open_file(FORMAT_1 / "results.arrow").read_all()
    table = sweep.load(place)
    assert table.select(stored.column_names).equals(stored)
    assert table["task"].unique().to_pylist() == ["reduction", "transform", "writer", "latency", "roundtrip"]
    first, skipped, *_ = table.to_pylist()
    assert (first["gpu_name"], first["teams"], skipped["status"]) == ("NVIDIA H200", 208, "skipped")
    assert first["median_s"] == pytest.approx(313.6e-6, rel=1e-3)


def test_format_1_reports_compares_and_exports(tmp_path):
    run = str(shutil.copytree(FORMAT_1, tmp_path / "run"))
    assert main(["report", run]) == 0
    assert "NVIDIA H200" in (tmp_path / "run/report.html").read_text()
    assert main(["compare", str(FORMAT_1), run]) == 0
    assert main(["export", run, str(tmp_path / "run.csv")]) == 0
    assert len((tmp_path / "run.csv").read_text().splitlines()) == 1 + 7


def test_format_1s_points_keep_their_ids():
    """Otherwise resuming an old run would list each of its points twice."""
    planned = sweep.run(
        ["task=reduction,transform,writer,latency,roundtrip", "dtype=double,half", "dry_run=true"]
    )
    assert planned["point_id"].to_pylist() == sweep.load(FORMAT_1)["point_id"].to_pylist()


@pytest.fixture
def clashing_names(tmp_path, monkeypatch):
    """Copy the first release's runs whose axes and metrics have the names of newer columns.

    Return the metrics' names. The run `metrics` was filled by `n=1 seed=1`, then by `n=1,2 seed=1,2`.
    """
    monkeypatch.chdir(shutil.copytree(FIXTURES / "namesakes", tmp_path / "namesakes"))
    monkeypatch.delitem(sys.modules, "cupy", raising=False)  # rows list it if another test has loaded it
    return runpy.run_path("namesakes.py")["METRICS"]


def stored_rows(folder):
    return pa.ipc.open_file(f"{folder}/results.arrow").read_all()


def test_the_clashing_names_cover_every_added_column(clashing_names):
    assert {column.name for column in COLUMNS.values() if column.since == 2} <= set(clashing_names)


@pytest.mark.parametrize(
    ("name", "grid"), [("axes", ["tune=2,200", "baseline=1", "energy=3"]), ("metrics", ["n=1,2", "seed=1,2"])]
)
def test_a_released_run_opens_unchanged_resumes_unmeasured_and_compares(clashing_names, name, grid):
    stored = stored_rows(name)
    assert sweep.load(name).select(stored.column_names).equals(stored)
    resumed = run(f"task=namesakes.py:{name}", *grid, out=name)
    assert resumed.select(stored.column_names).equals(stored)
    assert schema.unmeasured_rows(resumed) == 0
    fresh = run(f"task=namesakes.py:{name}", *grid, out="fresh")
    assert fresh.select(clashing_names).equals(stored.select(clashing_names).slice(len(stored) - len(fresh)))
    assert fresh["sweep.libraries"][0].as_py() == [f"numpy {np.__version__}"]
    assert main(["compare", name, "fresh", "--threshold", "10000%"]) == 0
    assert main(["report", name, "fresh", "--out", "both"]) == 0
    assert set(sweep.load("both")["flops"].to_pylist()) == {8}


def test_a_released_variant_gains_repeats_under_one_id(clashing_names):
    stored = stored_rows("metrics")
    table = run("task=namesakes.py:metrics", "n=2", "seed=2", "repeats=2", out="metrics")
    assert new_rows(stored, table, "n", "repeat", "settings_variant") == [(2, 1, "seed=2")]
    assert starts(stored) < starts(table)
    assert (
        len({point_id for point_id, *rest in columns(table, "point_id", "n", "seed") if rest == [2, 2]}) == 1
    )


def test_a_released_variant_is_relabelled_and_replaced(clashing_names):
    stored = stored_rows("metrics")
    table = run("task=namesakes.py:metrics", "n=2", "seed=1", "verify=ends,off", out="metrics")
    assert new_rows(stored, table, "settings_variant") == [("verify=off",)]
    labels = [label for n, label in columns(table, "n", "settings_variant") if n == 2]
    assert sorted(labels) == ["seed=2", "verify=ends", "verify=off"]
    Path("namesakes.py").write_text(Path("namesakes.py").read_text() + "\n")
    edited = run("task=namesakes.py:metrics", "n=1", "seed=1,2", out="metrics")
    assert [row for row in columns(edited, "n", "seed") if row[0] == 1] == [(1, 1), (1, 2)]


def test_exports_keep_the_users_names(clashing_names):
    run("task=namesakes.py:metrics", out="fresh")
    for name in ("fresh.csv", "fresh.json"):
        assert main(["export", "fresh", name]) == 0
    (line,) = csv.DictReader(Path("fresh.csv").read_text().splitlines())
    (benchmark,) = json.loads(Path("fresh.json").read_text())["benchmarks"]
    assert (
        [int(line[name]) for name in clashing_names]
        == [benchmark[name] for name in clashing_names]
        == [*range(1, 23)]
    )
    assert line["sweep.libraries"] == f"numpy {np.__version__}"


def test_what_a_release_wrote_can_be_written_again(clashing_names):
    Path("written/cut-short.html").rename("written/report.html")
    for suffix in ("csv", "json", "parquet"):
        assert main(["export", "metrics", f"written/axes.{suffix}"]) == 0
    assert main(["best", "metrics", "--over", "n", "--json", "written/best.json"]) == 0
    assert main(["report", "metrics", "--out", "written"]) == 0
    assert all(b"metrics" in path.read_bytes() for path in Path("written").iterdir())


def test_columns_of_a_later_sweep_are_kept_and_are_not_metrics(clashing_names):
    table = run("task=namesakes.py:metrics", out="later")
    added = [*schema.read_metadata(table, "added", []), "watts"]
    later = schema.with_metadata(table.append_column("watts", [[7.0]]), added=added)
    write_arrow(later.append_column("sweep.tune", [["ours"]]), Path("later/parts/000000002.arrow"))
    for loaded in (sweep.load("later"), run("task=namesakes.py:metrics", out="later")):
        assert columns(loaded, "watts", "sweep.tune", "tune") == [(7.0, "ours", 2)]
        assert schema.metric_names(loaded) == clashing_names
    assert main(["export", "later", "later.csv"]) == 0


@pytest.mark.parametrize("place", [FORMAT_2, FORMAT_2 / "results.arrow"], ids=["parts", "merged"])
def test_format_2_opens_whole_and_reports(place, tmp_path):
    stored = stored_rows(FORMAT_2)
    assert schema.format_version(stored) == 2
    assert sweep.load(place).select(stored.column_names).equals(stored)
    assert any(entry.startswith("cupy ") for entry in stored["libraries"][0].as_py())
    matmul = sweep.load(place).to_pylist()[-1]
    assert (matmul["shape"], matmul["baseline"]) == ("1024x1024x1024", "impl=cublas")
    assert (matmul["speedup"], matmul["energy_j"]) == pytest.approx((0.031, 47.1e-3), rel=0.02)
    assert main(["report", str(place), str(FORMAT_1), "--out", str(tmp_path)]) == 0


@pytest.mark.parametrize("place", [FORMAT_3, FORMAT_3 / "results.arrow"], ids=["parts", "merged"])
def test_format_3_opens_whole_with_its_commits_and_winners(place, tmp_path, capsys):
    stored = stored_rows(FORMAT_3)
    assert schema.format_version(stored) == 3
    assert {column.name for column in COLUMNS.values() if column.since == 3} <= set(stored.column_names)
    assert sweep.load(place).select(stored.column_names).equals(stored)
    (pair,) = [row for row in stored.to_pylist() if row["git"]]
    assert (pair["speedup"], pair["printed"][:7]) == (pytest.approx(0.5), "tile 16")
    assert [sweep.best_setting(place, n=n) for n in (128, 96)] == [{"tile": 64}, {"tile": 32}]
    assert main(["report", str(place), str(FORMAT_2), "--out", str(tmp_path)]) == 0
    assert main(["history", str(place), "--out", str(tmp_path)]) == 0
    assert "Make it slower" in capsys.readouterr().out


def test_a_cached_helper_of_a_notebook_hashes_as_it_did_in_format_2():
    rebuild, _ = reduce_wrapper(functools.cache(lambda: None))[:2]
    assert FunctionHash(rebuild, "notebook").hash == "e5c8b502a4c8f451d238a765df3c5abf"
