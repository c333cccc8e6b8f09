"""Read and change the nodes of a captured CUDA graph: their arguments, and the edges between them."""

import ctypes
import itertools
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64
from typing import Any

import numpy as np

from sweep.device import driver

Layout = list[tuple[int, int]]  # the offset and the size of each of a kernel's parameters

_KERNEL, _MEMCPY, _MEMSET, _CHILD_GRAPH, _CONDITIONAL = 0, 1, 2, 4, 13  # CUgraphNodeType
_COPY_NAMES = {_MEMCPY: "Memcpy", _MEMSET: "Memset"}
_COPY_WORDS = 32  # more than the parameters of a memcpy or a memset node take
_INVALID_VALUE = 1  # CUDA_ERROR_INVALID_VALUE
_EXTRA_END, _EXTRA_BUFFER = 0, 1  # CU_LAUNCH_PARAM_END and CU_LAUNCH_PARAM_BUFFER_POINTER


class _KernelNodeParams(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("func", c_uint64),
        ("sizes", c_uint * 7),
        ("kernelParams", ctypes.POINTER(c_uint64)),
        ("extra", ctypes.POINTER(c_uint64)),
        ("kern", c_uint64),
        ("ctx", c_uint64),
    )


def nodes_of(graph: int) -> list[int]:
    count = c_size_t()
    driver.call_c("cuGraphGetNodes", graph, None, byref(count))
    nodes = (c_uint64 * count.value)()
    if nodes:
        driver.call_c("cuGraphGetNodes", graph, nodes, byref(count))
    return nodes[:]


def graph_in_capture(stream: int) -> int:
    """Return the graph that the stream is being captured into."""
    graph = c_uint64()
    driver.call_c("cuStreamGetCaptureInfo_v2", stream, byref(c_int()), None, byref(graph), None, None)
    return graph.value


def has_programmatic_edges(graph: int) -> bool:
    """Return whether some kernel may start before the one that it depends on has ended."""
    return any(_edge_arrays(graph)[2])


def serialize_runs(graph: int, runs: Sequence[Sequence[int]]) -> None:
    """Replace each programmatic edge from one run's nodes to another's by a full dependency."""
    run_of = {node: index for index, nodes in enumerate(runs) for node in nodes}
    for source, target, data in edges_of(graph):
        if data and run_of[source] != run_of[target]:
            ends = byref(c_uint64(source)), byref(c_uint64(target))
            driver.call_c("cuGraphRemoveDependencies_v2", graph, *ends, byref(c_uint64(data)), 1)
            driver.call_c("cuGraphAddDependencies_v2", graph, *ends, None, 1)


def edges_of(graph: int) -> list[tuple[int, int, int]]:
    """Return the source, the target and the CUgraphEdgeData of each edge. That is zero for a full dependency."""
    return list(zip(*_edge_arrays(graph), strict=True))


def _edge_arrays(graph: int) -> tuple[list[int], list[int], list[int]]:
    has_data = driver.call("cuDriverGetVersion") >= 12030  # older drivers have only full dependencies
    symbol, arrays = ("cuGraphGetEdges_v2", 3) if has_data else ("cuGraphGetEdges", 2)
    count = c_size_t()
    driver.call_c(symbol, graph, *[None] * arrays, byref(count))
    sources, targets, data = ((c_uint64 * count.value)() for _ in range(3))
    if data:
        driver.call_c(symbol, graph, *(sources, targets, data)[:arrays], byref(count))
    return sources[:], targets[:], data[:]


def add_edges(graph: int, edges: Sequence[tuple[int, int]]) -> None:
    """Make the second node of each pair depend on the first."""
    sources, targets = ((c_uint64 * len(edges))(*nodes) for nodes in zip(*edges, strict=True))
    driver.call_c("cuGraphAddDependencies", graph, sources, targets, len(edges))


def add_kernel(graph: int, function: int, argument: int) -> int:
    """Add a node that launches one thread of a kernel with one 64-bit argument, and return the node."""
    node, value = c_uint64(), c_uint64(argument)
    launch = _KernelNodeParams(function, (1, 1, 1, 1, 1, 1, 0), (c_uint64 * 1)(ctypes.addressof(value)))
    driver.call_c("cuGraphAddKernelNode_v2", byref(node), graph, None, 0, byref(launch))
    return node.value


class NodeArguments:
    """A copy of one node's arguments as 64-bit `words`, among which are all the pointers that it is given.

    That includes pointers inside structs and TMA descriptors that are passed by value. Raises RuntimeError if
    the arguments cannot be read. `layouts` caches the kernels' parameter layouts, and must not outlive the graph.
    """

    def __init__(self, node: int, layouts: dict[int, Layout]) -> None:
        self._node = node
        kind = c_int()
        driver.call_c("cuGraphNodeGetType", node, byref(kind))
        self._kind = kind.value
        if self._kind in (_CHILD_GRAPH, _CONDITIONAL):
            raise RuntimeError("the graph has a child graph or a conditional node")
        self.words: Any = np.zeros(_COPY_WORDS if self._kind in _COPY_NAMES else 0, np.uint64)
        if self._kind in _COPY_NAMES:
            driver.call_c(f"cuGraph{_COPY_NAMES[self._kind]}NodeGetParams", node, self.words.ctypes.data)
        elif self._kind == _KERNEL:
            self._read_kernel(layouts)

    def store(self) -> None:
        """Give the node the arguments that `words` now holds."""
        address = self.words.ctypes.data
        if self._kind in _COPY_NAMES:
            driver.call_c(f"cuGraph{_COPY_NAMES[self._kind]}NodeSetParams", self._node, address)
        elif self._kind == _KERNEL:
            pointers = (c_uint64 * len(self._layout))(*(address + offset for offset, _ in self._layout))
            self._launch.kernelParams, self._launch.extra = pointers, None
            driver.call_c("cuGraphKernelNodeSetParams_v2", self._node, byref(self._launch))

    def _read_kernel(self, layouts: dict[int, Layout]) -> None:
        launch = self._launch = _KernelNodeParams()
        driver.call_c("cuGraphKernelNodeGetParams_v2", self._node, byref(launch))
        if (function := launch.func or launch.kern) not in layouts:
            layouts[function] = _parameter_layout(launch)
        self._layout = layouts[function]
        self.words = np.zeros(-(-max(map(sum, self._layout), default=0) // 8), np.uint64)
        address = self.words.ctypes.data
        for index, (offset, size) in enumerate(self._layout):
            source = launch.kernelParams[index] if launch.kernelParams else _packed_buffer(launch) + offset
            ctypes.memmove(address + offset, source, size)


def _parameter_layout(launch: _KernelNodeParams) -> Layout:
    if driver.call("cuDriverGetVersion") < 12040:
        raise RuntimeError("reading a kernel's arguments needs driver 550")
    symbol = "cuFuncGetParamInfo" if launch.func else "cuKernelGetParamInfo"
    function = launch.func or launch.kern
    layout: Layout = []
    offset, size = c_size_t(), c_size_t()
    # Nothing but an error tells the number of parameters.
    while driver.call_c(
        symbol, function, len(layout), byref(offset), byref(size), allowed_status=_INVALID_VALUE
    ):
        layout.append((offset.value, size.value))
    return layout


def _packed_buffer(launch: _KernelNodeParams) -> int:
    """Return the address of the one buffer that holds a launch's arguments, or raise RuntimeError."""
    for index in itertools.count(0, 2):
        if not launch.extra or launch.extra[index] == _EXTRA_END:
            break
        if launch.extra[index] == _EXTRA_BUFFER:
            return int(launch.extra[index + 1])
    raise RuntimeError("the driver does not give a kernel's arguments")
