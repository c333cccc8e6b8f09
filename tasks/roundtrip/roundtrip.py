"""Time sending scalars to the device and reading results back, as XLA's PjRt GPU client benchmark does."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

import sweep

SOURCE = Path(__file__).with_suffix(".cu")
PENDING = 0xFFFFFFFF  # marks a result that has not arrived: a NaN that no addition produces
MAX_POLLS = 10_000  # about a millisecond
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
    make = _on_host if device.kind == "cpu" else {"tuned": _mapped, "separate": _separate}[impl]
    run, results = make(device, program, arguments, len(expected))
    return sweep.Case(
        run, output=results, expected=expected, rtol=0.0, items_processed=1, device_memory=False
    )


def _mapped(
    device: sweep.Device, program: str, arguments: Floats, count: int
) -> tuple[Callable[[], Any], Floats]:
    """Return a round trip that launches a graph and polls mapped host memory, and its result array."""
    kernel, cuda = device.kernel(SOURCE, f"{program}_mapped"), device.xp.cuda
    sent, results = (
        np.frombuffer(cuda.alloc_pinned_memory(4 * size), np.float32, size)
        for size in (len(arguments), count)
    )
    # A graph starts in a fraction of the time that CuPy takes to pack a launch's arguments.
    with cuda.Stream() as capturing:
        capturing.begin_capture()
        kernel((1,), (count,), (np.uint64(sent.ctypes.data), np.uint64(results.ctypes.data)))
        launch = capturing.end_capture().launch
    stream = cuda.get_current_stream()
    slots, values = sent.data, arguments.data
    result_bits, all_pending = results.view(np.uint32).data, np.full(count, PENDING, np.uint32).data

    def run() -> None:
        slots[:] = values
        result_bits[:] = all_pending
        launch(stream)
        for _ in range(MAX_POLLS):
            if PENDING not in result_bits:
                return
        stream.synchronize()  # the GPU is busy, or the kernel failed and this raises

    return run, results


def _separate(
    device: sweep.Device, program: str, arguments: Floats, count: int
) -> tuple[Callable[[], Any], Floats]:
    """Return a round trip that copies each scalar through its own device buffer, and its result array."""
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
    """Return a function that does the same additions in NumPy for `device=cpu`, and its result array."""
    results = np.empty(count, np.float32)

    def run() -> None:
        sent = arguments.copy()
        results[:] = sent + sent if program == "add_two" else sent[::2] + sent[1::2]

    return run, results
