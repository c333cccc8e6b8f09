"""Tests of the order in which a grid's jobs are handed to workers."""

import itertools

from sweep.engine.grid_source import GridSource
from sweep.model.job import NoJob
from sweep.model.placement import Placement
from sweep.model.point import Method, Point


def make_source(
    seed=42, repeats=1, shares=(), is_done=lambda point, repeat, gpu_group: False, gpu_groups=(None,)
):
    method = Method({"name": "count"}, "ends", seed, repeats, 120)
    grid = itertools.product(range(6), range(5))
    points = [Point("t", {"n": n, "teams": teams}, "hot", method) for n, teams in grid]
    source = GridSource(points, {"t": shares}, is_done)
    for gpu_group in gpu_groups:
        source.add_gpu_group(gpu_group)
    return source


def drain(source, worker="only", gpu_group=None):
    return list(iter(lambda: source.ask(worker, gpu_group), NoJob.DONE))


def order(**settings):
    return [tuple(job.points[0].axes.values()) for job in drain(make_source(**settings))]


def test_the_seed_alone_decides_the_shuffle():
    assert order() == order() != order(seed=1)
    assert order() != sorted(order())
    assert sorted(order()) == sorted(order(seed=1))
    assert len(set(order())) == 30


def test_points_that_share_inputs_run_together_in_shuffled_groups():
    jobs = drain(make_source(shares=["n"]))
    groups = [(n, list(group)) for n, group in itertools.groupby(jobs, lambda job: job.points[0].axes["n"])]
    assert sorted(n for n, _ in groups) == list(range(6)) != [n for n, _ in groups]
    assert len({tuple(job.points[0].axes["teams"] for job in group) for _, group in groups}) > 1


def test_repeats_come_in_rounds_each_in_its_own_order():
    jobs = drain(make_source(repeats=3))
    assert [job.repeat for job in jobs] == [0] * 30 + [1] * 30 + [2] * 30
    assert (
        len(
            {
                tuple(tuple(job.points[0].axes.values()) for job in jobs if job.repeat == repeat)
                for repeat in range(3)
            }
        )
        == 3
    )


def test_workers_keep_to_their_groups_and_share_only_the_last():
    source = make_source(shares=["n"])
    taken = [(worker, source.ask(worker, None).points[0].axes["n"]) for worker in "ab" * 5]
    assert len(set(taken)) == len({n for _, n in taken}) == 2
    source.ask("a", None)
    assert len(drain(source, "b")) == 19
    assert source.ask("a", None) is NoJob.DONE
    assert source.waiting() == {}


def test_the_group_of_a_worker_that_left_is_served_next():
    source = make_source(shares=["n"])
    first = source.ask("a", None)
    source.remove_worker("a")
    rest = drain(source, "b")
    assert [job.points[0].axes["n"] for job in rest[:4]] == [first.points[0].axes["n"]] * 4
    assert len(rest) == 29


def test_the_upcoming_points_are_those_that_a_lone_worker_gets_next():
    source = make_source(shares=["n"])
    source.ask("only", None)
    assert source.upcoming("only", None, 12) == [job.points[0] for job in drain(source)[:12]]


def test_each_gpu_group_has_its_own_undone_jobs():
    def is_done(point, repeat, gpu_group):
        return gpu_group == "A" and point.axes["n"] > 0

    source = make_source(is_done=is_done, gpu_groups=("A", "B", "A"))
    assert (source.total, source.waiting()) == (35, {"A": 5, "B": 30})
    assert {(job.gpu_group, job.points[0].axes["n"]) for job in drain(source, gpu_group="A")} == {("A", 0)}


def test_a_model_is_matched_by_whole_words():
    names = ("NVIDIA A10", "NVIDIA A100-SXM4-80GB", "NVIDIA A100-PCIE-40GB")

    def accepted(model):
        return [name for name in names if Placement(model, None).accepts({"gpu_name": name})]

    assert accepted("a10") == [names[0]]
    assert accepted("A100") == list(names[1:])
    assert accepted("A100 80gb") == [names[1]]
