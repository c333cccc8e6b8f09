"""One array against its reference: how they differ, how much their agreeing shows, and how to undo it."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from sweep.device.memory.arrays import ArrayView, is_narrow_float, storage_dtype

DEFAULT_RTOL = {2: 2e-3, 4: 1e-5, 8: 1e-9}  # by the bytes of a float
BFLOAT16_RTOL = 1.6e-2  # two steps, as for half
HOST_LIMIT = 1 << 16  # smaller device arrays are handled by NumPy, which has no kernels to compile
CHUNK = 1 << 18  # bounds the temporaries of a comparison


class Evidence(IntEnum):
    """The most that any element of a reference can show."""

    NOT_FINITE = 0
    ZERO = 1
    NEAR_ZERO = 2  # within the tolerance of it
    SIGNIFICANT = 3


class Difference(NamedTuple):
    wrong: int
    first: int  # of the wrong elements, if there is one
    max_error: float


class Comparison:
    """`expected` has the output's shape, or none."""

    def __init__(self, output: ArrayView, expected: ArrayView, rtol: float | None, atol: float) -> None:
        self.output, self.expected = output, expected
        self.rtol, self.atol = _tolerances(output.dtype, rtol, atol)
        self.is_on_gpu = output.is_on_device and output.data.size > HOST_LIMIT
        self._evidence: Evidence | None = None

    def difference(self) -> Difference:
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
        """Call it after `difference`, which finds it on the way for an array on the GPU."""
        if self._evidence is not None:
            return self._evidence
        best = Evidence.NOT_FINITE
        for expected in self._chunks(self.expected):
            sizes = np.abs(expected[np.isfinite(expected)].astype(_wide(expected)))
            if (sizes > self.atol + self.rtol * sizes).any():
                return Evidence.SIGNIFICANT
            if sizes.size:
                best = max(best, Evidence.NEAR_ZERO if sizes.any() else Evidence.ZERO)
        return best

    def values_at(self, index: int) -> tuple[Any, Any]:
        """What the output and the reference hold at a flat index."""
        place = tuple(slice(i, i + 1) for i in np.unravel_index(index, self.output.data.shape))
        got, expected = (
            _widened(view._replace(data=view.data[place] if view.data.ndim else view.data).on_host()).item()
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
        flat = view.on_host().reshape(-1)
        for start in range(0, self.output.data.size, CHUNK):
            yield _widened(flat[start : start + CHUNK] if flat.size > 1 else flat)

    def _agreement(self, got: Any, expected: Any) -> tuple[Any, float]:
        """Which elements agree, and the largest error among those."""
        equal = got == expected
        if got.dtype.kind in "iu" and expected.dtype.kind == "f":  # compared as floats, large integers round
            with np.errstate(invalid="ignore"):
                return equal & (got == expected.astype(got.dtype)), 0.0
        if got.dtype.kind not in "fc" or equal.all():
            return equal, 0.0
        got, expected = got.astype(_wide(got)), expected.astype(_wide(expected))
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.abs(got - expected)
            close = (errors <= self.atol + self.rtol * np.abs(expected)) & np.isfinite(errors)
        return equal | close | (np.isnan(got) & np.isnan(expected)), float(errors.max(initial=0, where=close))


def _tolerances(dtype: np.dtype[Any], rtol: float | None, atol: float) -> tuple[float, float]:
    if dtype.kind in "biu":
        return 0.0, 0.0
    if rtol is not None:
        return rtol, atol
    if not is_narrow_float(dtype):
        return DEFAULT_RTOL[min(np.finfo(dtype).bits // 8, 8)], atol
    import ml_dtypes

    if dtype.itemsize == 2:
        return BFLOAT16_RTOL, atol
    # One step, also among the subnormals, which here are everyday values such as 0.01.
    limits = ml_dtypes.finfo(dtype)
    return float(limits.eps), atol or float(limits.smallest_subnormal)


def _widened(array: Any) -> Any:
    return array.astype(np.float32) if is_narrow_float(array.dtype) else array


def _wide(array: Any) -> type:
    return np.complex128 if array.dtype.kind == "c" else np.float64
