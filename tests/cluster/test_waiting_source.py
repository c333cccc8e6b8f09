"""Tests of actors on a fake cluster whose source has no job for them yet."""

from dataclasses import replace

from cluster.fake.cluster import ON_FAKE_CLUSTER
from commands import QUICK_STOP, write_task
from sweep.clock import clock
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.engine.invocation import Invocation
from sweep.model.job import Job, NoJob

TASK = """
    @sweep.task
    def steps(device, step: str = "first"):
        fault = {"crashes": "crash", "leaves something": "leak"}.get(step, "none")
        return device.fake.case(fault=fault, metrics={"pid": device.fake.pid})
"""


class SlowSource:
    """Gives one job at a time, a while after the previous one finished. It always estimates 0 waiting jobs."""

    note, total = "", 1

    def __init__(self, points):
        self._points = list(points)
        self._ready_at = 0.0
        self._waits = 0

    def waiting(self):
        return {None: 0} if self._points else {}

    def ask(self, worker, gpu_group):
        if not self._points:
            return NoJob.DONE
        if clock.monotonic() < self._ready_at or self._waits < 3:
            self._waits += 1
            return NoJob.WAIT
        self._ready_at, self._waits = float("inf"), 0
        return Job((self._points.pop(0),), 0, gpu_group)

    def tell(self, job, rows):
        self._ready_at = clock.monotonic() + 0.3

    def upcoming(self, worker, gpu_group, count):
        return []

    def add_gpu_group(self, gpu_group):
        pass

    def remove_worker(self, worker):
        pass


def test_an_actor_waits_for_the_source_and_is_replaced_after_a_crash_or_a_leak(fake, tmp_path):
    fake.add_node("Alpha")
    write_task(tmp_path / "steps.py", TASK)
    application = Application(["task=steps.py", *ON_FAKE_CLUSTER, *QUICK_STOP])
    invocation = Invocation(application, make_plan(application))
    (point,) = invocation.plan.points
    steps = ("first", "second", "crashes", "third", "leaves something", "last")
    source = SlowSource(replace(point, axes={"step": step}) for step in steps)
    seen = []

    def record(job, outcomes, printed):
        seen.append((outcomes[0]["row"]["status"], outcomes[0]["metrics"].get("pid")))
        source.tell(job, [])

    with fake.connected():
        invocation.executor().run(source, record, lambda: None)
    statuses, (first, second, _, third, leaving, last) = zip(*seen, strict=True)
    assert statuses == ("ok", "ok", "crashed", "ok", "ok", "ok")
    assert first == second != third == leaving != last
