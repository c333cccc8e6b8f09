"""The CUDA driver, through cuda-bindings, for the few calls that CuPy does not offer."""

import functools
from typing import Any


@functools.cache
def bindings() -> Any:
    """Import it when first needed, so that a node with CuPy alone can still time by the wall."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise RuntimeError(
            "cuda-bindings is not installed on this machine; `sweep doctor` gives the command"
        ) from error
    return driver


def call(name: str, *arguments: object) -> Any:
    """Call a function of the driver, and return what it gives besides its status."""
    status, *values = getattr(bindings(), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return values[0] if len(values) == 1 else values


def optional(name: str, *arguments: object) -> Any:
    """Like `call`, but give None if the call fails, or if this driver or these bindings lack the function."""
    try:
        return call(name, *arguments)
    except Exception:
        return None


def cuda_13_extra_arguments() -> list[None]:
    """The optional argument that CUDA 13 added to some functions, or nothing for an earlier version."""
    return [None] if bindings().CUDA_VERSION >= 13000 else []
