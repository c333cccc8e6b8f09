"""Tests on a fake cluster of telling a faulty GPU or node from a faulty task."""

import itertools
from collections import Counter

import pytest

import sweep
from cluster.fake.hardware import FakeGpu
from cluster.loopback import saved_rows
from commands import QUICK_STOP, write_task

TASK = """
    import random
    chance = random.Random(0)

    @sweep.task
    def simulated(device, i: int = 0, fault: str = "none", every: int = 1, rate: float = 1.0, on: str = "GPU"):
        '''The fault strikes at this rate, at every so many values of i, on the GPUs whose UUID has `on`.'''
        strikes = i % every == 0 and on in device.fake.gpu.uuid and chance.random() < rate
        return device.fake.case(1e-6 * (1 + i), 1.0, fault if strikes else "none")
"""
STATUSES = {"error": "error", "wrong": "wrong", "poison": "error", "crash": "crashed", "hang": "timeout"}


@pytest.fixture(autouse=True)
def task_file(tmp_path):
    write_task(tmp_path / "simulated.py", TASK)


def run(fake, points, *overrides, **options):
    grid = ("task=simulated.py", "out=run", f"i=range(0,{points})", "timeout=5")
    return fake.run(*grid, *QUICK_STOP, *overrides, **options)


def statuses(rows):
    return Counter(row["status"] for row in rows)


def set_aside(caplog):
    return [message for message in caplog.messages if message.startswith("set aside")]


@pytest.mark.parametrize("fault", STATUSES)
def test_a_faulty_gpu_is_named_once_and_costs_no_point(fake, caplog, fault):
    node = fake.add_node(faulty := FakeGpu(fault=fault), "Alpha", "Alpha")
    assert statuses(run(fake, 12)) == statuses(saved_rows("run")) == {"ok": 12}
    (warning,) = set_aside(caplog)
    assert f"{faulty.uuid} on {node.host} " in warning
    assert sum(start.gpu is faulty for start in fake.starts) <= (3 if fault == "hang" else 10)


@pytest.mark.parametrize(
    ("fault", "points", "limit"), [("crash", 2, "null"), ("wrong", 5, 1), ("hang", 4, 1)]
)
def test_a_run_that_starts_on_a_faulty_node_finds_the_healthy_one(fake, fault, points, limit):
    fake.add_node(*(FakeGpu(fault=fault) for _ in range(4)))
    healthy = fake.add_node("Alpha")
    rows = run(fake, points, f"cluster.workers={limit}")
    assert [(row["status"], row["host"]) for row in rows] == [("ok", healthy.host)] * points
    if limit == 1:
        ended = [start for start in fake.starts if start.gpu.fault != "hang"]
        assert all(later.began_s >= earlier.ends_s for earlier, later in itertools.pairwise(ended))


def test_faulty_gpus_do_not_confirm_each_others_failures(fake, caplog):
    fake.add_node(FakeGpu(fault="error"), FakeGpu(fault="error"), FakeGpu(locked_until_s=5))
    assert statuses(run(fake, 12)) == {"ok": 12}
    assert len(set_aside(caplog)) == 2


def test_a_new_actor_runs_a_waiting_trial_before_other_points(fake):
    fake.add_node(FakeGpu(fault="error"), "Alpha")
    assert statuses(run(fake, 8, "cluster.isolation=point")) == {"ok": 8}
    assert fake.starts[-1].gpu.fault == "none"
    assert sum(start.gpu.fault == "error" for start in fake.starts[:10]) > 3


def test_a_node_that_fails_during_the_run_costs_no_point(fake):
    failing, _ = fake.add_node("Alpha", "Alpha"), fake.add_node("Alpha")
    fake.at(3, lambda: [setattr(gpu, "fault", "wrong") for gpu in failing.gpus])
    assert statuses(run(fake, 15)) == {"ok": 15}


@pytest.mark.parametrize("pattern", ["every=3", "rate=0.6"])
def test_a_gpu_that_fails_only_some_points_is_found(fake, caplog, pattern):
    fake.add_node(FakeGpu(uuid="GPU-bad"), "Alpha")
    assert statuses(run(fake, 15, "fault=wrong", "on=GPU-bad", pattern)) == {"ok": 15}
    assert len(set_aside(caplog)) == 1


def test_a_search_is_not_told_of_a_faulty_gpus_failures(fake):
    fake.add_node(FakeGpu(fault="wrong"), "Alpha")
    assert statuses(run(fake, 8, "tune.over=i", command=sweep.tune)).keys() == {"ok"}


@pytest.mark.parametrize(
    ("fault", "points"), [("error", 1), ("hang", 1), ("wrong", 6), ("crash", 6), ("hang", 6)]
)
def test_a_task_that_fails_everywhere_is_tried_on_two_gpus_at_most(fake, caplog, fault, points):
    fake.add_node(*["Alpha"] * 4)
    assert statuses(run(fake, points, f"fault={fault}")) == {STATUSES[fault]: points}
    assert max(Counter(start.axes["i"] for start in fake.starts).values()) == (1 if fault == "hang" else 2)
    assert not set_aside(caplog)


@pytest.mark.parametrize("limit", ["null", 1])
def test_a_hang_on_a_healthy_gpu_costs_one_timeout(fake, caplog, limit):
    fake.add_node("Alpha", "Alpha")
    rows = run(fake, 6, "fault=hang", "every=3", f"cluster.workers={limit}")
    assert statuses(rows) == {"ok": 4, "timeout": 2}
    assert sorted(start.axes["i"] for start in fake.starts if start.axes["i"] % 3 == 0) == [0, 3]
    assert not set_aside(caplog)


def test_a_hanging_gpu_is_found_when_the_first_point_on_the_healthy_one_hangs_too(fake):
    fake.add_node("Alpha", FakeGpu(fault="hang"))
    assert statuses(run(fake, 5, "fault=hang", "every=3")) == {"ok": 3, "timeout": 2}


def test_a_kernel_that_is_wrong_now_and_then_is_reported_as_wrong(fake, caplog):
    fake.add_node("Alpha", "Alpha", "Alpha")
    rows = run(fake, 20, "fault=wrong", "rate=0.4")
    first_runs = {start.axes["i"]: start for start in reversed(fake.starts)}
    wrong = {i for i, start in first_runs.items() if "wrong" in start.faults}
    assert {row["i"] for row in rows if row["status"] == "wrong"} >= wrong != set()
    assert any("It passed when it ran again on GPU-" in (row["message"] or "") for row in rows)
    assert not set_aside(caplog)


def test_a_kernel_that_is_wrong_on_one_model_is_reported_as_wrong(fake, caplog):
    fake.add_node(FakeGpu("Old", uuid="GPU-old"), "New")
    rows = run(fake, 12, "fault=wrong", "on=GPU-old")
    assert {(row["gpu_name"], row["status"]) for row in rows} == {("Old", "wrong"), ("New", "ok")}
    assert not set_aside(caplog)


def test_the_only_gpu_of_its_model_is_set_aside_if_it_fails_every_point(fake):
    fake.add_node(FakeGpu("Old", fault="error"), "New")
    assert statuses(run(fake, 12)) == {"ok": 12}


def test_each_gpu_keeps_a_gpus_failures(fake):
    fake.add_node(FakeGpu(fault="wrong"), "Alpha")
    assert statuses(run(fake, 2, "cluster.each=gpu")) == {"ok": 2, "wrong": 2}


def test_a_failure_stands_if_others_hold_every_other_gpu(fake):
    fake.add_node("Alpha", "Alpha")
    fake.request_gpu()
    assert statuses(run(fake, 8, "fault=error")) == {"error": 8}
    assert fake.clock.seconds < 30
