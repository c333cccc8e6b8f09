"""Test that the files which compilers and frameworks use on the GPU do not make stored points stale."""

import subprocess
import sys

import pytest

from commands import QUICK_STOP, environment, rows_of, run_sweep, write_task

pytestmark = pytest.mark.gpu

TASK = """
    @sweep.task
    def mine(device, by: str = "kernel"):
        x = device.xp.zeros(32, "int32")
        source = pathlib.Path(__file__).parents[1] / ("li" + "b") / (by + ".c" + "u")
        if by == "kernel":
            kernel = device.kernel(source, "fill")
            return sweep.Case(run=lambda: kernel((1,), (32,), (x,)))
        library = device.library(source)
        return sweep.Case(run=x.sum, metrics={"value": library.value()})
"""
SCRIPT = """
    import torch, triton, triton.language as tl

    @triton.jit
    def fill(x, VALUE: tl.constexpr):
        tl.store(x + tl.arange(0, 32), VALUE)

    def mine(device, value: int = 3):
        x = torch.zeros(32, device="cuda")
        return sweep.Case(run=lambda: fill[(1,)](x, value), output=x, expected=torch.full_like(x, value))

    print(sweep.run(["out=run", *sys.argv[1:]], task=mine).select(["status", "elapsed_s", "used"]).to_pylist())
"""


def test_a_header_beyond_the_tasks_source_is_noticed_and_the_caches_are_not(tmp_path):
    def run_output(*more):
        done = run_sweep(
            "-m", "task=mine.py", "by=kernel,library", "out=run", *QUICK_STOP, *more, cwd=tmp_path / "work"
        )
        return done.stderr

    write_task(tmp_path / "work/mine.py", TASK)
    (lib := tmp_path / "lib").mkdir()
    (lib / "kernel.cu").write_text('#include "v.h"\nextern "C" __global__ void fill(int* x) { *x = V; }')
    (lib / "library.cu").write_text('#include "v.h"\nextern "C" int value() { return V; }')
    (lib / "v.h").write_text("#define V 1")
    run_output("cluster.address=inline")
    for row in rows_of(tmp_path / "work/run"):
        files = [entry for entry in row["used"] if entry.startswith(("file:", "task:", "cwd:"))]
        assert files
        assert all(entry.startswith(f"file:{lib}/") for entry in files), files
        assert any(entry.startswith("cupy ") for entry in row["libraries"])
    assert "out of date" not in run_output("dry_run=true")
    (lib / "v.h").write_text("#define V 2")
    assert "v.h has changed" in run_output("cluster.address=inline")
    assert rows_of(tmp_path / "work/run")[1]["value"] == 2


def test_a_scripts_triton_kernel_runs_through_ray_and_resumes(tmp_path):
    pytest.importorskip("triton")
    command = [sys.executable, write_task(tmp_path / "script.py", SCRIPT), *QUICK_STOP]
    first, second = (
        subprocess.check_output(command, cwd=tmp_path, env=environment(), text=True) for _ in range(2)
    )
    assert "'status': 'ok'" in first
    assert "file:" not in first, first
    assert first == second
