"""Runs captured as a CUDA graph, and the kernels in it."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cupy

from sweep.device import driver
from sweep.device.frameworks.base import GraphMemory
from sweep.device.monitoring.occupancy import KernelLaunch, Launches


class CudaGraph:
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
        """Send the graph to the GPU, so that its first replay is like the others. Replay it afterwards."""
        if not self._is_uploaded:
            self._graph.upload(self._stream)
            self._is_uploaded = True

    def replay(self) -> None:
        self._graph.launch(self._stream)

    def has_unpaired_allocations(self) -> bool:
        """Whether a stream-ordered allocation crosses the graph's bounds. CUDA launches such a graph only once."""
        kinds = [kind for _, kind in self._nodes_of(self._graph.graph)]
        return kinds.count("MEM_ALLOC") != kinds.count("MEM_FREE")

    def kernels(self) -> Launches | None:
        """Describe each kernel launch, or give None for one that the driver will not describe.

        Where there are several, this replays the graph once to time them. The whole result is None if
        launches may be hidden in nested graphs.
        """
        nodes = self._nodes_of(self._graph.graph)
        if any(kind in ("GRAPH", "CONDITIONAL", None) for _, kind in nodes):
            return None
        kernels = [node for node, kind in nodes if kind == "KERNEL"]
        if len(kernels) > 1:
            with suppress(RuntimeError):  # CUDA refuses to clone a graph that allocates
                return self._timed_kernels()
        return [_describe(node, None) for node in kernels]

    def _nodes_of(self, graph: Any) -> list[tuple[Any, str | None]]:
        """List the nodes of the graph or of a clone, each with the name of its type."""
        nodes = driver.call("cuGraphGetNodes", graph, self.nodes)[0]
        kinds = (driver.optional("cuGraphNodeGetType", node) for node in nodes)
        names = (None if kind is None else kind.name.removeprefix("CU_GRAPH_NODE_TYPE_") for kind in kinds)
        return list(zip(nodes, names, strict=True))

    def _timed_kernels(self) -> Launches:
        graph = driver.call("cuGraphClone", self._graph.graph)
        try:
            nodes = self._nodes_of(graph)
            times = self._time_nodes(graph, [node for node, _ in nodes])
            return [
                _describe(node, seconds)
                for (node, kind), seconds in zip(nodes, times, strict=True)
                if kind == "KERNEL"
            ]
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
            driver.call(
                "cuGraphAddDependencies", graph, [first], [root], *driver.cuda_13_extra_arguments(), 1
            )
        runnable = driver.call("cuGraphInstantiate", graph, 0)
        try:
            driver.call("cuGraphLaunch", runnable, self._stream.ptr)
            self._stream.synchronize()
        finally:
            driver.call("cuGraphExecDestroy", runnable)
        ended = [cupy.cuda.get_elapsed_time(start, end) / 1e3 for end in ends]
        lasted = {later: later - earlier for earlier, later in itertools.pairwise([0.0, *sorted(set(ended))])}
        return [lasted[moment] for moment in ended]


def release_graph_memory() -> None:
    """Give back the memory of destroyed graphs' allocation nodes, which CUDA keeps until it is asked."""
    with suppress(RuntimeError):
        reserved = driver.bindings().CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
        if int(driver.optional("cuDeviceGetGraphMemAttribute", 0, reserved) or 0):
            driver.optional("cuDeviceGraphMemTrim", 0)


def _describe(node: Any, seconds: float | None) -> KernelLaunch | None:
    def attribute(name: str) -> int:
        which = getattr(driver.bindings().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(driver.call("cuFuncGetAttribute", which, function))

    try:
        launch = driver.call("cuGraphKernelNodeGetParams", node)
        function = launch.func if int(launch.func) else driver.call("cuKernelGetFunction", launch.kern)
        name = driver.optional("cuFuncGetName", function)  # needs driver 545
        return KernelLaunch(
            name=name and name.decode(),
            blocks=launch.gridDimX * launch.gridDimY * launch.gridDimZ,
            threads=launch.blockDimX * launch.blockDimY * launch.blockDimZ,
            registers=attribute("NUM_REGS"),
            local_bytes=attribute("LOCAL_SIZE_BYTES"),
            shared_bytes=attribute("SHARED_SIZE_BYTES") + launch.sharedMemBytes,
            seconds=seconds,
        )
    except RuntimeError:
        return None
