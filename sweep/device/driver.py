"""Call the CUDA driver through cuda-bindings, for the few functions that CuPy does not offer."""

import ctypes
import functools
from typing import Any


@functools.cache
def bindings() -> Any:
    """Import and return cuda-bindings' driver module. `timer=wall` works on a node without it."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise RuntimeError(
            "cuda-bindings is not installed on this machine; `sweep doctor` gives the command"
        ) from error
    return driver


def call(name: str, *arguments: object) -> Any:
    """Call the named driver function and return its outputs. Raise RuntimeError if it fails."""
    status, *values = getattr(bindings(), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return values[0] if len(values) == 1 else values


def optional(name: str, *arguments: object) -> Any:
    """Call the named driver function, but return None if it fails or this driver or these bindings lack it."""
    try:
        return call(name, *arguments)
    except Exception:
        return None


def call_c(symbol: str, *arguments: object, allowed_status: int = 0) -> bool:
    """Call a driver function through ctypes. Return False for `allowed_status`, and raise for other failures.

    This is for functions that fill raw buffers, which cuda-bindings wraps item by item. An int is passed in 64 bits.
    """
    if not (function := getattr(_library(), symbol, None)):
        raise RuntimeError(f"the NVIDIA driver is too old to have {symbol}")
    status: int = function(*(ctypes.c_void_p(one) if isinstance(one, int) else one for one in arguments))
    if status and status != allowed_status:
        raise RuntimeError(f"{symbol} failed with {bindings().CUresult(status).name}")
    return not status


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def cuda_13_extra_arguments() -> list[None]:
    """Return `[None]` for the optional argument that CUDA 13 added to some functions, or `[]` before 13."""
    return [None] if bindings().CUDA_VERSION >= 13000 else []
