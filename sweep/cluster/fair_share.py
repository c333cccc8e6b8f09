"""Working out which GPUs a run owes to the other users of a cluster."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Bundle = tuple[tuple[str, float], ...]  # the resources that must be on one node
UNKNOWN_USER = ""  # Ray does not say whose a task or a placement group is, so they count as one user's


class Request(NamedTuple):
    """A kind of pending request for GPUs: an actor, a task or a placement group."""

    user: str  # the ID of its Ray job
    bundles: tuple[Bundle, ...]
    selector: tuple[tuple[str, str], ...] = ()  # pairs of a node label and a condition


@dataclass(frozen=True)
class Usage:
    """Who holds the cluster's GPUs and who waits for them, apart from this run's own Ray job."""

    available: Mapping[str, Mapping[str, float]]  # the free resources of each node
    labels: Mapping[str, Mapping[str, str]]
    held: Mapping[str, float]  # GPUs by user
    pending: Counter[Request]

    @classmethod
    def read(cls, report: Mapping[str, Any]) -> "Usage":
        """Convert the report of `ray_internals.gpu_usage`."""
        held: dict[str, float] = {}
        pending: Counter[Request] = Counter()
        for bundles, count in report["requests"]:
            pending[Request(UNKNOWN_USER, tuple(map(_pairs, bundles)))] += count
        for job, is_placed, resources, selector in report["actors"]:
            if is_placed:
                held[job] = held.get(job, 0) + resources["GPU"]
            else:
                pending[Request(UNKNOWN_USER, (_pairs(resources),))] -= 1
                pending[Request(job, (_pairs(resources),), _pairs(selector))] += job != report["job"]
        nodes = report["nodes"]
        in_use = sum(node["gpus"] - node["available"].get("GPU", 0) for node in nodes.values())
        held[UNKNOWN_USER] = max(in_use - sum(held.values()), 0)
        available, labels = (
            {name: node[key] for name, node in nodes.items()} for key in ("available", "labels")
        )
        return cls(available, labels, held, +pending)


class Grant(NamedTuple):
    """A request that can start on `nodes` once the run has given back `given` GPUs on each."""

    request: Request
    nodes: frozenset[str]
    given: Counter[str]


def plan_grants(
    usage: Usage, own: int, spare: Counter[str], unfit: Collection[tuple[Request, str]]
) -> list[Grant]:
    """Serve the pending requests from free GPUs and the run's own, the user with the fewest GPUs first.

    A user gets GPUs until it has as many as the run, and its first request in any case. The run holds `own`
    GPUs, and can give `spare` on each node. `unfit` holds requests that are known not to start on a node.
    """
    available, held, pending = usage.available, dict(usage.held), Counter(usage.pending)
    grants = []
    while pending:
        request = min(pending, key=lambda request: held.get(request.user, 0))
        nodes = [
            node
            for node, labels in usage.labels.items()
            if (request, node) not in unfit and all(_matches(labels.get(k), v) for k, v in request.selector)
        ]
        theirs, wanted = held.get(request.user, 0), sum(dict(one).get("GPU", 0) for one in request.bundles)
        placed = _place(request, nodes, available, spare)
        if not placed or (placed[0].given and theirs and theirs + wanted > own - placed[0].given.total()):
            del pending[request]
            continue
        grant, available = placed
        grants.append(grant)
        own, spare = own - grant.given.total(), spare - grant.given
        held[request.user] = theirs + wanted
        pending -= Counter([request])
    return grants


def _place(
    request: Request, nodes: list[str], available: Mapping[str, Mapping[str, float]], spare: Counter[str]
) -> tuple[Grant, Mapping[str, Mapping[str, float]]] | None:
    """Put each bundle where it takes the fewest of the run's GPUs. Return the grant and what stays free."""
    left, used, given = dict(available), set(), Counter[str]()
    for bundle in map(dict, request.bundles):
        costs = {
            node: cost
            for node in nodes
            if all(left[node].get(name, 0) >= amount for name, amount in bundle.items() if name != "GPU")
            and (cost := max(math.ceil(bundle.get("GPU", 0) - left[node].get("GPU", 0)), 0))
            <= spare[node] - given[node]
        }
        if not costs:
            return None
        node = min(costs, key=costs.__getitem__)
        used.add(node)
        given[node] += costs[node]
        free = {**left[node], "GPU": left[node].get("GPU", 0) + costs[node]}
        left[node] = {name: amount - bundle.get(name, 0) for name, amount in free.items()}
    return Grant(request, frozenset(used), +given), left


def _matches(label: str | None, condition: str) -> bool:
    """Return whether a label meets a condition of Ray's: `a`, `in(a,b)`, or either after a `!`."""
    values = condition.removeprefix("!").removeprefix("in(").removesuffix(")").split(",")
    return (label in [value.strip() for value in values]) != condition.startswith("!")


def _pairs(mapping: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple(sorted((name, value) for name, value in mapping.items() if value))
