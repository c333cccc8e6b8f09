"""The few calls of the CUDA driver that CuPy does not offer."""

import ctypes
import functools
import uuid


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise OSError(f"{name} failed with CUDA error {status}")


def device_count() -> int:
    count = ctypes.c_int()
    try:
        _call("cuInit", 0)
        _call("cuDeviceGetCount", ctypes.byref(count))
    except OSError:
        return 0
    return count.value


def device_uuid(from_cupy: bytes) -> str:
    """Of device 0, as NVML spells it. CuPy reads the 16 bytes as a C string, so a zero cuts them short."""
    if len(from_cupy) < 16:
        buffer = ctypes.create_string_buffer(16)
        _call("cuDeviceGetUuid_v2", buffer, 0)
        from_cupy = buffer.raw
    return f"GPU-{uuid.UUID(bytes=from_cupy[:16])}"


def graph_node_count(graph: int) -> int:
    count = ctypes.c_size_t()
    _call("cuGraphGetNodes", ctypes.c_void_p(graph), None, ctypes.byref(count))
    return count.value
