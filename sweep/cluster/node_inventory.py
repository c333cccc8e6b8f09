"""Asking every node what it has."""

from typing import Any

import ray
from ray.exceptions import RayError

from sweep.cluster.actor import on_node
from sweep.cluster.shipping import package_archive, remote_code
from sweep.errors import one_line

LIMIT_S = 20.0


def inventory_of_nodes(scratch: str | None) -> list[dict[str, Any]]:
    """For each live node: its `address`, its declared `gpus`, and its inventory as `result` or a `failure`."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    archive = package_archive()
    calls = [on_node(remote_code().examine_node, node["NodeID"]).remote(archive, scratch) for node in nodes]
    answered, _ = ray.wait(calls, num_returns=len(calls), timeout=LIMIT_S)
    reports = []
    for node, call in zip(nodes, calls, strict=True):
        try:
            answer = ray.get(call) if call in answered else {"failure": f"no answer within {LIMIT_S:.0f} s"}
        except RayError as error:
            answer = {"failure": one_line(error)[:300]}
        reports.append(
            {"address": node["NodeManagerAddress"], "gpus": int(node["Resources"].get("GPU", 0)), **answer}
        )
    return reports
