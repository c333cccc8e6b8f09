"""Call the CUDA driver through cuda-bindings, for the few functions that CuPy does not offer."""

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


def cuda_13_extra_arguments() -> list[None]:
    """Return `[None]` for the optional argument that CUDA 13 added to some functions, or `[]` before 13."""
    return [None] if bindings().CUDA_VERSION >= 13000 else []
