"""Tests of when the driver stops waiting or retrying. These cases would take minutes on a real cluster."""

from multiprocessing import Pipe
from types import SimpleNamespace

import pytest

from sweep.cluster import failure_rows, wait_monitor
from sweep.cluster.actor import ActorState
from sweep.cluster.connect.proxy_connection import ProxyConnection, RayProxyError
from sweep.cluster.nodes import Nodes, UnusedReason
from sweep.errors import SweepError
from sweep.model.placement import Placement


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(wait_monitor, "clock", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.mark.parametrize(
    ("placement", "actors", "wanted"),
    [
        (Placement(None, None), [], "a free GPU, as others hold the cluster's 2"),
        (Placement("H100", None), [], "a free H100 (GPUs seen: A100)"),
        (Placement(None, "gpu"), [], "a free GPU among GPU-1"),
        (
            Placement(None, None),
            [SimpleNamespace(state=ActorState.OPENING, host="n7")],
            "n7 is still opening",
        ),
    ],
)
def test_it_says_once_what_it_waits_for_and_counts_from_the_last_work(
    clock, caplog, placement, actors, wanted
):
    wait = wait_monitor.WaitMonitor("cuda", placement, limit_s=100, is_private=False)
    wait.record_gpu_model({"gpu_name": "A100"})
    situation = (Nodes({"node": 2}), actors, {"GPU-1": 3})
    for clock.now, is_working in ((1, False), (500, True)):
        wait.check(is_working, *situation)
    assert not caplog.messages
    for clock.now in (530, 599):
        wait.check(False, *situation)
    (message,) = caplog.messages
    assert wanted in message
    clock.now = 600
    with pytest.raises(SweepError, match=r"gave up after 100 s .* raise cluster\.wait"):
        wait.check(False, *situation)


def test_a_cluster_of_broken_nodes_is_given_up_at_once(clock):
    wait = wait_monitor.WaitMonitor("cuda", Placement(None, None), limit_s=100, is_private=False)
    wait.record_problem("n7 cannot run points")
    with pytest.raises(SweepError, match="n7 cannot run points"):
        wait.check(False, Nodes({"n7": 1}, {"n7": UnusedReason.BROKEN}), [], {None: 1})


def test_a_kill_by_rays_memory_monitor_is_named():
    row = failure_rows.crash_row(
        "OutOfMemoryError: Task was killed due to the node running low on memory", ""
    )
    assert row["status"] == "crashed"
    assert "ran out of memory" in row["message"]


def test_a_proxy_that_falls_silent_or_dies_is_given_up():
    pipe, far_end = Pipe()
    with pytest.raises(RayProxyError, match="no answer within"):
        ProxyConnection(pipe).call("nodes", limit_s=0.2)
    far_end.close()
    with pytest.raises(RayProxyError, match="Ray ended the process"):
        ProxyConnection(pipe).call("nodes")
