"""Runs stored by a release open, whole, in every later one. Never regenerate or edit a fixture."""

import shutil

import pyarrow as pa
import pytest

import sweep
from commands import ROOT
from sweep.cli.main import main

FORMAT_1 = ROOT / "tests/fixtures/format-1"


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
