"""Which job is tried again, where, and who is blamed."""

import pytest

from sweep.cluster.retries import Attempt, Retries
from sweep.model.job import Job
from sweep.model.point import Method, Point

MINE, THEIRS = (
    Point("t", {"impl": impl}, "hot", Method({}, "ends", 0, 1, 120)) for impl in ("mine", "theirs")
)


def outcome(status):
    return {"row": {"status": status, "message": None if status == "ok" else "it died"}, "metrics": {}}


def attempt_at(recorded, baseline=None):
    return Attempt(Job((MINE,), 0, None, baseline), lambda job, outcomes, printed: recorded.extend(outcomes))


def test_a_blamed_job_waits_for_a_fresh_actor_and_an_excused_one_does_not():
    retries, blamed, excused = Retries(), attempt_at([]), attempt_at([])
    retries.count_failure(blamed, outcome("crashed"))
    retries.requeue(excused, outcome("crashed"))
    assert [retries.take(None, is_fresh=False) for _ in range(2)] == [excused, None]
    assert retries.take("another lane", is_fresh=True) is None
    assert retries.take(None, is_fresh=True) is blamed


def test_a_point_that_keeps_losing_its_node_is_not_blamed_but_ends():
    retries, recorded = Retries(), []
    attempt = attempt_at(recorded)
    while attempt:
        retries.requeue(last := attempt, outcome("crashed"))
        attempt = retries.take(None, is_fresh=False)
    assert (last.lost_nodes, last.failures, len(recorded)) == (5, 0, 1)


@pytest.mark.parametrize(
    ("culprit", "status", "said"),
    [
        (MINE, "crashed", "it died"),
        (THEIRS, "ok", "the baseline ended as crashed"),
        (None, "ok", "timed together"),
    ],
)
def test_a_pairs_crash_is_blamed_on_the_side_that_crashes_alone(culprit, status, said):
    retries, recorded = Retries(), []
    attempt = attempt_at(recorded, THEIRS)
    while attempt:
        if len(attempt.job.all_points) == 2 or attempt.job.points[0] is culprit:
            retries.count_failure(attempt, outcome("crashed"))
        else:
            attempt.record(attempt.job, [outcome("ok")], "")
        attempt = retries.take(None, is_fresh=True)
    (row,) = (one["row"] for one in recorded)
    assert row["status"] == status
    assert said in row["message"]
