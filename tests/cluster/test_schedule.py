"""The scheduling policy, which needs no Ray."""

import itertools

from sweep.cluster.placement import Placement
from sweep.cluster.schedule import Schedule
from sweep.point import Method, Point


def schedule_of(seed=42, repeats=1, shares=(), is_done=lambda point, repeat, lane: False, lanes=(None,)):
    method = Method({"name": "count"}, "ends", seed, repeats, 120)
    grid = itertools.product(range(6), range(5))
    points = [Point(f"{n}/{teams}", "t", {"n": n, "teams": teams}, "hot", method) for n, teams in grid]
    schedule = Schedule(points, {"t": shares}, is_done)
    for lane in lanes:
        schedule.open_lane(lane)
    return schedule


def drain(schedule, worker="only", lane=None):
    return list(iter(lambda: schedule.take(worker, lane, is_fresh=False), None))


def order(**settings):
    return [job.point.id for job in drain(schedule_of(**settings))]


def test_the_seed_alone_decides_the_shuffle():
    assert order() == order() != order(seed=1)
    assert order() != sorted(order())
    assert sorted(order()) == sorted(order(seed=1))
    assert len(set(order())) == 30


def test_points_that_share_inputs_run_together_in_shuffled_groups():
    jobs = drain(schedule_of(shares=["n"]))
    groups = [(n, list(group)) for n, group in itertools.groupby(jobs, lambda job: job.point.axes["n"])]
    assert sorted(n for n, _ in groups) == list(range(6)) != [n for n, _ in groups]
    assert len({tuple(job.point.axes["teams"] for job in group) for _, group in groups}) > 1


def test_repeats_come_in_rounds_each_in_its_own_order():
    jobs = drain(schedule_of(repeats=3))
    assert [job.repeat for job in jobs] == [0] * 30 + [1] * 30 + [2] * 30
    assert len({tuple(job.point.id for job in jobs if job.repeat == repeat) for repeat in range(3)}) == 3


def test_workers_keep_to_their_groups_and_share_only_the_last():
    schedule = schedule_of(shares=["n"])
    taken = [(worker, schedule.take(worker, None, False).point.axes["n"]) for worker in "ab" * 5]
    assert len(set(taken)) == len({n for _, n in taken}) == 2
    schedule.take("a", None, False)
    assert len(drain(schedule, "b")) == 19
    assert schedule.take("a", None, False) is None
    assert schedule.waiting_by_lane() == {}


def test_the_group_of_a_worker_that_left_is_served_next():
    schedule = schedule_of(shares=["n"])
    first = schedule.take("a", None, False)
    schedule.forget("a")
    rest = drain(schedule, "b")
    assert [job.point.axes["n"] for job in rest[:4]] == [first.point.axes["n"]] * 4
    assert len(rest) == 29


def test_a_blamed_job_waits_for_a_fresh_worker_and_an_excused_one_does_not():
    schedule = schedule_of()
    blamed, excused = schedule.take("a", None, True), schedule.take("b", None, True)
    blamed.faults = 1
    schedule.put_back(blamed)
    schedule.put_back(excused)
    rest = drain(schedule)
    assert rest[0] is excused
    assert blamed not in rest
    assert schedule.waiting(None) == 1
    assert schedule.take("fresh", None, True) is blamed


def test_each_lane_has_its_own_undone_jobs():
    def is_done(point, repeat, lane):
        return lane == "A" and point.axes["n"] > 0

    schedule = schedule_of(is_done=is_done, lanes=("A", "B", "A"))
    assert (schedule.total, schedule.waiting_by_lane()) == (35, {"A": 5, "B": 30})
    assert {(job.lane, job.point.axes["n"]) for job in drain(schedule, lane="A")} == {("A", 0)}


def test_a_model_is_matched_by_whole_words():
    names = ("NVIDIA A10", "NVIDIA A100-SXM4-80GB", "NVIDIA A100-PCIE-40GB")

    def accepted(model):
        return [name for name in names if Placement(model, None).accepts({"gpu_name": name})]

    assert accepted("a10") == [names[0]]
    assert accepted("A100") == list(names[1:])
    assert accepted("A100 80gb") == [names[1]]
