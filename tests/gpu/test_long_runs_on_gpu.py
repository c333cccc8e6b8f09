import importlib.util

import pytest

from commands import QUICK_STOP, rows_of, run_sweep, write_task

pytestmark = pytest.mark.gpu

GROWING = """
    workspaces = {}

    @sweep.task
    def growing(device, library: str = "cupy", tile: int = 0):
        size = device.properties.memory_bytes * 2 // 5
        if library == "torch":
            import torch

            workspaces[tile] = torch.empty(size, dtype=torch.uint8, device="cuda")
        elif library == "jax":
            import jax.numpy

            pieces = range(size // 2**30)
            workspaces[tile] = [jax.numpy.zeros(2**28, "float32").block_until_ready() for _ in pieces]
        else:
            workspaces[tile] = device.xp.empty(size, "uint8")
        x = device.xp.ones(1024, "float32")
        return sweep.Case(lambda: device.xp.add(x, x, out=x))
"""
ILLEGAL = """
    SOURCE = 'extern "C" __global__ void work(int* out, int fault) { *(fault ? (int*)8 : out) = 7; }'

    @sweep.task
    def illegal(device, fault: int = 0, copy: int = 0):
        kernel, out = device.kernel(SOURCE, "work"), device.xp.zeros(1, "int32")
        return sweep.Case(lambda: kernel((1,), (1,), (out, np.int32(fault))), output=out, expected=7)
"""


@pytest.mark.parametrize("library", ["cupy", "torch", "jax"])
def test_points_that_fit_alone_are_all_measured(tmp_path, library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    write_task(tmp_path / "growing.py", GROWING)
    run_sweep(
        "-m", "task=growing.py", f"library={library}", "tile=0,1,2", *QUICK_STOP, "out=run", cwd=tmp_path
    )
    rows = rows_of(tmp_path / "run")
    assert [row["status"] for row in rows] == ["ok"] * 3
    if library != "jax":  # its arrays may count as a leak, which replaces the process before a point fails
        assert max(row["attempts"] for row in rows) == 2


def test_an_inline_grid_resumes_past_an_illegal_address(tmp_path):
    write_task(tmp_path / "illegal.py", ILLEGAL)
    arguments = ("-m", "task=illegal.py", "fault=0,1", "cluster.address=inline", *QUICK_STOP, "out=run")
    assert "broke this process" in run_sweep(*arguments, cwd=tmp_path, status=1).stderr
    assert "broke this process" not in run_sweep(*arguments, cwd=tmp_path, status=1).stderr
    assert [row["status"] for row in rows_of(tmp_path / "run")] == ["ok", "error"]
