"""Tests of how the tuning source shares its jobs among workers and GPUs."""

from collections import Counter

import pytest

from commands import write_task
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.engine.calibrating_source import Calibration
from sweep.engine.invocation import Invocation
from sweep.engine.tuning.problem_records import ProblemRecords
from sweep.engine.tuning.source import TuningSource
from sweep.model.job import Job, NoJob

TASK = """
@sweep.task(tune={"x": range(30), "y": range(30)})
def plain(device, n: int = 1, x: int = 0, y: int = 0): ...
"""
BEST_X = {None: 20, "old GPU": 5, "new GPU": 25}


class Cluster:
    """Drives a tuning source with simulated workers and synthetic times."""

    def __init__(self, folder, *arguments):
        application = Application([f"task={write_task(folder / 'plain.py', TASK)}", "device=cpu", *arguments])
        self._invocation = Invocation(application, make_plan(application, tuning=True))
        self.source = TuningSource(
            self._invocation.plan, [], ProblemRecords(folder, "cpu", None), Calibration([])
        )
        self.jobs = []

    def finish(self, job):
        self.jobs.append(job)
        rows = [self._invocation.base_row(point, job.repeat, job.gpu_group) for point in job.points]
        for row in rows:
            row |= {"status": "ok", "median_s": 9 + abs(row["x"] - BEST_X[job.gpu_group]) + abs(row["y"] - 9)}
        self.source.tell(job, rows)

    def run(self, gpu_groups, between=lambda worker, job: None):
        """Run the search with one worker for each listed GPU group. Return how many were busy in each round."""
        busy = []
        for gpu_group in gpu_groups:
            self.source.add_gpu_group(gpu_group)
        while self.source.waiting():
            answers = {
                worker: self.source.ask(worker, gpu_group) for worker, gpu_group in enumerate(gpu_groups)
            }
            jobs = {worker: job for worker, job in answers.items() if isinstance(job, Job)}
            assert jobs
            assert all(self.source.waiting()[job.gpu_group] for job in jobs.values())
            for worker, job in reversed(jobs.items()):
                between(worker, job)
                self.finish(job)
            busy.append(len(jobs))
        assert {self.source.ask(worker, gpu_group) for worker, gpu_group in enumerate(gpu_groups)} == {
            NoJob.DONE
        }
        assert self.source.total == sum(len(job.points) for job in self.jobs)
        return busy


@pytest.mark.parametrize("problems", ["n=1", "n=1,2,3"])
def test_every_worker_is_busy_until_the_last_play_off(tmp_path, problems):
    cluster = Cluster(tmp_path, problems, "tune.budget=64")
    busy = cluster.run([None] * 8)
    assert set(busy[:-2]) == {8}
    searched = [job.points[0] for job in cluster.jobs if not job.baseline]
    assert len({point.id for point in searched}) == len(searched)
    assert set(Counter(point.axes["n"] for point in searched).values()) == {64}


def test_each_model_of_gpu_gets_its_own_winner(tmp_path):
    cluster = Cluster(tmp_path, "tune.budget=60")
    cluster.run(["old GPU", "new GPU", "new GPU"])
    assert {tuner.gpu_group: tuner.winner for tuner in cluster.source.rows} == {
        "old GPU": (5, 9),
        "new GPU": (25, 9),
    }


@pytest.mark.parametrize(("budget", "problems"), [("all", [1, 2, 3]), ("12", [1, 2, 3]), ("11", [1])])
def test_a_lone_worker_looks_ahead_into_problems_that_try_every_setting(tmp_path, budget, problems):
    cluster = Cluster(
        tmp_path, "n=1,2,3,4", "x=0,1,2", "y=0,1,2,3", "tune.over=[x,y]", f"tune.budget={budget}"
    )
    cluster.source.add_gpu_group(None)
    (first,) = cluster.source.ask(0, None).points
    points = [first, *cluster.source.upcoming(0, None, 256)]
    assert sorted({dict(point.axes)["n"] for point in points}) == problems
    assert len({point.id for point in points}) == len(points) == (10 if budget == "11" else 36)


@pytest.mark.parametrize(("xs", "finalists"), [("20,21,19,24,25", [19, 20, 21]), ("20,24,25", [20, 24])])
def test_settings_far_behind_stay_out_of_the_play_off(tmp_path, xs, finalists):
    cluster = Cluster(tmp_path, f"x={xs}", "y=9", "tune.over=x", "where=x>0")
    cluster.run([None])
    assert sorted(dict(point.axes)["x"] for point in cluster.jobs[-1].points) == finalists


def test_looking_ahead_and_replacing_the_worker_leave_the_search_as_it_is(tmp_path):
    plain, disturbed = (Cluster(tmp_path, "tune.budget=60") for _ in range(2))
    upcoming = {}

    def disturb(worker, job):
        upcoming[len(disturbed.jobs) + 1] = disturbed.source.upcoming(worker, None, 14)
        if len(disturbed.jobs) % 7 == 0:
            disturbed.source.remove_worker(worker)

    plain.run([None])
    disturbed.run([None], disturb)
    order = [job.points[0].id for job in plain.jobs]
    assert [job.points[0].id for job in disturbed.jobs] == order
    assert max(map(len, upcoming.values())) >= 9
    for start, points in upcoming.items():
        assert [point.id for point in points] == order[start : start + len(points)]
