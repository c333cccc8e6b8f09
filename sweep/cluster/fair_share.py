"""Working out which GPUs a run owes to the other users of a cluster."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

UNKNOWN_USER = ""  # Ray does not say whose a task or a placement group is, so they count as one user's

Resources = Mapping[str, float]


class LabelCondition(NamedTuple):
    """A condition of a label selector: a node's label is one of `values`, or with `is_negated` none of them."""

    label: str
    values: frozenset[str]
    is_negated: bool

    @classmethod
    def parse(cls, label: str, text: str) -> "LabelCondition":
        """Read Ray's notation: `a`, `in(a,b)`, or either after a `!`."""
        values = text.removeprefix("!").removeprefix("in(").removesuffix(")").split(",")
        return cls(label, frozenset(values), text.startswith("!"))


class Bundle(NamedTuple):
    """Resources that must be on one node, and the conditions on that node's labels."""

    resources: frozenset[tuple[str, float]]
    conditions: frozenset[LabelCondition]

    @classmethod
    def combine(cls, *parts: tuple[Resources, Mapping[str, str]]) -> "Bundle":
        """Return the bundle that holds all the parts, each of which is resources and a label selector."""
        total: dict[str, float] = {}
        for resources, _ in parts:
            for name, amount in resources.items():
                # A fraction cannot span GPUs, so 0.6 takes a whole one.
                is_fraction = name == "GPU" and 0 < amount < 1
                total[name] = total.get(name, 0) + (1 / math.floor(1 / amount) if is_fraction else amount)
        conditions = (LabelCondition.parse(*one) for _, selector in parts for one in selector.items())
        return cls(frozenset(item for item in total.items() if item[1]), frozenset(conditions))

    @property
    def gpus(self) -> float:
        return dict(self.resources).get("GPU", 0)

    def fits_apart_from_gpus(self, available: Resources, labels: Mapping[str, str]) -> bool:
        """Return whether a node has the right labels and enough of every other resource."""
        has_room = all(available.get(name, 0) >= amount for name, amount in self.resources if name != "GPU")
        return has_room and all(
            (labels.get(one.label) in one.values) != one.is_negated for one in self.conditions
        )


class Request(NamedTuple):
    """A kind of pending request for GPUs: an actor, a task or a placement group."""

    user: str  # the ID of its Ray job
    bundles: tuple[Bundle, ...]
    is_spread: bool = False  # whether each bundle needs a node of its own


@dataclass(frozen=True)
class Usage:
    """Who holds the cluster's GPUs and who waits for them, apart from this run's own Ray job."""

    available: Mapping[str, Resources]  # the free resources of each node
    labels: Mapping[str, Mapping[str, str]]
    held: Mapping[str, float]  # GPUs by user
    pending: Counter[Request]

    @classmethod
    def read(cls, report: Mapping[str, Any]) -> "Usage":
        """Convert the report of `ray_internals.gpu_usage`."""
        held: dict[str, float] = {}
        pending: Counter[Request] = Counter()
        for parts, strategy, count in report["requests"]:
            bundles = [Bundle.combine(*parts)] if strategy == "STRICT_PACK" else map(Bundle.combine, parts)
            pending[Request(UNKNOWN_USER, tuple(bundles), strategy == "STRICT_SPREAD")] += count
        for job, is_placed, resources, selector in report["actors"]:
            if is_placed:
                held[job] = held.get(job, 0) + resources["GPU"]
            else:
                bundle = Bundle.combine((resources, selector))
                pending[Request(UNKNOWN_USER, (bundle,))] -= 1  # Ray may also have listed it without its job
                pending[Request(job, (bundle,))] += job != report["job"]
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


class OwnGpus(NamedTuple):
    """The GPUs that a run holds, by node."""

    working: Counter[str]
    parked: Counter[str]  # held but unused, so they are given first and are not part of its share
    groups: Collection[Collection[str]]  # the nodes of each GPU group, of which the run keeps one GPU

    def can_give(self, given: Counter[str]) -> bool:
        """Return whether the run has these GPUs, and would still work on one of each group."""
        if not given - self.parked <= self.working:
            return False
        left = self.without(given).working
        for nodes in sorted(self.groups, key=len):
            if not (kept_on := next((node for node in nodes if left[node]), None)):
                return False
            left[kept_on] -= 1
        return True

    def without(self, given: Counter[str]) -> "OwnGpus":
        return OwnGpus(self.working - (given - self.parked), self.parked - given, self.groups)


def plan_grants(usage: Usage, own: OwnGpus, unfit: Collection[tuple[Request, str]]) -> list[Grant]:
    """Serve the pending requests from free GPUs and the run's own, the user with the fewest GPUs first.

    A user gets GPUs until it has as many as the run works on, and its first request in any case. `unfit` holds
    requests that are known not to start on a node.
    """
    held, pending = dict(usage.held), Counter(usage.pending)
    grants = []
    while pending:
        request = min(pending, key=lambda request: held.get(request.user, 0))
        nodes = [node for node in usage.labels if (request, node) not in unfit]
        if not (placed := _place(request, nodes, usage, own)):
            del pending[request]
            continue
        grant, usage_after = placed
        own_after, held_before = own.without(grant.given), held.get(request.user, 0)
        held_after = held_before + sum(bundle.gpus for bundle in request.bundles)
        if held_before and own_after.working != own.working and held_after > own_after.working.total():
            del pending[request]
            continue
        grants.append(grant)
        usage, own, held[request.user] = usage_after, own_after, held_after
        pending -= Counter([request])
    return grants


def _place(request: Request, nodes: list[str], usage: Usage, own: OwnGpus) -> tuple[Grant, Usage] | None:
    """Put each bundle where it takes the fewest of the run's GPUs. Return the grant and the usage after it."""
    left, used, given = dict(usage.available), set[str](), Counter[str]()

    def costs(bundle: Bundle) -> dict[str, int]:
        """Return the further GPUs that the run must give on each node that could then hold the bundle."""
        return {
            node: cost
            for node in nodes
            if bundle.fits_apart_from_gpus(left[node], usage.labels[node])
            and not (request.is_spread and node in used)
            and (cost := max(math.ceil(round(bundle.gpus - left[node].get("GPU", 0), 4)), 0))
            <= own.working[node] + own.parked[node] - given[node]
        }

    choices = {bundle: len(costs(bundle)) for bundle in set(request.bundles)}
    for bundle in sorted(request.bundles, key=lambda one: (choices[one], -one.gpus)):
        cost, parked = costs(bundle), own.parked - given
        cheapest_first = sorted(cost, key=lambda one: (max(cost[one] - parked[one], 0), cost[one]))
        node = next((one for one in cheapest_first if own.can_give(given + Counter({one: cost[one]}))), None)
        if node is None:
            return None
        used.add(node)
        given[node] += cost[node]
        free, needed = {**left[node], "GPU": left[node].get("GPU", 0) + cost[node]}, dict(bundle.resources)
        left[node] = {name: amount - needed.get(name, 0) for name, amount in free.items()}
    return Grant(request, frozenset(used), +given), replace(usage, available=left)
