"""Scalars to the device and results back, after XLA's PjRt GPU client benchmark."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

import sweep

SOURCE = Path(__file__).with_suffix(".cu")
CALL = np.dtype([("sums", np.uint64), ("arguments", np.float32, 10)])  # `Call` in the CUDA source
Floats = npt.NDArray[np.float32]


@sweep.task(timer="wall")
def roundtrip(
    device: sweep.Device,
    program: Literal["add_two", "add_many"] = "add_two",
    impl: Literal["tuned", "separate"] = "tuned",
) -> sweep.Case:
    """Send scalars, run a compiled kernel, and hold its results on the host."""
    arguments = np.array([42] if program == "add_two" else range(1, 11), np.float32)
    expected = np.array([84] if program == "add_two" else [3, 7, 11, 15, 19], np.float32)
    make = _on_host if device.kind == "cpu" else {"tuned": _packed, "separate": _separate}[impl]
    run, results = make(device, program, arguments, len(expected))
    return sweep.Case(
        run, output=results, expected=expected, rtol=0.0, items_processed=1, device_memory=False
    )


def _packed(
    device: sweep.Device, program: str, arguments: Floats, count: int
) -> tuple[Callable[[], Any], Floats]:
    kernel = device.kernel(SOURCE, f"{program}_packed")
    pinned = device.xp.cuda.alloc_pinned_memory(4 * count)
    results = np.frombuffer(pinned, np.float32, count)
    call = np.zeros(1, CALL)
    call["sums"] = pinned.ptr
    slots, values = call["arguments"][0, : len(arguments)].data, arguments.data
    grid, block, parameters = (1,), (count,), (call,)
    wait = device.xp.cuda.get_current_stream().synchronize

    def run() -> None:
        slots[:] = values
        kernel(grid, block, parameters)
        wait()

    return run, results


def _separate(
    device: sweep.Device, program: str, arguments: Floats, count: int
) -> tuple[Callable[[], Any], Floats]:
    kernel, xp = device.kernel(SOURCE, program), device.xp
    results = np.empty(count, np.float32)

    def run() -> None:
        sent = [xp.asarray(argument) for argument in arguments]
        sums = [xp.empty((), np.float32) for _ in range(count)]
        kernel((1,), (1,), (*sent, *sums))
        results[:] = [value.get() for value in sums]

    return run, results


def _on_host(
    device: sweep.Device, program: str, arguments: Floats, count: int
) -> tuple[Callable[[], Any], Floats]:
    results = np.empty(count, np.float32)

    def run() -> None:
        sent = arguments.copy()
        results[:] = sent + sent if program == "add_two" else sent[::2] + sent[1::2]

    return run, results
