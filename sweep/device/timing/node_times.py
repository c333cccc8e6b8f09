"""Time each node of a CUDA graph, by inserting a kernel after it that writes a timestamp.

An event in that place would take 5 us on an H100, and vary by more than a short kernel takes.
"""

from collections.abc import Callable
from functools import partial

import cupy
import numpy as np

from sweep.device import driver
from sweep.device.timing import graph_nodes

_START = 0  # stands for a node on which all roots depend


class NodeTimer:
    """Times the nodes of graphs on one stream."""

    def __init__(
        self, stream: int, write_time: int, run_queued: Callable[[Callable[[], object]], object]
    ) -> None:
        """`write_time` is that kernel's CUfunction. `run_queued` does launches on a blocked stream, and waits."""
        self._stream, self._write_time, self._run_queued = stream, write_time, run_queued

    def time_nodes(self, graph: int) -> dict[int, float]:
        """Add timestamp kernels to the graph and run it. Return each node's seconds, including one timestamp's."""
        nodes = graph_nodes.nodes_of(graph)
        edges = [(source, target) for source, target, _ in graph_nodes.edges_of(graph)]
        edges += [(_START, root) for root in set(nodes) - {target for _, target in edges}]
        times_ns = np.empty(len(nodes) + 1, np.int64)
        memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(times_ns.nbytes), 0)  # not from the user's pool
        writers = {
            node: graph_nodes.add_kernel(graph, self._write_time, memory.ptr + 8 * index)
            for index, node in enumerate((_START, *nodes))
        }
        graph_nodes.add_edges(graph, [(node, writers[node]) for node in nodes])
        graph_nodes.add_edges(graph, [(writers[source], target) for source, target in edges])
        self._run(graph)
        memory.copy_to_host(times_ns.ctypes.data, times_ns.nbytes)
        ends = dict(zip(writers, ((times_ns - times_ns[0]) / 1e9).tolist(), strict=True))
        starts = dict.fromkeys(nodes, 0.0)
        for source, target in edges:
            starts[target] = max(starts[target], ends[source])
        return {node: ends[node] - starts[node] for node in nodes}

    def _run(self, graph: int) -> None:
        executable = driver.call("cuGraphInstantiate", graph, 0)
        try:
            driver.call("cuGraphUpload", executable, self._stream)
            self._run_queued(partial(driver.call, "cuGraphLaunch", executable, self._stream))
        finally:
            driver.call("cuGraphExecDestroy", executable)
