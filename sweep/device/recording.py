"""Runs captured as a CUDA graph, and the kernels in it."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cupy

from sweep.device import driver
from sweep.device.frameworks.base import GraphMemory
from sweep.device.occupancy import KernelLaunch


class Recording:
    """`count` calls of a function as a CUDA graph."""

    def __init__(self, stream: Any, memory: GraphMemory, run: Callable[[], Any], count: int) -> None:
        self._stream = stream
        # The graph goes on using what `run` allocated and freed, so nothing else may draw on that memory.
        self._memory = memory
        with memory():
            stream.begin_capture()
            try:
                for _ in range(count - 1):
                    run()
                self.returned = run()
            except BaseException:
                with suppress(Exception):
                    stream.end_capture()
                raise
            self._graph = stream.end_capture()
        self.nodes: int = driver.call("cuGraphGetNodes", self._graph.graph, 0)[1]
        self._is_uploaded = False

    def upload(self) -> None:
        """Send the graph to the card, so that its first replay is like the others. Replay it afterwards."""
        if not self._is_uploaded:
            self._graph.upload(self._stream)
            self._is_uploaded = True

    def replay(self) -> None:
        self._graph.launch(self._stream)

    def kernels(self) -> list[KernelLaunch]:
        """Describe each kernel launch. Where there are several, this replays the graph once to time them."""
        graph = driver.call("cuGraphClone", self._graph.graph)
        try:
            nodes = driver.call("cuGraphGetNodes", graph, self.nodes)[0]
            kernel = driver.bindings().CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
            places = [
                place for place, node in enumerate(nodes) if driver.call("cuGraphNodeGetType", node) == kernel
            ]
            seconds = self._time_nodes(graph, nodes) if len(places) > 1 else [0.0] * len(nodes)
            return [_describe(nodes[place], seconds[place]) for place in places]
        finally:
            driver.call("cuGraphDestroy", graph)

    def _time_nodes(self, graph: Any, nodes: list[Any]) -> list[float]:
        """Put an event after each node, and give each the time since the one before it ended."""
        start, *ends = (cupy.cuda.Event() for _ in range(len(nodes) + 1))
        for node, end in zip(nodes, ends, strict=True):
            driver.call("cuGraphAddEventRecordNode", graph, [node], 1, end.ptr)
        roots = driver.call("cuGraphGetRootNodes", graph, len(nodes))
        first = driver.call("cuGraphAddEventRecordNode", graph, None, 0, start.ptr)
        for root in roots[0][: roots[1]]:
            driver.call("cuGraphAddDependencies", graph, [first], [root], *driver.null_since_cuda_13(), 1)
        runnable = driver.call("cuGraphInstantiate", graph, 0)
        driver.call("cuGraphLaunch", runnable, self._stream.ptr)
        self._stream.synchronize()
        driver.call("cuGraphExecDestroy", runnable)
        ended = [cupy.cuda.get_elapsed_time(start, end) / 1e3 for end in ends]
        lasted = {later: later - earlier for earlier, later in itertools.pairwise([0.0, *sorted(set(ended))])}
        return [lasted[moment] for moment in ended]


def _describe(node: Any, seconds: float) -> KernelLaunch:
    launch = driver.call("cuGraphKernelNodeGetParams", node)
    function = launch.func if int(launch.func) else driver.call("cuKernelGetFunction", launch.kern)

    def attribute(name: str) -> int:
        which = getattr(driver.bindings().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(driver.call("cuFuncGetAttribute", which, function))

    return KernelLaunch(
        name=driver.call("cuFuncGetName", function).decode(),
        blocks=launch.gridDimX * launch.gridDimY * launch.gridDimZ,
        threads=launch.blockDimX * launch.blockDimY * launch.blockDimZ,
        registers=attribute("NUM_REGS"),
        local_bytes=attribute("LOCAL_SIZE_BYTES"),
        shared_bytes=attribute("SHARED_SIZE_BYTES") + launch.sharedMemBytes,
        seconds=seconds,
    )
