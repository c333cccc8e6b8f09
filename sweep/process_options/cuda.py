"""The process options of CuPy and of the CUDA context."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
from cupy.cuda import runtime

from sweep.device import cupy_internals, driver
from sweep.process_options.option import ProcessOption

_L2_LIMITS = {"fetch granularity": 5, "set-aside": 6}  # values of cudaLimit


def cuda_options(stream: Any) -> dict[str, ProcessOption]:
    """Return CuPy's and the CUDA context's process options, by name."""

    def accessors(owner: Callable[[], Any], name: str) -> ProcessOption:
        return ProcessOption(
            lambda: getattr(owner(), f"get_{name}")(),
            lambda value: getattr(owner(), f"set_{name}")(value),
        )

    options = {
        "current stream": ProcessOption(
            lambda: cupy.cuda.get_current_stream(), lambda current: current.use()
        ),
        "allocator": accessors(lambda: cupy.cuda, "allocator"),
        "pool limit": accessors(cupy.get_default_memory_pool, "limit"),
        **{name: ProcessOption(*pair) for name, pair in cupy_internals.core_options().items()},
    }
    for name, limit in _L2_LIMITS.items():
        options[f"L2 {name}"] = ProcessOption(partial(_limit, "Get", limit), partial(_limit, "Set", limit))
    options["access policy window"] = ProcessOption(
        partial(_read_window, stream), partial(_write_window, stream)
    )
    return {f"CuPy's {name}": option for name, option in options.items()}


def _window_attribute() -> Any:
    return driver.bindings().CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW


def _read_window(stream: Any) -> dict[str, Any]:
    """Return the fields of the stream's L2 access policy window."""
    window = driver.call("cuStreamGetAttribute", stream.ptr, _window_attribute()).accessPolicyWindow
    return {
        name: getattr(window, name) for name in ("base_ptr", "num_bytes", "hitRatio", "hitProp", "missProp")
    }


def _write_window(stream: Any, fields: dict[str, Any]) -> None:
    value = driver.bindings().CUstreamAttrValue()
    for name, field in fields.items():
        setattr(value.accessPolicyWindow, name, field)
    driver.call("cuStreamSetAttribute", stream.ptr, _window_attribute(), value)


def _limit(verb: str, *arguments: int) -> Any:
    """Call `deviceGetLimit` or `deviceSetLimit`, for the verb "Get" or "Set"."""
    return getattr(runtime, f"device{verb}Limit")(*arguments)
