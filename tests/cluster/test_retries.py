"""Tests of which jobs are retried, on which actors, and which point a failure is attributed to."""

import pytest

from sweep.cluster.retries import Attempt, Retries
from sweep.model.job import Job
from sweep.model.point import Method, Point

MINE, THEIRS = (
    Point("t", {"impl": impl}, "hot", Method({}, "ends", 0, 1, 120)) for impl in ("mine", "theirs")
)


def outcome(status):
    return {"row": {"status": status, "message": None if status == "ok" else "it died"}, "metrics": {}}


def make_attempt(recorded, baseline=None):
    return Attempt(Job((MINE,), 0, None, baseline), lambda job, outcomes, printed: recorded.extend(outcomes))


def test_a_failed_job_waits_for_a_fresh_actor_and_a_requeued_one_does_not():
    retries, failed, requeued = Retries(), make_attempt([]), make_attempt([])
    retries.count_failure(failed, outcome("crashed"))
    retries.requeue(requeued, outcome("crashed"))
    assert [retries.take(None, is_fresh=False) for _ in range(2)] == [requeued, None]
    assert retries.take("another GPU group", is_fresh=True) is None
    assert retries.take(None, is_fresh=True) is failed


def test_a_point_that_keeps_losing_its_node_ends_with_no_failure_counted():
    retries, recorded = Retries(), []
    attempt = make_attempt(recorded)
    while attempt:
        retries.requeue(last := attempt, outcome("crashed"))
        attempt = retries.take(None, is_fresh=False)
    assert (last.lost_nodes, last.failures, len(recorded)) == (5, 0, 1)


@pytest.mark.parametrize(
    ("crashing", "status", "message"),
    [
        (MINE, "crashed", "it died"),
        (THEIRS, "ok", "the baseline ended as crashed"),
        (None, "ok", "timed together"),
    ],
)
def test_a_pairs_crash_is_attributed_to_the_side_that_crashes_alone(crashing, status, message):
    retries, recorded = Retries(), []
    attempt = make_attempt(recorded, THEIRS)
    while attempt:
        if len(attempt.job.all_points) == 2 or attempt.job.points[0] is crashing:
            retries.count_failure(attempt, outcome("crashed"))
        else:
            attempt.record(attempt.job, [outcome("ok")], "")
        attempt = retries.take(None, is_fresh=True)
    (row,) = (one["row"] for one in recorded)
    assert row["status"] == status
    assert message in row["message"]
