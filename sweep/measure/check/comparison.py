"""Comparing one array with its reference, rating how much a match shows, and poisoning the array."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from sweep.device.memory.arrays import ArrayView, is_narrow_float, storage_dtype

DEFAULT_RTOL = {2: 2e-3, 4: 1e-5, 8: 1e-9}  # by the bytes of a float
BFLOAT16_RTOL = 1.6e-2  # two units in the last place, as for float16
HOST_LIMIT = 1 << 16  # smaller device arrays are handled by NumPy, which has no kernels to compile
CHUNK = 1 << 18  # bounds the temporaries of a comparison


class Evidence(IntEnum):
    """How much a match with a reference shows, judged by its most informative element."""

    NOT_FINITE = 0
    ZERO = 1
    NEAR_ZERO = 2  # within the tolerance of zero
    SIGNIFICANT = 3


class Difference(NamedTuple):
    """The result of comparing an output with its reference."""

    wrong: int  # the number of wrong elements
    first: int  # the flat index of the first, if there is one
    max_error: float  # among the elements that pass


class Comparison:
    """An output array with its reference and tolerances. The reference has the same shape or is a scalar."""

    def __init__(self, output: ArrayView, expected: ArrayView, rtol: float | None, atol: float) -> None:
        self.output, self.expected = output, expected
        self.rtol, self.atol = _tolerances(output.dtype, rtol, atol)
        self.is_on_gpu = output.is_on_device and output.data.size > HOST_LIMIT
        self._evidence: Evidence | None = None

    def difference(self) -> Difference:
        """Compare the output's current values with the reference."""
        if self.is_on_gpu:
            from sweep.device.memory import array_kernels

            wrong, first, worst, evidence = array_kernels.compare(
                self.output, self.expected, self.rtol, self.atol
            )
            self._evidence = Evidence(evidence)
            return Difference(wrong, first, worst)
        wrong, first, worst = 0, 0, 0.0
        for index, (got, expected) in enumerate(
            zip(self._chunks(self.output), self._chunks(self.expected), strict=True)
        ):
            agrees, error = self._agreement(got, expected)
            worst = max(worst, error)
            if differing := agrees.size - np.count_nonzero(agrees):
                first = first if wrong else index * CHUNK + int(agrees.argmin())
                wrong += int(differing)
        return Difference(wrong, first, worst)

    def evidence(self) -> Evidence:
        """Return how much a match shows. Call it after `difference`, which computes it for a GPU array."""
        if self._evidence is not None:
            return self._evidence
        best = Evidence.NOT_FINITE
        for expected in self._chunks(self.expected):
            sizes = np.abs(expected[np.isfinite(expected)].astype(_double_type(expected)))
            if (sizes > self.atol + self.rtol * sizes).any():
                return Evidence.SIGNIFICANT
            if sizes.size:
                best = max(best, Evidence.NEAR_ZERO if sizes.any() else Evidence.ZERO)
        return best

    def values_at(self, index: int) -> tuple[Any, Any]:
        """Return the values of the output and the reference at a flat index."""
        element = tuple(slice(i, i + 1) for i in np.unravel_index(index, self.output.data.shape))
        got, expected = (
            _widened(view._replace(data=view.data[element] if view.data.ndim else view.data).on_host()).item()
            for view in (self.output, self.expected)
        )
        return got, expected

    def poison(self) -> None:
        """Overwrite the output with values that cannot pass."""
        output = self.output
        if self.is_on_gpu:
            from sweep.device.memory import array_kernels

            array_kernels.poison(output, self.expected, self.rtol, self.atol)
            return
        poisoned = np.empty(output.data.shape, output.dtype) if output.is_on_device else output.data
        expected = _widened(self.expected.on_host())
        if output.dtype.kind in "biu":
            with np.errstate(invalid="ignore"):
                np.invert(expected.real.astype(output.dtype, copy=False), out=poisoned)
        else:
            poisoned.fill(np.nan)
            if (is_nan := expected != expected).any():
                poisoned[np.broadcast_to(is_nan, poisoned.shape)] = 0
        if not output.is_on_device:
            return
        if output.data.flags.c_contiguous:
            output.data.set(poisoned.view(storage_dtype(output.dtype)))
        else:
            dense = type(output.data)(poisoned.shape, output.data.dtype)
            dense.set(poisoned.view(storage_dtype(output.dtype)))
            output.data[...] = dense

    def _chunks(self, view: ArrayView) -> Iterator[Any]:
        """Yield the array's values on the host in flat chunks. A scalar is repeated for each chunk."""
        flat = view.on_host().reshape(-1)
        for start in range(0, self.output.data.size, CHUNK):
            yield _widened(flat[start : start + CHUNK] if flat.size > 1 else flat)

    def _agreement(self, got: Any, expected: Any) -> tuple[Any, float]:
        """Return which elements agree, and the largest error among those."""
        equal = got == expected
        if got.dtype.kind in "iu" and expected.dtype.kind == "f":  # compared as floats, large integers round
            with np.errstate(invalid="ignore"):
                return equal & (got == expected.astype(got.dtype)), 0.0
        if got.dtype.kind not in "fc" or equal.all():
            return equal, 0.0
        got, expected = got.astype(_double_type(got)), expected.astype(_double_type(expected))
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.abs(got - expected)
            close = (errors <= self.atol + self.rtol * np.abs(expected)) & np.isfinite(errors)
        return equal | close | (np.isnan(got) & np.isnan(expected)), float(errors.max(initial=0, where=close))


def _tolerances(dtype: np.dtype[Any], rtol: float | None, atol: float) -> tuple[float, float]:
    """Return (rtol, atol) for a dtype: zero for integers, and the dtype's default if `rtol` is None."""
    if dtype.kind in "biu":
        return 0.0, 0.0
    if rtol is not None:
        return rtol, atol
    if not is_narrow_float(dtype):
        return DEFAULT_RTOL[min(np.finfo(dtype).bits // 8, 8)], atol
    import ml_dtypes

    if dtype.itemsize == 2:
        return BFLOAT16_RTOL, atol
    # One unit in the last place, also among the subnormals, which here are common values such as 0.01.
    limits = ml_dtypes.finfo(dtype)
    return float(limits.eps), atol or float(limits.smallest_subnormal)


def _widened(array: Any) -> Any:
    """Convert bfloat16 and 8-bit floats to float32, and return other arrays as they are."""
    return array.astype(np.float32) if is_narrow_float(array.dtype) else array


def _double_type(array: Any) -> type:
    return np.complex128 if array.dtype.kind == "c" else np.float64
