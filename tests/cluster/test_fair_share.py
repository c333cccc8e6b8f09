"""Tests of which GPUs a run owes for a pending request, on two nodes whose GPUs it holds."""

from collections import Counter

import pytest

from sweep.cluster.fair_share import OwnGpus, Usage, plan_grants

ONE = ({"GPU": 1}, {})


def owed(bundles, strategy=None, a=3, b=4, groups=("ab",), own_pending=()):
    """Return the GPUs to give back, by node. Node `a` has one CPU, and `b` has eight."""
    nodes = {
        name: {"gpus": gpus, "available": {"CPU": cpus}, "labels": {"name": name}}
        for name, gpus, cpus in (("a", a, 1), ("b", b, 8))
    }
    actors = [("own", True, *ONE)] * (a + b) + [("own", False, *bundle) for bundle in own_pending]
    usage = Usage.read({"job": "own", "nodes": nodes, "actors": actors, "requests": [(bundles, strategy, 1)]})
    grants = plan_grants(usage, OwnGpus(Counter(a=a, b=b), Counter(), groups), ())
    return sum((grant.given for grant in grants), Counter())


@pytest.mark.parametrize(
    ("resources", "given"),
    [
        ([{"GPU": 4}], {"b": 4}),
        ([{"GPU": 2}] * 2, {"a": 2, "b": 2}),
        ([{"GPU": 1}] * 7, {}),  # the sweep would have none left
        ([{"GPU": 5}], {}),
        ([{"GPU": 1, "CPU": 2}], {"b": 1}),
        ([{"GPU": 1, "CPU": 9}], {}),
        ([{"GPU": 0.5}] * 2, {"a": 1}),
        ([{"GPU": 0.2}] * 5, {"a": 1}),
        ([{"GPU": 0.6}] * 3, {"a": 3}),
        ([{"GPU": 1, "CPU": 1}, {"CPU": 8}], {"a": 1}),
        ([{"GPU": 2, "CPU": 1}, {"GPU": 1, "CPU": 8}], {"a": 2, "b": 1}),
    ],
)
def test_gpus_are_given_back_only_where_a_whole_request_then_fits(resources, given):
    assert owed([(one, {}) for one in resources]) == given


@pytest.mark.parametrize(
    ("bundles", "strategy", "given"),
    [
        ([ONE] * 4, "STRICT_PACK", {"b": 4}),
        ([ONE] * 5, "STRICT_PACK", {}),
        ([ONE, ({"CPU": 2}, {})], "STRICT_PACK", {"b": 1}),
        ([ONE, ({"GPU": 1}, {"name": "b"})], "STRICT_PACK", {"b": 2}),
        ([({"GPU": 0.1}, {})] * 30, "STRICT_PACK", {"a": 3}),
        ([ONE] * 2, "STRICT_SPREAD", {"a": 1, "b": 1}),
        ([ONE] * 3, "STRICT_SPREAD", {}),
        ([({"CPU": 1}, {}), ({"GPU": 1}, {"name": "in(a,c)"})], "STRICT_SPREAD", {"a": 1}),
        ([({"GPU": 1}, {"name": "!a"})] * 2, None, {"b": 2}),
        ([({"GPU": 1}, {"name": "!in(a,b)"})], None, {}),
    ],
)
def test_a_placement_groups_strategy_and_selectors_decide_the_nodes(bundles, strategy, given):
    assert owed(bundles, strategy) == given


@pytest.mark.parametrize(("a", "b"), [(1, 4), (4, 1)])
def test_the_gpu_that_the_run_keeps_is_one_that_the_request_does_not_need(a, b):
    assert owed([ONE] * 2, "STRICT_SPREAD", a, b) == {"a": 1, "b": 1}
    assert owed([ONE] * 4, "STRICT_PACK", a, b) == {"a" if a > b else "b": 4}


def test_the_run_keeps_one_gpu_of_each_group():
    assert owed([ONE] * 3, "STRICT_PACK", groups=("a", "b")) == {"b": 3}
    assert owed([ONE] * 3, "STRICT_PACK", groups=("a", "b", "b")) == {}


def test_an_own_request_that_ray_does_not_list_hides_no_other_request():
    assert owed([ONE], own_pending=[({"GPU": 1}, {"name": "in(a)"})]) == {"a": 1}
    assert owed([({"GPU": 1}, {"name": "in(b,a)"})], own_pending=[({"GPU": 1}, {"name": "in(a,b)"})]) == {}
