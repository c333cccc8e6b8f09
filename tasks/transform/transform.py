"""Benchmark an elementwise transform. The suite follows rocPRIM's device transform benchmark."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import numpy.typing as npt

import sweep
from periodic import PERIOD, repeated

SOURCE = Path(__file__).with_suffix(".cu")
DEFAULT_THREADS = 256
DEFAULT_BYTES_PER_THREAD = 16
MAX_BLOCKS = 2**31 - 1


@sweep.task(shares=("dtype", "n"))
def transform(
    device: sweep.Device,
    dtype: npt.DTypeLike = "int",
    n: int = 134_217_728,
    threads: Annotated[int, range(1025)] = 0,
    items_per_thread: Annotated[int, range(129)] = 0,
    impl: Literal["tuned", "cupy"] = "tuned",
) -> sweep.Case:
    """Add 5 to every element of an array."""
    dtype, xp = np.dtype(dtype), device.xp
    device.require_memory(3 * n * dtype.itemsize)  # the input, the output and the expected values

    def make_arrays() -> tuple[Any, Any]:
        block = np.random.default_rng(device.seed).integers(1, 101, PERIOD)
        return repeated(xp, block.astype(dtype), n), repeated(xp, (block + 5).astype(dtype), n)

    x, expected = device.cached((dtype, n), make_arrays)
    y = xp.empty_like(x)
    case_fields: dict[str, Any] = {
        "output": y,
        "expected": expected,
        "rtol": 0.0,
        "bytes_processed": x.nbytes + y.nbytes,
        "items_processed": n,
    }
    if device.kind == "cpu" or impl == "cupy":
        five = dtype.type(5)
        return sweep.Case(lambda: xp.add(x, five, out=y), **case_fields)

    threads = threads or DEFAULT_THREADS
    items = items_per_thread or DEFAULT_BYTES_PER_THREAD // dtype.itemsize
    blocks = -(-n // (threads * items))
    if blocks > MAX_BLOCKS:
        raise sweep.Skip(f"it needs {blocks:,} blocks and a grid holds {MAX_BLOCKS:,}; use a larger tile")
    kernel = device.kernel(SOURCE, "transform", defines={"T": dtype, "ITEMS": items})
    arguments = (x, y, np.int64(n))
    metrics = {"threads_used": threads, "items_per_thread_used": items}
    return sweep.Case(lambda: kernel((blocks,), (threads,), arguments), metrics=metrics, **case_fields)
