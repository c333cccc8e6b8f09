"""Tests of which points an executor asks a worker to precompile."""

from types import SimpleNamespace

import pytest

from sweep.model.job import Job
from sweep.model.point import Method, Point
from sweep.model.worker_state import WorkerState

POINT = Point("t", {}, "hot", Method({}, "ends", 0, 1, 120))
JOB = Job((POINT,), 0, None, first_precompile_count=5)
SOURCE = SimpleNamespace(upcoming=lambda worker, gpu_group, count: [POINT] * count)


@pytest.mark.parametrize(
    ("device", "is_last_job", "expected"),
    [("cuda", False, [5, 2, 0]), ("cuda", True, [0, 0, 0]), ("cpu", False, [0, 0, 0])],
)
def test_the_first_job_and_then_the_worker_choose_how_much_to_precompile(device, is_last_job, expected):
    worker, counts = WorkerState(), []
    worker.identity = {"device": device}
    for wanted in (2, 0, 0):
        counts.append(len(worker.request(JOB, SOURCE, is_last_job)["precompile_points"]))
        worker.record_response({"precompile_count": wanted})
    assert counts == expected
