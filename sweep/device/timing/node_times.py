"""Time each node of a CUDA graph, with an event between it and the nodes that depend on it."""

from collections.abc import Callable
from ctypes import byref, c_uint64
from functools import partial

import cupy

from sweep.device import driver
from sweep.device.timing import graph_nodes

# Queues what a function launches behind a blocked stream, and waits for it.
RunQueued = Callable[[Callable[[], object]], object]


def time_nodes(graph: int, stream: int, run_queued: RunQueued) -> dict[int, float]:
    """Add events to the graph, run it once, and return each node's seconds, which include those of an event."""
    nodes, edges = graph_nodes.nodes_of(graph), graph_nodes.edges_of(graph)
    start = 0  # stands for a node on which all roots depend
    has_source = {target for _, target, _ in edges}
    edges += [(start, node, 0) for node in nodes if node not in has_source]
    events = {node: cupy.cuda.Event() for node in (start, *nodes)}
    recorders = {}
    for node, event in events.items():
        recorder = recorders[node] = c_uint64()
        after = (None, 0) if node == start else (byref(c_uint64(node)), 1)
        driver.call_c("cuGraphAddEventRecordNode", byref(recorder), graph, *after, event.ptr)
    for source, target, _ in edges:
        driver.call_c("cuGraphAddDependencies", graph, byref(recorders[source]), byref(c_uint64(target)), 1)
    executable = driver.call("cuGraphInstantiate", graph, 0)
    try:
        driver.call("cuGraphUpload", executable, stream)
        run_queued(partial(driver.call, "cuGraphLaunch", executable, stream))
    finally:
        driver.call("cuGraphExecDestroy", executable)
    ends = {node: cupy.cuda.get_elapsed_time(events[start], event) / 1e3 for node, event in events.items()}
    starts = dict.fromkeys(nodes, 0.0)
    for source, target, _ in edges:
        starts[target] = max(starts[target], ends[source])
    return {node: ends[node] - starts[node] for node in nodes}
