"""Benchmark reductions across teams (thread blocks). The suite follows LLVM's OpenMP cross-team test."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import numpy.typing as npt

import reduction_data as data
import sweep
from periodic import repeated
from reduction_shape import Shape, choose_shape

Op = Literal[
    "sum", "max", "min", "mult", "dot", "indirect", "combined", "combined_separate", "kernel_part", "pi"
]
SOURCE = Path(__file__).with_suffix(".cu")
OPTIONS = ["--std=c++17"]
PARTIAL_WORDS = 4  # 8-byte words per busy team: enough for a 64-bit sum and a 64-bit maximum
PI_ATOL = 1e-11  # above the rounding error, and below the last of five billion terms
PRODUCT_RTOL = 1e-6  # a product of doubles depends on the order; each factor is 1e-4 or more from 1


@sweep.task(shares=("dtype", "n"))
def reduction(
    device: sweep.Device,
    op: Op = "sum",
    dtype: npt.DTypeLike = "double",
    n: int = 177_777_777,
    teams: Annotated[int, range(2**31)] = 208,
    threads: Annotated[int, range(1025)] = 512,
    impl: Literal["tuned", "plain", "cupy"] = "tuned",
) -> sweep.Case:
    """Fold an array into one value."""
    dtype = np.dtype(dtype)
    if op == "pi" and dtype != np.float64:
        raise sweep.Skip("op=pi is computed in double only")
    if dtype.itemsize < 4:
        raise sweep.Skip("reduction takes float, double, int, uint, long or ulong")
    arrays = array_count(op)
    input_bytes = n * dtype.itemsize * arrays
    device.require_memory(input_bytes)
    x, y = inputs(device, op, dtype, n)
    output, metrics = None, None
    if device.kind == "cuda" and impl != "cupy":
        wide_arrays = arrays if impl == "tuned" else 0
        is_arithmetic = op == "pi" and impl == "tuned"
        shape = choose_shape(device.properties, n, dtype.itemsize, wide_arrays, teams, threads, is_arithmetic)
        run, output = kernel_launcher(device, op, impl, x, y, n, shape)
        metrics = {"teams_used": shape.teams, "threads_used": shape.threads, "busy_teams": shape.busy_teams}
    else:
        run = library_call(device.xp, op, x, y, n)
    if op in ("max", "min"):
        _test_other_positions(device, op, x, run)
    return sweep.Case(
        run,
        output=output,
        expected=data.leibniz(n) if op == "pi" else data.expected(op, dtype, n, device.seed),
        rtol=PRODUCT_RTOL if op == "mult" else 0.0,
        atol=PI_ATOL if op == "pi" else 0.0,
        fetch=lambda result: result.item(),
        bytes_processed=input_bytes or None,
        items_processed=n,
        metrics=metrics,
    )


def array_count(op: str) -> int:
    """Return the number of input arrays that the op reads."""
    return {"pi": 0, "dot": 2}.get(op, 1)


def inputs(device: sweep.Device, op: str, dtype: np.dtype[Any], n: int) -> tuple[Any, Any]:
    """Return the op's two cached input arrays. Only `dot` has two; other ops get the same array twice."""
    if op == "pi":
        return (device.xp.empty(1, dtype),) * 2

    def array(role: str, last: Any = None) -> Any:
        def make() -> Any:
            made = repeated(device.xp, data.block(role, dtype, device.seed), n)
            if last is not None:
                made[-1:] = device.xp.asarray([last])
            return made

        return device.cached((role, last, dtype, n), make)

    x = array(data.role_of(op), data.planted(op, dtype))
    return x, array("weights") if op == "dot" else x


def _test_other_positions(device: sweep.Device, op: str, x: Any, run: Callable[[], Any]) -> None:
    """Run `max` or `min` with the extreme value at other positions, and then move it back to the end.

    A right answer shows only that the extreme's own element was read. If `run` misses the extreme, it stays
    at that position, so that verification fails.
    """
    xp, extreme = device.xp, data.planted(op, x.dtype)
    ordinary = data.block("terms", x.dtype, device.seed)
    last = len(x) - 1
    for position in {0, int(np.random.default_rng(device.seed).integers(len(x)))} - {last}:
        x[last:], x[position : position + 1] = xp.asarray(ordinary[:1]), xp.asarray([extreme])
        if run().item() != extreme:
            return
        x[last:] = xp.asarray([extreme])
        x[position : position + 1] = xp.asarray([ordinary[position % len(ordinary)]])


def kernel_defines(op: str, impl: str, dtype: np.dtype[Any], shape: Shape) -> dict[str, object]:
    """Return the macros with which reduction.cu is compiled."""
    return {"T": dtype, "OP": op.upper(), "TUNED": impl == "tuned", **shape.defines()}


def kernel_launcher(
    device: sweep.Device, op: str, impl: str, x: Any, y: Any, n: int, shape: Shape
) -> tuple[Callable[[], Any], Any]:
    """Return a function that launches the kernel and returns its result array, and that array."""
    kernel = device.kernel(
        SOURCE, "reduce", defines=kernel_defines(op, impl, x.dtype, shape), options=OPTIONS
    )
    result = device.xp.empty(1, x.dtype)
    partials = device.xp.zeros(shape.busy_teams * PARTIAL_WORDS, np.uint64)
    grid, block = (shape.teams,), (shape.threads,)
    arguments = (
        x,
        y,
        np.int64(n),
        partials,
        result,
        np.uint32(shape.busy_teams),
        np.uint32(shape.section_tiles),
    )

    def run() -> Any:
        kernel(grid, block, arguments)
        return result

    return run, result


def library_call(xp: Any, op: str, x: Any, y: Any, n: int) -> Callable[[], Any]:
    """Return a function that computes the op with CuPy or NumPy. There, `kernel_part` is a plain sum."""

    def total() -> Any:
        return x.sum(dtype=x.dtype)

    def half(value: Any) -> Any:
        return value / 2 if x.dtype.kind == "f" else (value - xp.fmod(value, 2)) // 2

    def combined() -> Any:
        return half(total()) + half(x.max())

    def pi(chunk: int = 2**20 if xp is np else 2**26) -> Any:
        odd_numbers = (xp.arange(2 * k + 1, 2 * min(k + chunk, n), 2, x.dtype) for k in range(0, n, chunk))
        return sum((4 / odd[::2]).sum() - (4 / odd[1::2]).sum() for odd in odd_numbers)

    calls: dict[str, Callable[[], Any]] = {
        "max": x.max,
        "min": x.min,
        "mult": lambda: x.prod(dtype=x.dtype),
        "dot": lambda: x.dot(y),
        "combined": combined,
        "combined_separate": combined,
        "pi": pi,
    }
    return calls.get(op, total)
