"""Tests of failing points and GPU placement on real nodes, with two GPU models and a node without CuPy."""

import signal
from collections import Counter

import psutil
import pytest

from cluster.loopback import saved_rows, wait_until
from commands import finish, rows_of

GPUS = ("Alpha 10/0", "Alpha 100/0", "Alpha 100/1")
AWAIT_THREE_FREE_GPUS = """
import ray, sys, time
ray.init(sys.argv[1])
while ray.available_resources().get("GPU") != 3:
    time.sleep(0.1)
"""
# It takes the GPU that the sweep leaves. Then it waits with an actor, two tasks and three placement groups.
READ_USAGE = """
import ray, sys, time
from sweep.cluster.connect.ray_internals import gpu_usage
from sweep.cluster.fair_share import Usage
ray.init(sys.argv[1])
actor = ray.remote(num_gpus=1, num_cpus=0)(type("Holder", (), {}))
ray.get((holder := actor.remote()).__ray_ready__.remote())
task = ray.remote(num_gpus=1, num_cpus=0, label_selector={"zone": "!in(x,y)"})(lambda: None)
group = lambda strategy, **options: ray.util.placement_group([{"GPU": 1}] * 2, strategy, **options)
waiting = actor.options(label_selector={"zone": "!x"}).remote(), task.remote(), task.remote()
groups = group("PACK", bundle_label_selector=[{"zone": "x"}, {}]), group("STRICT_PACK"), group("STRICT_SPREAD")
while (usage := Usage.read(gpu_usage())).pending.total() != 5 or usage.held[""]:
    time.sleep(0.1)
print(sorted(map(int, filter(None, usage.held.values()))))
for request, count in usage.pending.items():
    zones = ["!" * one.is_negated + "".join(sorted(one.values)) for one in request.bundles[0].conditions]
    gpus = [bundle.gpus for bundle in request.bundles]
    print(count, repr(request.user), gpus, *zones, *["spread"] * request.is_spread)
"""


@pytest.fixture(scope="module", autouse=True)
def broken_node(cluster):
    cluster.start_head(GPUS[:2])
    nodes = cluster.add_node(GPUS[2:]), cluster.add_node(["Gamma/0"], has_cupy=False)
    cluster.wait_for(*nodes)
    return nodes[1]


def test_doctor_shows_each_node_and_what_to_install(cluster, tmp_path):
    report = finish(
        cluster.sweep("doctor", f"cluster.address={cluster.address}", cwd=tmp_path), status=1
    ).stdout
    driver, *nodes = report.split("\nnode ")
    assert "PROBLEM" not in driver
    assert sorted(("CuPy 14.0+fake" in node, "install CuPy there" in node) for node in nodes) == [
        (False, True),
        (True, False),
        (True, False),
    ]


def test_each_gpu_measures_on_every_gpu_and_sets_the_broken_node_aside(cluster, controlled):
    done = finish(
        cluster.measure(
            "task=controlled_task.py", "i=0,1", "cluster.each=gpu", "out=run", cwd=controlled.folder
        )
    )
    rows = rows_of(controlled.run)
    assert sorted((row["gpu_uuid"], row["i"], row["status"]) for row in rows) == sorted(
        (cluster.uuid(gpu), i, "ok") for gpu in GPUS for i in (0, 1)
    )
    assert all(row["pinned_to"] == row["gpu_uuid"] for row in rows)
    (warning,) = [line for line in done.stderr.splitlines() if "set aside" in line]
    assert "install CuPy there" in warning


def test_a_fault_costs_only_its_point(cluster, controlled):
    faults = "none,once,segfault,exit,oom,poison,hang"
    arguments = (
        "task=controlled_task.py",
        f"fault={faults}",
        "timeout=4",
        "cluster.gpu_model=Alpha 100",
        "out=run",
    )
    finish(cluster.measure(*arguments, cwd=controlled.folder), status=1)
    rows = {row["fault"]: row for row in rows_of(controlled.run)}
    assert {fault: (row["status"], row["attempts"]) for fault, row in rows.items()} == {
        "none": ("ok", 1),
        "once": ("ok", 2),
        "segfault": ("crashed", 2),
        "exit": ("crashed", 2),
        "oom": ("crashed", 2),
        "poison": ("error", 2),
        "hang": ("timeout", 1),
    }
    assert len(saved_rows(controlled.run)) == len(rows)
    cause, outermost, *_ = rows["segfault"]["message"].splitlines()
    assert cause == "the process died: Segmentation fault"
    assert outermost.startswith(f'  File "{controlled.file}", line')
    assert "os._exit" in rows["exit"]["message"]
    assert "out-of-memory" in rows["oom"]["message"]
    assert "illegal memory access" in rows["poison"]["message"]
    assert {fault: row["printed"] for fault, row in rows.items()} == {
        fault: None if fault == "none" else f"Python: {fault}\nC: {fault}" for fault in rows
    }
    assert "within 4 s" in rows["hang"]["message"]
    assert all(row["median_s"] is None and row["gpu_uuid"] for row in rows.values() if row["status"] != "ok")

    tries, used = Counter(), set()
    for start in controlled.starts:
        if start["fault"] not in ("none", "once"):  # a point that has passed may also test or calibrate a GPU
            tries[start["fault"]] += 1
            assert tries[start["fault"]] != 2 or start["pid"] not in used, "a second try needs a fresh actor"
        used.add(start["pid"])
    assert tries.pop("hang") == 1
    assert set(tries.values()) <= {2, 3}  # 3 if both ran on one GPU, which then had to be checked
    assert not controlled.shared_a_gpu


def test_every_gpu_works_and_is_freed_when_the_queue_is_empty_or_the_driver_stops(cluster, controlled):
    controlled.hold(0, 1, 2)
    driver = cluster.measure("task=controlled_task.py", "i=0,1,2", "out=run", cwd=controlled.folder)
    pids = {start["i"]: start["pid"] for start in controlled.wait_for_starts(3, driver)}
    held, *pending = cluster.ask(READ_USAGE).splitlines()
    assert held == "[1, 3]"
    assert sorted(pending) == ["1 '' [1.0, 1.0] spread", "1 '' [1.0, 1.0] x", "1 '' [2.0]", "2 '' [1.0] !xy"]
    controlled.release(0, 1)
    cluster.ask(AWAIT_THREE_FREE_GPUS)
    driver.send_signal(signal.SIGINT)
    finish(driver, status=130)
    assert [row["i"] for row in rows_of(controlled.run)] == [0, 1]
    wait_until(lambda: not any(map(psutil.pid_exists, pids.values())), "the actors have gone")
