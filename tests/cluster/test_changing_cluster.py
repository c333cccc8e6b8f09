"""Tests on real Ray nodes that join, leave or have their processes killed."""

import random
import time
from contextlib import suppress

import psutil
import pytest

from cluster.loopback import MARK, StderrLog, saved_rows
from commands import finish, rows_of

WITH_NO_GPU = "a node with a GPU, as the cluster has none"
# It polls by itself, since each import of Ray takes a second.
AWAIT_REQUEST = """
import sys, time
from ray.autoscaler.v2.sdk import get_cluster_status
while True:
    demands = get_cluster_status(sys.argv[1]).resource_demands.ray_task_actor_demand
    if sys.argv[2] in (requests := str([demand.bundles_by_count for demand in demands])):
        break
    time.sleep(0.1)
print(requests)
"""
LOSING_THE_CONNECTION = """
import sys, ray
from sweep.cluster.connect.connection import connect
from sweep.errors import SweepError
ray.init(sys.argv[1])
try:
    with connect(sys.argv[1], 0, 0) as connection:
        assert connection.call("nodes")
        ray.shutdown()
        connection.call("nodes")
except SweepError as error:
    print(error)
"""


@pytest.fixture(scope="module", autouse=True)
def head(cluster):
    cluster.start_head()


def test_a_lost_connection_is_reported_and_not_replaced_by_one_with_rays_defaults(cluster):
    assert cluster.ask(LOSING_THE_CONNECTION).startswith("lost the Ray cluster")


def test_the_pool_waits_grows_and_shrinks_and_a_lost_node_is_no_failure(cluster, controlled, tmp_path):
    controlled.hold(0, 1)
    stderr = StderrLog(tmp_path)
    driver = cluster.measure(
        "task=controlled_task.py", "i=0,1", "out=run", cwd=controlled.folder, stderr=stderr.file
    )
    stderr.wait_for(WITH_NO_GPU, driver)
    cluster.ask(AWAIT_REQUEST, "{'GPU': 1.0}, count=1")
    controlled.file.unlink()  # the nodes can have only what was sent

    first = cluster.add_node(["Alpha/0"])
    (lost,) = controlled.wait_for_starts(1, driver)
    second = cluster.add_node(["Alpha/1"])
    kept = controlled.wait_for_starts(2, driver)[1]
    assert (lost["node"], kept["node"]) == (first.environment[MARK], second.environment[MARK])

    first.kill()
    stderr.wait_for("lost the node", driver)
    controlled.release(0, 1)
    finish(driver)
    second.kill()
    outcomes = [
        (row["i"], row["status"], row["attempts"], row["gpu_uuid"]) for row in rows_of(controlled.run)
    ]
    assert outcomes == [(i, "ok", 1, cluster.uuid("Alpha/1")) for i in (0, 1)]
    assert len(saved_rows(controlled.run)) == 2


def test_a_model_is_asked_for_by_its_label_and_found_on_a_node_without_one(cluster, controlled):
    driver = cluster.measure(
        "task=controlled_task.py", "cluster.gpu_model=h100 pcie", "out=run", cwd=controlled.folder
    )
    requests = cluster.ask(AWAIT_REQUEST, "accelerator_type:H100")
    assert requests.count("'GPU'") == 1
    node = cluster.add_node(["NVIDIA H100 PCIe/0"])
    finish(driver)
    node.kill()
    assert [row["gpu_name"] for row in rows_of(controlled.run)] == ["NVIDIA H100 PCIe"]


def test_random_kills_leave_one_row_for_each_point_and_never_share_a_gpu(cluster, controlled):
    """The nodes both declare the GPU Beta/1, so only its lock keeps their actors apart."""
    nodes = [cluster.add_node(["Beta/0", "Beta/1"]), cluster.add_node(["Beta/1"])]
    cluster.wait_for(*nodes)
    points, rng = 24, random.Random(5)
    arguments = ("task=controlled_task.py", f"i=range(0,{points})", "sleep_s=0.2", "out=run")
    driver = cluster.measure(*arguments, cwd=controlled.folder)
    for count in sorted(rng.sample(range(3, 13), 3)):
        victim = controlled.wait_for_starts(count, driver)[-1]
        time.sleep(rng.uniform(0, 0.25))
        with suppress(psutil.NoSuchProcess):
            psutil.Process(victim["pid"]).kill()
    controlled.wait_for_starts(16, driver)
    (raylet,) = nodes[0].named("raylet")
    raylet.kill()  # its actors must die with it and free their GPUs
    driver.communicate(timeout=120)
    for node in nodes:
        node.kill()

    assert sorted(row["i"] for row in saved_rows(controlled.run)) == list(range(points))
    rows = rows_of(controlled.run)
    assert [row["i"] for row in rows] == list(range(points))
    crashed = [row for row in rows if row["status"] != "ok"]
    assert [(row["status"], row["attempts"]) for row in crashed] == [("crashed", 2)] * len(crashed)
    assert len(crashed) <= 2
    assert driver.returncode == int(bool(crashed))
    assert len(controlled.starts) > points
    assert not controlled.shared_a_gpu
