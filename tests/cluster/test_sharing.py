"""Tests of giving GPUs back to the other users of a fake cluster, and of leaving hosts and GPUs alone."""

import pytest

import sweep
from cluster.fake.hardware import FakeGpu
from commands import QUICK_STOP, write_task
from sweep.errors import SweepError, UsageError

TASK = """
    @sweep.task
    def simulated(device, i: int = 0, set_up_s: float = 10.0):
        return device.fake.case(1e-6, set_up_s)
"""


@pytest.fixture(autouse=True)
def task_file(tmp_path):
    write_task(tmp_path / "simulated.py", TASK)


def run(fake, points, *overrides):
    rows = fake.run("task=simulated.py", "out=run", f"i=range(0,{points})", *QUICK_STOP, *overrides)
    assert {(row["status"], row["attempts"]) for row in rows} == {("ok", 1)}
    return rows


def watch(fake, *times):
    """Return a list that gets the number of GPUs that the sweep holds at each of these times."""
    counts = []
    for seconds in times:
        fake.at(
            seconds, lambda: counts.append(sum(one.job == "own" and bool(one.gpu) for one in fake.requests))
        )
    return counts


def queue(fake, count, at_s=5, **request):
    """Have another user ask for GPUs, and withdraw what is left of its requests 60 s later."""
    requests = []
    fake.at(at_s, lambda: requests.extend(fake.request_gpu(**request) for _ in range(count)))
    fake.at(at_s + 60, lambda: [fake.release(one) for one in requests])
    return requests


# ---- Sharing


@pytest.mark.parametrize(("job", "wanted", "kept"), [("other", 9, 2), (None, 9, 2), ("other", 1, 3)])
def test_another_user_gets_its_fair_share_and_the_sweep_takes_the_gpus_again(fake, job, wanted, kept):
    for _ in range(2):
        fake.add_node("Alpha", "Alpha")
    queue(fake, wanted, job=job)
    held = watch(fake, 4, 25, 60, 75)
    run(fake, 28)
    assert held == [4, kept, kept, 4]


def test_a_sweep_outside_the_cluster_gets_half_of_a_nodes_gpus_for_a_while(fake):
    node = fake.add_node(*["Alpha"] * 4)
    fake.at(5, lambda: [setattr(gpu, "is_awaited", True) for gpu in node.gpus])
    run(fake, 22)
    used = [{start.gpu for start in fake.starts if low < start.began_s < low + 15} for low in (0, 30, 70)]
    assert list(map(len, used)) == [4, 2, 4]


def test_two_other_users_get_a_third_each(fake):
    fake.add_node(*["Alpha"] * 6)
    queue(fake, 2, job="first")
    queue(fake, 6, job="second")
    held = watch(fake, 40)
    run(fake, 18)
    assert held == [2]


def test_a_run_on_each_model_keeps_one_gpu_of_each(fake):
    fake.add_node("Alpha", "Beta")
    queue(fake, 2, job="other")
    held = watch(fake, 30)
    run(fake, 4, "cluster.each=model")
    assert held == [2]


def test_a_gpu_that_is_held_idle_goes_first(fake):
    fake.add_node("Alpha", "Alpha")
    fake.add_node("Alpha", other := FakeGpu("Beta"))
    requests = queue(fake, 1, job="other")
    run(fake, 15, "cluster.gpu_model=alpha")
    assert requests[0].gpu is other
    assert len({start.pid for start in fake.starts}) == 3


def test_gpus_that_are_held_idle_are_not_part_of_the_share(fake):
    fake.add_node("Alpha", "Alpha", *["Beta"] * 6)
    requests = queue(fake, 7, job="other")
    run(fake, 10, "cluster.gpu_model=alpha")
    assert [one.gpu.model for one in requests if one.granted_s < 30] == ["Beta"] * 6


def test_a_run_that_got_the_wrong_model_asks_for_another_node(fake):
    fake.add_node("Beta", "Beta")
    fake.add_node("Alpha", "Alpha", "Alpha")
    others = [fake.request_gpu(job="other") for _ in range(3)]
    # As another sweep would, the other user gives a GPU only to a run that has none.
    fake.when(
        lambda: fake.clock.seconds > 5 and not any(one.job == "own" and one.gpu for one in fake.requests),
        lambda: fake.release(others[0]),
    )
    run(fake, 2, "cluster.gpu_model=Beta")
    assert fake.starts[0].began_s < 20


def test_a_node_that_was_left_is_tried_again(fake):
    fake.add_node("Alpha")
    fake.add_node("Beta", "Alpha")
    fake.request_gpu(job="other")
    fake.request_gpu(job="other", for_s=100)
    assert [row["gpu_name"] for row in run(fake, 1, "cluster.gpu_model=Beta")] == ["Beta"]


def test_fractions_of_one_gpu_wait_for_a_long_point_to_end(fake, monkeypatch):
    fake.add_node("Alpha", "Alpha")
    usage = fake.gpu_usage
    halves = {"requests": [([({"GPU": 0.5}, {})], None, 2)]}
    monkeypatch.setattr(fake, "gpu_usage", lambda job: usage(job) | halves)
    held = watch(fake, 35, 50)
    run(fake, 4, "set_up_s=40")
    assert held == [2, 1]


def test_a_search_does_not_wait_for_a_gpu_that_another_user_holds(fake, caplog):
    fake.add_node(*["Alpha"] * 3)
    fake.request_gpu(job="other")
    search = ("task=simulated.py", "tune.over=i", "i=0,1,2", "set_up_s=1", *QUICK_STOP)
    rows = fake.run(*search, "out=run", command=sweep.tune)
    assert {row["i"] for row in rows} == {0, 1, 2}
    assert fake.clock.seconds < 100
    assert "others hold 1 GPU that this run never saw" in caplog.text
    with pytest.raises(SweepError, match="gave up after 200 s"):
        fake.run(*search, "out=each", "cluster.each=model", "cluster.wait=200", command=sweep.tune)


@pytest.mark.parametrize(("job", "index"), [("other", 0), ("other", 1), (None, 1), (None, 2)])
def test_only_a_node_that_the_request_allows_is_given_back(fake, job, index):
    wanted = [fake.add_node(*["Alpha"] * gpus) for gpus in (1, 2, 1)][index]
    selector = {"label_selector": {"ray.io/node-id": f"in({wanted.host})"}}
    requests = queue(fake, 1, job=job, options=selector)
    held = watch(fake, 25)
    run(fake, 24)
    assert (held, requests[0].node) == ([3], wanted)
    assert requests[0].granted_s < 25


def test_gpus_that_a_request_leaves_unused_are_taken_again(fake):
    fake.add_node("Alpha", "Alpha")
    queue(fake, 1, options={"accelerator_type": "H100"})  # the fake does not report this need
    held = watch(fake, 25, 50, 60)
    run(fake, 14)
    assert held == [1, 2, 2]


# ---- cluster.exclude


def test_excluded_hosts_and_gpus_run_nothing(fake, caplog):
    host = fake.add_node("Alpha", actors_die_at_start=True)
    fake.add_node(first := FakeGpu(), second := FakeGpu(), used := FakeGpu())
    names = f"{host.host.upper()},{first.uuid.lower()},{second.uuid[:12]},nowhere"
    run(fake, 4, f"cluster.exclude={names}", "cluster.each=gpu")
    assert {start.gpu for start in fake.starts} == {used}
    assert caplog.messages[-1] == "cluster.exclude has nowhere, which is no host or GPU of the cluster"
    assert "set aside" not in caplog.text


def test_a_host_may_be_excluded_by_its_name_in_slurm(fake):
    first, second = fake.add_node("Alpha"), fake.add_node("Alpha")
    assert {row["host"] for row in run(fake, 4, f"cluster.exclude=slurm-{first.host}")} == {second.host}


def test_a_run_that_excludes_every_gpu_says_so(fake):
    fake.add_node(gpu := FakeGpu())
    with pytest.raises(SweepError, match=r"cluster\.exclude"):
        run(fake, 1, f"cluster.exclude=[{gpu.uuid}]", "cluster.wait=5")


@pytest.mark.parametrize("name", ["3", "node1:0", "GPU-"])
def test_a_gpu_must_be_named_by_its_uuid(fake, name):
    with pytest.raises(UsageError, match="nvidia-smi -L"):
        run(fake, 1, f"cluster.exclude={name}")
