"""Test that a hang costs one timeout in a job that precompiles, whose deadline in the driver is two."""

import multiprocessing
import os

import pytest

from commands import write_task
from planning import plan
from sweep.cluster import failure_rows
from sweep.model.job import Job
from sweep.worker.worker import Worker

TASK = """
    @sweep.task
    def hanging(device):
        time.sleep(600)
"""


def work(bundles, folder, request, stage):
    os.dup2(os.open(folder / "log", os.O_CREAT | os.O_WRONLY), 2)
    worker = Worker("cpu", bundles, folder, on_driver_host=True)
    worker.open()
    if stage == "precompiling":
        worker._precompiler._pool_size = lambda: 2
        worker._precompiler.precompile(request["points"])
    worker.measure(request | {"precompile_points": request["points"] * (stage == "measuring")})


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("stage", ["precompiling", "measuring"])
def test_the_worker_ends_itself_with_the_tasks_stack(tmp_path, stage):
    planned = plan([f"task={write_task(tmp_path / 'hanging.py', TASK)}", "timeout=0.5"])
    job, bundles = Job(tuple(planned.points), 0, None), {"hanging": planned.tasks["hanging"].bundle}
    process = multiprocessing.get_context("fork").Process(
        target=work, args=(bundles, tmp_path, job.request(), stage), daemon=True
    )
    process.start()
    process.join(30)
    stderr = (tmp_path / "log").read_text()
    assert failure_rows.reached_time_limit(stderr)
    assert failure_rows.timeout_row(job, stderr)["message"].endswith(" in hanging")
