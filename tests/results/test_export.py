import csv
import json

import pyarrow.parquet
import pytest

from report.synthetic import row, table
from sweep.errors import UsageError
from sweep.results.export import export


def benchmarks(rows, folder):
    export(table(rows), folder / "out.json")
    return json.loads((folder / "out.json").read_text())["benchmarks"]


def test_parquet_keeps_everything(tmp_path):
    rows = table([row(n=2**62, warnings=["noisy"]), row(n=1, status="error", message="=1")])
    export(rows, tmp_path / "all.PARQUET")
    back = pyarrow.parquet.read_table(tmp_path / "all.PARQUET")
    assert back.to_pylist() == rows.to_pylist()
    assert back.schema.metadata[b"sweep.axes"] == b'["n"]'


def test_csv_keeps_numbers_exact_and_escapes_formulas(tmp_path):
    labels = ["=1+1", "+1", "-O3", "@x", " =1", "\tx", 'a,"b"\né', "a=b"]
    rows = [
        row(1 / 3, label=label, shift=-1, warnings=["noisy", "drift"], metrics={"=m": 1}) for label in labels
    ]
    export(table([*rows, row(label="x", shift=0, status="error")]), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        *read, failed = csv.DictReader(file)
    assert [line["label"] for line in read] == [f"'{label}" for label in labels[:6]] + labels[6:]
    assert (read[0]["shift"], read[0]["warnings"], read[0]["'=m"]) == ("-1", "noisy drift", "1")
    assert float(read[0]["median_s"]) == 1 / 3
    assert list(map(float, read[0]["samples_s"].split())) == rows[0]["samples_s"]
    assert failed["median_s"] == failed["samples_s"] == ""


def test_google_benchmark_json_has_a_run_for_each_ok_row(tmp_path, caplog):
    metrics = {"cycles": 3.5, "odd": float("nan"), "real_time": 1.0}
    rows = [row(2e-6, n=4, dtype="int", repeat=i, bytes_processed=16, metrics=metrics) for i in range(2)]
    first, second = benchmarks([*rows, row(n=8, dtype="int", status="wrong")], tmp_path)
    assert first["name"] == second["name"] == "demo/dtype:int/n:4"
    assert (first["real_time"], first["cpu_time"], first["time_unit"]) == (2000, 2000, "ns")
    assert (second["repetitions"], second["repetition_index"], second["run_type"]) == (2, 1, "iteration")
    assert (first["bytes_per_second"], first["cycles"], "odd" in first) == (8e6, 3.5, False)
    assert "left out 1 of 3 rows" in caplog.text


def test_different_measurements_are_not_exported_as_repetitions(tmp_path):
    rows = [row(n=1), row(n=1, gpu_name="GPU B"), row(n=2), row(n=2, timer_requested="cold"), row(n=3)]
    assert [entry["name"] for entry in benchmarks(rows, tmp_path)] == [
        "demo/n:1/gpu_name:GPU A",
        "demo/n:1/gpu_name:GPU B",
        "demo/n:2/timer_requested:hot",
        "demo/n:2/timer_requested:cold",
        "demo/n:3",
    ]


def test_a_refused_export_leaves_the_old_file(tmp_path):
    benchmarks([row()], tmp_path)
    old = (tmp_path / "out.json").read_text()
    with pytest.raises(UsageError, match="no row is ok"):
        benchmarks([row(status="error")], tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [old]
