"""Compare, summarize, poison and fingerprint large arrays on the GPU, each in one pass."""

import functools
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from sweep.device.compiler.kernel import load_function
from sweep.device.memory.arrays import ArrayView

_SOURCE = Path(__file__).with_suffix(".cu").read_text()
_THREADS, _MAX_BLOCKS = 256, 2048
_OPERAND = np.dtype([("data", "u8"), ("table", "u8"), ("letter", "i4"), ("size", "i4"), ("step", "i8")])


def compare(output: ArrayView, expected: ArrayView, rtol: float, atol: float) -> tuple[int, int, float]:
    """Return the number of mismatches, the index of the first, and the largest error among the matches."""
    report = cupy.zeros(3, np.uint64)
    _launch_on("compare", (output, expected), rtol, atol, report)
    words = report.get()
    return int(words[0]), output.data.size - int(words[1]), float(words.view(np.float64)[2])


def summarize(expected: ArrayView, rtol: float, atol: float) -> Any:
    """Return a NumPy array with a row of the fields of `Summary` (see comparison.py) for each part of the array."""
    report = cupy.empty((_blocks(expected.data.size), 5), np.float64)
    _launch_on("summarize", (expected,), rtol, atol, report)
    return report.get()


def poison(output: ArrayView, expected: ArrayView, rtol: float, atol: float) -> None:
    """Overwrite `output` with values that do not match `expected`, so that a run must write every element."""
    contiguous = (
        output.data if output.data.flags.c_contiguous else cupy.empty(output.data.shape, output.data.dtype)
    )
    contiguous.data.memset_async(0xFF, contiguous.nbytes)
    _launch_on("finish_poisoning", (output._replace(data=contiguous), expected), rtol, atol)
    if contiguous is not output.data:
        output.data[...] = contiguous


def fingerprint(array: Any) -> Any:
    """Return a checksum of the array's bytes, as one partial sum for each thread of a block."""
    sums = cupy.zeros(_THREADS, np.uint64)
    array = array.transpose(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))
    _launch("fingerprint", array.nbytes // 32, cupy.ascontiguousarray(array), np.int64(array.nbytes), sums)
    return sums.get()


def _launch_on(name: str, views: tuple[ArrayView, ...], rtol: float, atol: float, *extra: Any) -> None:
    """Launch the named kernel on the elements of the first array. A second has as many, or one."""
    keep_alive, operands = [], []
    for view in (view.on_device(cupy) for view in views):
        data, size = cupy.ascontiguousarray(view.data), view.dtype.itemsize
        table = cupy.asarray(_lookup_table(view.dtype)) if size <= 2 else data
        letter = 0 if size <= 2 else ord({"q": "l"}.get(view.dtype.char, view.dtype.char))
        keep_alive += [data, table]
        operands += [
            np.array([(data.data.ptr, table.data.ptr, letter, size, size * (data.size > 1))], _OPERAND)
        ]
    count = views[0].data.size
    _launch(name, count, *operands, np.int64(count), np.float64(rtol), np.float64(atol), *extra)


def _launch(name: str, count: int, *arguments: Any) -> None:
    _, function = load_function(_SOURCE, name, ("--ftz=false",))
    function((_blocks(count),), (_THREADS,), arguments)


def _blocks(count: int) -> int:
    return min(count // _THREADS + 1, _MAX_BLOCKS)


@functools.cache
def _lookup_table(dtype: np.dtype[Any]) -> Any:
    """Return the float64 value of every bit pattern of a type of one or two bytes."""
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float64)
