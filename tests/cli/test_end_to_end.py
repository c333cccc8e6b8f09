"""Test the command through real Hydra, Ray and Arrow, on the CPU."""

import os
import pty
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import doc_examples
import sweep
from commands import QUICK_STOP, environment, finish, rows_of, run_sweep, start_sweep, write_task
from planning import plan

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
OUTCOMES = """
    import itertools

    SETUPS = itertools.count()

    @sweep.task(shares="kind")
    def outcomes(device, kind: str = "ok"):
        print("setting up", kind)
        if kind == "raises":
            raise KeyError("[bold]missing")
        if kind == "exits":
            sys.exit(0)
        if kind == "skips":
            raise sweep.Skip("not today")
        if kind == "returns nothing":
            return None
        metrics = {"made": device.cached("input", lambda: next(SETUPS)), "half": np.float32(0.5)}
        if kind == "clashes":
            metrics["median_s"] = 0
        y = np.zeros(3)
        return sweep.Case(lambda: y.fill(41 + (kind != "wrong")), output=y, expected=42, metrics=metrics)
"""


def test_the_main_job_on_a_machine_without_a_gpu(tmp_path):
    done = run_sweep(
        "-m", "dtype=double,uint", "teams=208,10400", "n=1e5", cwd=tmp_path, env=environment(**NO_GPU)
    )
    (folder,) = (tmp_path / "results").iterdir()
    assert {"parts", "results.arrow", "report.html", "config.yaml", "command.txt"} <= set(os.listdir(folder))
    table = pa.ipc.open_file(folder / "results.arrow").read_all()
    assert table.schema.metadata[b"sweep.format_version"] == b"3"
    assert table.equals(sweep.load(folder))
    assert table.select(["dtype", "teams"]).to_pydict() == {
        "dtype": ["double", "double", "uint", "uint"],
        "teams": [208, 10400, 208, 10400],
    }
    for row in table.to_pylist():
        assert (row["status"], row["verified"], row["device"], row["timer"]) == ("ok", True, "cpu", "wall")
        assert row["min_s"] <= row["ci_low_s"] <= row["median_s"] <= row["ci_high_s"] <= row["max_s"]
        assert row["bytes_per_second"] == row["bytes_processed"] / row["median_s"]
        assert row["iterations"] >= len(row["samples_s"]) >= 3
    assert (
        pd.read_feather(folder / "results.arrow").shape
        == pl.read_ipc(folder / "results.arrow").shape
        == table.shape
    )
    assert str(folder.relative_to(tmp_path)) in done.stdout
    header = next(line for line in done.stdout.splitlines() if "status" in line)
    assert header.split()[:3] == ["dtype", "teams", "status"]
    assert done.stderr.count("no NVIDIA GPU") == 1
    assert all(
        line.startswith(("sweep: ", "noisy", "drift", "lumpy", "note: ")) for line in done.stderr.splitlines()
    ), done.stderr


def test_each_kind_of_failure_is_one_row_and_shows_on_a_terminal_as_it_happens(tmp_path):
    write_task(tmp_path / "mes tâches/outcomes.py", OUTCOMES)
    controller, terminal_fd = pty.openpty()
    kinds = "kind=raises,exits,wrong,skips,returns nothing,clashes,ok"
    arguments = (
        "-m",
        "task=mes tâches/outcomes.py",
        kinds,
        "device=cpu",
        "repeats=2",
        *QUICK_STOP,
        "out=é run",
    )
    process = start_sweep(*arguments, cwd=tmp_path, stderr=terminal_fd, env=environment(TERM="xterm"))
    os.close(terminal_fd)
    screen = b""
    with open(controller, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            screen += terminal.read(4096)
    assert "setting up" not in finish(process, status=1).stdout
    rows = rows_of(tmp_path / "é run")
    assert [row["status"] for row in rows[::2]] == [
        "error",
        "error",
        "wrong",
        "skipped",
        "error",
        "error",
        "ok",
    ]
    assert [row["repeat"] for row in rows] == [0, 1] * 7
    raises, _, wrong, skips, nothing, clashes, ok = rows[::2]
    assert 'outcomes.py", line' in raises["message"]
    assert raises["message"].endswith("KeyError: '[bold]missing'")
    assert "got 41.0, expected 42" in wrong["message"]
    assert (skips["message"], ok["half"]) == ("not today", 0.5)
    assert "return sweep.Case" in nothing["message"]
    assert "cannot be named 'median_s'" in clashes["message"]
    assert all((row["median_s"] is None) == (row["status"] != "ok") for row in rows)
    assert rows[-1]["made"] != rows[-2]["made"]  # a repeat gets inputs of its own
    text = screen.decode()
    assert "setting up ok" in text
    assert text.index("kind=raises repeat=0: error, KeyError: '[bold]missing'") < text.rindex("left")


def test_from_python_with_every_suite_and_the_examples_in_the_docs(tmp_path):
    doc_examples.write_files(tmp_path)
    program = """
import sys, sweep
assert not {"ray", "cupy", "hydra", "pyarrow"} & set(sys.modules)
tasks = "task=reduction,transform,writer,latency,roundtrip,square.py,scale.py,axpy.py,horner.py"
arguments = [tasks, "n=1000", "total=1M", "device=cpu", "stop=count", "out=run"]
assert sweep.run([*arguments, "dry_run=true"])["status"].null_count == 9
try:
    sweep.run(["team=1"])
    sys.exit("a mistake was accepted")
except ValueError:
    pass
assert sweep.run(arguments).equals(sweep.load("run"))
assert len(sweep.run([*arguments, "seed=42", "repeats=2", "cluster.address=inline"])) == 18
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    rows = {row["task"]: row for row in rows_of(tmp_path / "run")}
    assert [task for task, row in rows.items() if row["status"] == "skipped"] == ["latency", "axpy", "horner"]
    assert sum(row["verified"] for row in rows.values()) == 6
    assert (rows["writer"]["n"], rows["writer"]["total"], rows["scale"]["factor"]) == (None, 10**6, 2.5)


def test_a_fractional_count_is_refused_by_name():
    assert sweep.Case(run=int, flops=2e9).flops == 2 * 10**9
    with pytest.raises(TypeError, match=r"flops is 42\.6+\d*; give a whole number"):
        sweep.Case(run=int, flops=2 / 3 * 4**3)


def test_the_commands_in_the_docs_plan_their_grids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    doc_examples.write_files(tmp_path)
    assert [len(plan(command).points) for command in doc_examples.COMMANDS if command[0] == "-m"] == [
        4,
        2,
        12,
        3,
    ]
