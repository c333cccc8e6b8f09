"""Asking every node a question, such as what it has."""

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
    """Call `function`, given as `module:name`, in our shipped code on each live node.

    Gives each node's `address`, its declared `gpus`, and the `result` or a `failure`.
    """
    nodes = {
        -1 - index: node for index, node in enumerate(connection.call("nodes"))
    }  # no actor has such a key
    connection.send("put_shared", pickle.dumps((package_archive(), connection.scratch, function, arguments)))
    for key, node in nodes.items():
        connection.send("call_on_node", key, node["NodeID"], "call_shipped", None)
    answers: dict[int, bytes | str] = {}
    deadline = clock.monotonic() + LIMIT_S
    while len(answers) < len(nodes) and clock.monotonic() < deadline:
        answers |= connection.call("poll_results", 1.0)
    reports = []
    for key, node in nodes.items():
        connection.send("kill", key)
        answer = answers.get(key, f"no answer within {LIMIT_S:.0f} s")
        found = pickle.loads(answer) if isinstance(answer, bytes) else {"failure": one_line(answer)[:300]}
        gpus = int(node["Resources"].get("GPU", 0))
        reports.append({"address": node["NodeManagerAddress"], "gpus": gpus, **found})
    return reports
