"""Tests of memory that earlier points keep, and of the cause that a timeout's row reports."""

from commands import QUICK_STOP, finish, rows_of, write_task
from sweep.cluster import failure_rows
from sweep.model.job import Job
from sweep.model.point import Method, Point

GROWING = """
    workspaces = {}

    @sweep.task
    def growing(device, tile: int = 0):
        workspaces[tile] = True
        if len(workspaces) > 2 or tile < 0:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
        return sweep.Case(run=lambda: None)
"""


def test_a_point_that_finds_the_memory_taken_gets_a_fresh_process(machine, tmp_path):
    write_task(tmp_path / "growing.py", GROWING)
    arguments = ("-m", "task=growing.py", "tile=-1,0,1,2,3", "device=cpu", "out=run", *QUICK_STOP)
    finish(machine.sweep(*arguments, cwd=tmp_path), status=1)
    too_large, *others = rows_of(tmp_path / "run")
    assert too_large["status"] == "error"
    assert "ALLOC_FAILED" in too_large["message"]
    assert [row["status"] for row in others] == ["ok"] * 4
    assert max(row["attempts"] for row in others) == 2


def test_a_timeout_has_the_stack_of_a_hang_that_holds_the_gil(machine, controlled):
    arguments = ("task=controlled_task.py", "fault=hang", "timeout=1", "device=cpu", "out=run")
    finish(machine.sweep(*arguments, cwd=controlled.folder), status=1)
    (row,) = rows_of(controlled.run)
    advice, frame = row["message"].splitlines()
    assert advice.endswith("fix a hang, or raise timeout=")
    number = next(n for n, line in enumerate(controlled.file.read_text().splitlines(), 1) if "PyDLL" in line)
    assert frame == f'  File "{controlled.file}", line {number} in controlled'


def test_a_wait_for_another_programs_build_lock_gets_its_own_remedy():
    dump = """Stack (most recent call first):
  File "/site-packages/torch/utils/file_baton.py", line 51 in wait
  File "/home/me/mine.py", line 7 in mine
"""
    job = Job((Point("t", {}, "hot", Method({}, "ends", 0, 1, 120)),), 0, None)
    advice, outermost, _ = failure_rows.timeout_row(job, dump)["message"].splitlines()
    assert "remove the file `lock`" in advice
    assert "raise timeout" not in advice
    assert "mine.py" in outermost
