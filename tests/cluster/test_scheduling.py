"""Tests of the scheduling policy on a fake cluster, with placement, failures and other users."""

import itertools
import random
import statistics

import pytest

import sweep
from cluster.fake.cluster import ON_FAKE_CLUSTER
from cluster.fake.hardware import FakeGpu
from cluster.loopback import saved_rows
from commands import QUICK_STOP, rows_of, write_task
from sweep.cli.main import main
from sweep.errors import SweepError

TASK = """
    @sweep.task
    def simulated(device, i: int = 0, fault: str = "none", set_up_s: float = 1.0):
        return device.fake.case(1e-3 * (1 + i), set_up_s, fault, metrics={"pid": device.fake.pid})
"""


@pytest.fixture(autouse=True)
def task_file(tmp_path):
    write_task(tmp_path / "simulated.py", TASK)


def run(fake, *overrides):
    return fake.run("task=simulated.py", "out=run", *QUICK_STOP, *overrides)


def command(fake, *overrides):
    """Run the command line on the fake cluster, and return its exit status."""
    with fake.connected():
        return main(["-m", "task=simulated.py", "out=run", *QUICK_STOP, *ON_FAKE_CLUSTER, *overrides])


def outcomes(rows):
    return [(row["status"], row["attempts"]) for row in rows]


def add_mixed_nodes(fake):
    fake.add_node("Alpha 10", "Alpha 100")
    fake.add_node("Alpha 100")
    fake.add_node("Gamma", has_cupy=False)


# ---- Placement


def test_each_model_measures_once_on_each_within_the_limit_of_workers(fake, capsys):
    add_mixed_nodes(fake)
    assert command(fake, "i=0,1", "cluster.each=model", "cluster.workers=1") == 0
    assert "4 points: 4 ok" in capsys.readouterr().out
    assert [(row["i"], row["gpu_name"]) for row in rows_of("run")] == [
        (i, model) for i in (0, 1) for model in ("Alpha 10", "Alpha 100")
    ]
    assert all(later.began_s >= earlier.ends_s for earlier, later in itertools.pairwise(fake.starts))


def test_a_pinned_model_gets_every_point_and_each_its_own_actor(fake):
    add_mixed_nodes(fake)
    rows = run(fake, "i=0,1,2", "cluster.gpu_model=alpha-10", "cluster.isolation=point")
    assert [row["gpu_name"] for row in rows] == ["Alpha 10"] * 3
    assert len({row["pid"] for row in rows}) == 3


def test_a_model_with_a_label_gets_one_request_for_a_new_node_at_a_time(fake):
    fake.add_node("NVIDIA A100", accelerator="A100")
    seen = []
    fake.at(30, lambda: seen.extend(fake.pending))
    fake.at(31, lambda: fake.add_node("NVIDIA H100 PCIe", accelerator="H100"))
    rows = run(fake, "i=0,1,2", "cluster.gpu_model=h100")
    assert [options.get("accelerator_type") for options in seen] == ["H100"]
    assert [row["gpu_name"] for row in rows] == ["NVIDIA H100 PCIe"] * 3


def test_every_gpu_works_and_is_freed_when_the_queue_is_empty(fake):
    fake.add_node(*["Alpha"] * 4)
    free = []
    fake.at(50, lambda: free.extend(fake.free_gpus))
    rows = run(fake, "set_up_s=10,11,12,100")
    assert len({row["gpu_uuid"] for row in rows}) == 4
    assert len(free) == 3
    assert fake.clock.seconds < 115  # the last GPU also times a short point for the calibration


def test_a_time_is_what_its_gpu_measured(fake):
    gpus = FakeGpu(), FakeGpu(slowdown=1.02), FakeGpu(noise=0.01)
    fake.add_node(*gpus)
    rows = {row["gpu_uuid"]: row for row in fake.run("task=simulated.py", "cluster.each=gpu", "out=run")}
    plain, slow, noisy = (rows[gpu.uuid] for gpu in gpus)
    assert (plain["median_s"], slow["median_s"]) == pytest.approx((1e-3, 1.02e-3))
    assert statistics.stdev(noisy["samples_s"]) == pytest.approx(1e-5, rel=0.5)


def test_each_model_gets_its_own_search_which_its_gpus_share(fake):
    fake.add_node("Alpha", "Alpha", FakeGpu("Beta", slowdown=2))
    rows = fake.run(
        "task=simulated.py", "tune.over=i", "i=range(0,8)", "out=run", *QUICK_STOP, command=sweep.tune
    )
    searched = [row for row in rows if row["settings_variant"] is None]
    assert sorted((row["gpu_name"], row["i"]) for row in searched) == [
        (model, i) for model in ("Alpha", "Beta") for i in range(8)
    ]
    assert len({row["gpu_uuid"] for row in searched}) == 3


# ---- Waiting


def test_a_cluster_without_gpus_is_given_up_at_the_deadline(fake, capsys):
    assert command(fake, "cluster.wait=100") == 1
    text = capsys.readouterr().err
    assert "waiting up to 100 s for a node with a GPU, as the cluster has none" in text
    assert "gave up after 100 s" in text
    assert "raise cluster.wait" in text
    assert not fake.starts


def test_gpus_that_others_hold_are_awaited_and_then_used(fake, caplog):
    fake.add_node("Alpha", "Alpha")
    for seconds in (30, 40):
        fake.request_gpu(for_s=seconds)
    rows = run(fake, "i=0,1", "set_up_s=60")
    assert caplog.text.count("a free GPU, as others hold the cluster's 2") == 1
    assert outcomes(rows) == [("ok", 1)] * 2
    assert [start.began_s for start in fake.starts] == pytest.approx([31, 41], abs=1)


def test_a_locked_gpu_does_not_keep_the_work_from_a_free_one(fake):
    locked, free = FakeGpu(locked_until_s=1000), FakeGpu()
    fake.add_node(locked, free)
    assert [row["gpu_uuid"] for row in run(fake, "i=0,1", "cluster.workers=1")] == [free.uuid] * 2
    assert fake.clock.seconds < 20


# ---- Faults


def test_a_fault_costs_only_its_point_and_is_tried_again_on_a_fresh_actor(fake):
    fake.add_node("Alpha", "Alpha")
    rows = run(fake, "fault=none,leak,error,wrong,poison,crash,hang")
    assert dict(zip((row["fault"] for row in rows), outcomes(rows), strict=True)) == {
        "none": ("ok", 1),
        "leak": ("ok", 1),
        "error": ("error", 1),
        "wrong": ("wrong", 1),
        "poison": ("error", 2),
        "crash": ("crashed", 2),
        "hang": ("timeout", 1),
    }
    for index, start in enumerate(fake.starts):
        earlier = fake.starts[:index]
        if start.axes["fault"] not in ("none", "leak") and any(one.axes == start.axes for one in earlier):
            assert start.pid not in {one.pid for one in earlier}


def test_a_pair_whose_baseline_crashes_keeps_its_own_time(fake):
    fake.add_node("Alpha")
    (row,) = run(fake, "baseline.fault=crash")
    assert (row["status"], row["median_s"]) == ("ok", pytest.approx(1e-3))
    assert "the baseline ended as crashed" in row["message"]


@pytest.mark.parametrize("frozen_for_s", [0, 65])
def test_a_lost_or_frozen_node_does_not_count_as_a_points_failure(fake, caplog, frozen_for_s):
    lost, kept = fake.add_node("Alpha"), fake.add_node("Alpha")
    fake.at(5, lambda: setattr(lost, "is_frozen", True))
    fake.at(5 + frozen_for_s, lambda: fake.remove_node(lost))
    rows = run(fake, "i=0,1", "set_up_s=10", "timeout=20")
    assert [(row["status"], row["attempts"], row["host"]) for row in rows] == [("ok", 1, kept.host)] * 2
    assert f"lost the node {lost.host}" in caplog.text


@pytest.mark.parametrize(
    ("defect", "text"),
    [
        ({"has_cupy": False}, "install CuPy there"),
        ({"actors_die_at_start": True}, "actors die as they start"),
    ],
)
def test_a_broken_node_is_set_aside_and_named_once(fake, caplog, defect, text):
    broken = fake.add_node("Alpha", **defect)
    with pytest.raises(SweepError, match=text):
        run(fake)
    fake.add_node("Alpha")
    assert outcomes(run(fake, "i=range(0,10)")) == [("ok", 1)] * 10
    (warning,) = [message for message in caplog.messages if "set aside" in message]
    assert broken.host in warning
    assert text in warning


@pytest.mark.parametrize("seed", range(5))
def test_random_kills_and_lost_nodes_leave_one_row_for_each_point(fake, seed):
    rng, points = random.Random(seed), 40
    first, *_ = nodes = [fake.add_node("Alpha", "Alpha") for _ in range(3)]
    for _ in range(8):
        gpu = rng.choice(rng.choice(nodes).gpus)
        fake.at(rng.uniform(0, 7), lambda gpu=gpu: fake.kill_actor_on(gpu))
    fake.at(rng.uniform(1, 7), lambda: fake.remove_node(first))
    fake.at(rng.uniform(1, 7), lambda: fake.add_node("Alpha"))
    rows = run(fake, f"i=range(0,{points})")
    assert sorted(row["i"] for row in saved_rows("run")) == list(range(points))
    assert set(outcomes(rows)) <= {("ok", 1), ("ok", 2), ("crashed", 2)}
    assert len(fake.starts) > points


def test_a_finished_run_resumes_without_measuring(fake):
    fake.add_node("Alpha")
    assert run(fake, "i=0,1") == run(fake, "i=0,1")
    assert len(fake.starts) == 2
