"""Comparing, spoiling and fingerprinting large arrays where they lie on the GPU, each in one pass."""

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


def compare(output: ArrayView, expected: ArrayView, rtol: float, atol: float) -> tuple[int, int, float, int]:
    """The count of elements that differ, the first of those, the largest error of the rest, and the evidence."""
    report = cupy.zeros(4, np.uint64)
    _launch_on_pair("compare", output, expected, rtol, atol, report)
    words = report.get()
    return int(words[0]), output.data.size - int(words[1]), float(words.view(np.float64)[2]), int(words[3])


def poison(output: ArrayView, expected: ArrayView, rtol: float, atol: float) -> None:
    dense = (
        output.data if output.data.flags.c_contiguous else cupy.empty(output.data.shape, output.data.dtype)
    )
    dense.data.memset_async(0xFF, dense.nbytes)
    _launch_on_pair("finish_poisoning", output._replace(data=dense), expected, rtol, atol)
    if dense is not output.data:
        output.data[...] = dense


def fingerprint(array: Any) -> Any:
    """Sums to which neighbouring words of the array add in turn."""
    sums = cupy.zeros(_THREADS, np.uint64)
    array = array.transpose(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))
    _launch("fingerprint", array.nbytes // 32, cupy.ascontiguousarray(array), np.int64(array.nbytes), sums)
    return sums.get()


def _launch_on_pair(
    name: str, output: ArrayView, expected: ArrayView, rtol: float, atol: float, *more: Any
) -> None:
    held, operands = [], []
    for view in (output, expected.on_device(cupy)):
        data, size = cupy.ascontiguousarray(view.data), view.dtype.itemsize
        table = cupy.asarray(_values_of(view.dtype)) if size <= 2 else data
        letter = 0 if size <= 2 else ord({"q": "l"}.get(view.dtype.char, view.dtype.char))
        held += [data, table]
        operands += [
            np.array([(data.data.ptr, table.data.ptr, letter, size, size * (data.size > 1))], _OPERAND)
        ]
    count = output.data.size
    _launch(name, count, *operands, np.int64(count), np.float64(rtol), np.float64(atol), *more)


def _launch(name: str, count: int, *arguments: Any) -> None:
    _, function = load_function(_SOURCE, name, ("--ftz=false",))
    function((min(count // _THREADS + 1, _MAX_BLOCKS),), (_THREADS,), arguments)


@functools.cache
def _values_of(dtype: np.dtype[Any]) -> Any:
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float64)
