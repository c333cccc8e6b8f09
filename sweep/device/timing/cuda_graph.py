"""Capture runs as a CUDA graph, replay it, and describe its kernels."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cupy.cuda import runtime

from sweep.device import driver
from sweep.device.frameworks.base import GraphMemory
from sweep.device.monitoring.occupancy import KernelLaunch, Launches
from sweep.device.timing import graph_nodes
from sweep.device.timing.node_times import NodeTimer

GraphEdit = Callable[[list[list[int]]], None]  # gets the nodes of each run, and may change their arguments


class CudaGraph:
    """A CUDA graph captured from `count` calls of a function. No run in it overlaps with the next."""

    def __init__(
        self,
        stream: Any,
        memory: GraphMemory,
        run: Callable[[], Any],
        count: int,
        edit: GraphEdit | None = None,
    ) -> None:
        self._stream = stream
        # The graph keeps using what `run` allocated and freed, so nothing else may reuse that memory.
        self._memory = memory
        runs = self._capture(run, count, lists_nodes=bool(edit))
        if count > 1 and graph_nodes.has_programmatic_edges(self._graph):
            runs = runs or self._capture(run, count, lists_nodes=True)
            graph_nodes.serialize_runs(self._graph, runs)
        if edit:
            edit(runs)
        self._executable = driver.call("cuGraphInstantiate", self._graph, 0)
        weakref.finalize(self, driver.optional, "cuGraphExecDestroy", self._executable).atexit = False
        self._handles = graph_nodes.nodes_of(self._graph)
        self.nodes = len(self._handles)
        self._layouts: dict[int, graph_nodes.Layout] = {}
        self._is_uploaded = False

    def _capture(self, run: Callable[[], Any], count: int, lists_nodes: bool) -> list[list[int]]:
        """Capture the runs. With `lists_nodes`, which takes time, return the nodes of each."""
        runs: list[list[int]] = []
        seen: set[int] = set()
        with self._memory():
            self._stream.begin_capture()
            try:
                for _ in range(count):
                    self.returned = None  # so that each run can reuse the memory of the last one's result
                    self.returned = run()
                    if lists_nodes:
                        nodes = graph_nodes.nodes_of(graph_nodes.graph_in_capture(self._stream.ptr))
                        runs.append([node for node in nodes if node not in seen])
                        seen.update(runs[-1])
            except BaseException:
                with suppress(Exception):
                    runtime.graphDestroy(runtime.streamEndCapture(self._stream.ptr))
                raise
            self._graph: int = runtime.streamEndCapture(self._stream.ptr)
        weakref.finalize(self, driver.optional, "cuGraphDestroy", self._graph).atexit = False
        return runs

    def upload(self) -> None:
        """Upload the graph to the GPU, so that its first replay is no slower. Always replay it afterwards."""
        if not self._is_uploaded:
            driver.call("cuGraphUpload", self._executable, self._stream.ptr)
            self._is_uploaded = True

    def replay(self) -> None:
        driver.call("cuGraphLaunch", self._executable, self._stream.ptr)

    def argument_words(self, part: slice = slice(None)) -> list[int]:
        """Return the arguments of a part of the nodes, as 64-bit words. Raise RuntimeError if they are unknown."""
        nodes = (graph_nodes.NodeArguments(node, self._layouts) for node in self._handles[part])
        return [word for node in nodes for word in node.words.tolist()]

    def count_allocations_and_frees(self) -> tuple[int, int]:
        """Count the graph's calls of cudaMallocAsync, and of cudaFreeAsync."""
        kinds = list(map(_kind, self._handles))
        return kinds.count("MEM_ALLOC"), kinds.count("MEM_FREE")

    def kernels(self, time_kernels: Callable[["CudaGraph"], Launches]) -> Launches | None:
        """Describe each kernel launch in the graph, with None for one that the driver cannot describe.

        If there are several, `time_kernels` does so. Return None if nested graphs may hide launches.
        """
        kinds = {node: _kind(node) for node in self._handles}
        if {"GRAPH", "CONDITIONAL", None} & set(kinds.values()):
            return None
        kernels = [node for node, kind in kinds.items() if kind == "KERNEL"]
        if len(kernels) > 1:
            with suppress(RuntimeError):  # CUDA refuses to clone a graph that allocates
                return time_kernels(self)
        return [_describe(node, None) for node in kernels]

    def time_kernels(self, timer: NodeTimer) -> Launches:
        """Describe each kernel launch with the time that `timer` gives it in a clone of the graph."""
        graph = int(driver.call("cuGraphClone", self._graph))
        try:
            kernels = [node for node in graph_nodes.nodes_of(graph) if _kind(node) == "KERNEL"]
            times = timer.time_nodes(graph)
            return [_describe(node, times[node]) for node in kernels]
        finally:
            driver.call("cuGraphDestroy", graph)


def release_graph_memory() -> None:
    """Free the memory that destroyed graphs allocated, which CUDA otherwise keeps reserved."""
    with suppress(RuntimeError):
        reserved = driver.bindings().CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
        if int(driver.optional("cuDeviceGetGraphMemAttribute", 0, reserved) or 0):
            driver.optional("cuDeviceGraphMemTrim", 0)


def _kind(node: int) -> str | None:
    """Return the name of a node's type, such as KERNEL, or None if the driver cannot give it."""
    kind = driver.optional("cuGraphNodeGetType", node)
    return None if kind is None else str(kind.name).removeprefix("CU_GRAPH_NODE_TYPE_")


def _describe(node: int, seconds: float | None) -> KernelLaunch | None:
    """Return a kernel node's name, size and resource use, or None if the driver cannot give them."""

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
