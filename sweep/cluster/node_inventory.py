"""Calling a function on every node of a cluster, for example to list what is installed there."""

import pickle
from typing import Any

from sweep.clock import clock
from sweep.cluster.connect.proxy_connection import ProxyConnection
from sweep.cluster.shipping import package_archive
from sweep.errors import one_line

LIMIT_S = 20.0


def call_on_every_node(
    connection: ProxyConnection, function: str, *arguments: object
) -> list[dict[str, Any]]:
    """Send sweep's code to each live node, and call `function` (`module:name`) there.

    Return each node's `address`, its declared `gpus`, and either the `result` or a `failure`.
    """
    # Negative keys cannot clash with an actor's key.
    nodes = {-1 - index: node for index, node in enumerate(connection.call("nodes"))}
    connection.send("put_shared", pickle.dumps((package_archive(), connection.scratch, function, arguments)))
    for key, node in nodes.items():
        connection.send("call_on_node", key, node["NodeID"], "call_shipped", None)
    results: dict[int, bytes | str] = {}
    deadline = clock.monotonic() + LIMIT_S
    while len(results) < len(nodes) and clock.monotonic() < deadline:
        results |= connection.call("poll_results", 1.0)
    reports = []
    for key, node in nodes.items():
        connection.send("kill", key)
        result = results.get(key, f"no answer within {LIMIT_S:.0f} s")
        report = pickle.loads(result) if isinstance(result, bytes) else {"failure": one_line(result)[:300]}
        gpus = int(node["Resources"].get("GPU", 0))
        reports.append({"address": node["NodeManagerAddress"], "gpus": gpus, **report})
    return reports
