"""Comparing one array with its reference, summarizing the reference, and poisoning the array."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sweep.device.memory.arrays import ArrayView, is_narrow_float, widened

DEFAULT_RTOL = {2: 2e-3, 4: 1e-5, 8: 1e-9}  # by the bytes of a float
BFLOAT16_RTOL = 1.6e-2  # two units in the last place, as for float16
HOST_LIMIT = 1 << 16  # smaller device arrays are handled by NumPy, which has no kernels to compile
CHUNK = 1 << 18  # bounds the temporaries of a comparison


class Summary(NamedTuple):
    """Counts of a reference's finite elements, and the range of their real parts."""

    finite: float
    nonzero: float
    significant: float  # those for which zero would not pass
    low: float
    high: float


_EMPTY = Summary(0, 0, 0, math.inf, -math.inf)


class Difference(NamedTuple):
    """The result of comparing an output with its reference."""

    wrong: int  # the number of wrong elements
    first: int  # the flat index of the first, if there is one
    max_error: float  # among the elements that pass


class Comparison:
    """An output array with its reference and tolerances. The reference has the same shape or is a scalar.

    A NumPy array as `atol` gives each element its own. The attribute `atol` is then the largest.
    """

    def __init__(self, output: ArrayView, expected: ArrayView, rtol: float | None, atol: Any) -> None:
        self.output, self.expected = output, expected
        self._atols = (
            np.broadcast_to(atol, output.data.shape).reshape(-1)
            if isinstance(atol, np.ndarray) and atol.ndim
            else None
        )
        atol = atol if self._atols is None else self._atols.max(initial=0)
        self.rtol, self.atol = _tolerances(output.dtype, None if rtol is None else float(rtol), float(atol))
        self.is_on_gpu = output.is_on_device and output.data.size > HOST_LIMIT and self._atols is None
        self.has_default_rtol = rtol is None

    def difference(self) -> Difference:
        """Compare the output's current values with the reference."""
        if self.is_on_gpu:
            from sweep.device.memory import array_kernels

            return Difference(*array_kernels.compare(self.output, self.expected, self.rtol, self.atol))
        wrong, first, worst = 0, 0, 0.0
        for index, (agrees, error) in enumerate(self._agreements()):
            worst = max(worst, error)
            if differing := agrees.size - np.count_nonzero(agrees):
                first = first if wrong else index * CHUNK + int(agrees.argmin())
                wrong += int(differing)
        return Difference(wrong, first, worst)

    def passing(self) -> Any:
        """Return a flat NumPy array that says for each element whether it passes."""
        return np.concatenate([np.empty(0, bool), *(agrees for agrees, _ in self._agreements())])

    def summary(self) -> Summary:
        """Count the reference's finite elements, its non-zero ones, and those for which zero would not pass.

        The result also has their range. A scalar counts as one element.
        """
        expected = self.expected
        if expected.data.size == 1:
            value = widened(expected.on_host()).item()
            size = abs(value)
            is_significant = size > self.atol + self.rtol * size
            return Summary(1, size > 0, is_significant, value.real, value.real) if size < math.inf else _EMPTY
        if self.is_on_gpu:
            from sweep.device.memory import array_kernels

            parts = array_kernels.summarize(expected, self.rtol, self.atol)
        else:
            parts = np.array([self._summarize(chunk) for chunk in self._chunks(expected)])
        finite, nonzero, significant = parts[:, :3].sum(axis=0)
        return Summary(finite, nonzero, significant, parts[:, 3].min(), parts[:, 4].max())

    def values_at(self, index: int) -> tuple[Any, Any]:
        """Return the values of the output and the reference at a flat index."""
        element = tuple(slice(i, i + 1) for i in np.unravel_index(index, self.output.data.shape))
        got, expected = (
            widened(view._replace(data=view.data[element] if view.data.ndim else view.data).on_host()).item()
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
        expected = widened(self.expected.on_host())
        if output.dtype.kind in "biu":
            with np.errstate(invalid="ignore"):
                np.invert(expected.real.astype(output.dtype, copy=False), out=poisoned)
        else:
            poisoned.fill(np.nan)
            if (is_nan := expected != expected).any():
                poisoned[np.broadcast_to(is_nan, poisoned.shape)] = 0
        if output.is_on_device:
            output.assign(poisoned)

    def _summarize(self, values: Any) -> Summary:
        if not (is_finite := np.isfinite(values)).all() and not (values := values[is_finite]).size:
            return _EMPTY
        nonzero = int(np.count_nonzero(values != 0))
        if self.rtol >= 1 or not self.atol:
            significant = nonzero if self.rtol < 1 else 0
        else:
            significant = int(np.count_nonzero(np.abs(values) > np.float64(self.atol / (1 - self.rtol))))
        return Summary(values.size, nonzero, significant, float(values.real.min()), float(values.real.max()))

    def _agreements(self) -> Iterator[tuple[Any, float]]:
        for index, pair in enumerate(
            zip(self._chunks(self.output), self._chunks(self.expected), strict=True)
        ):
            yield self._agreement(
                *pair, self.atol if self._atols is None else self._atols[index * CHUNK :][:CHUNK]
            )

    def _chunks(self, view: ArrayView) -> Iterator[Any]:
        """Yield the array's values on the host in flat chunks. A scalar is repeated for each chunk."""
        flat = view.on_host().reshape(-1)
        for start in range(0, self.output.data.size, CHUNK):
            yield widened(flat[start : start + CHUNK] if flat.size > 1 else flat)

    def _agreement(self, got: Any, expected: Any, atol: Any) -> tuple[Any, float]:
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
            close = (errors <= atol + self.rtol * np.abs(expected)) & np.isfinite(errors)
        return equal | close | (np.isnan(got) & np.isnan(expected)), float(errors.max(initial=0, where=close))


def default_rtol(dtype: np.dtype[Any]) -> float:
    """Return the relative tolerance of a dtype, which is zero for integers."""
    if dtype.kind in "biu":
        return 0.0
    if not is_narrow_float(dtype):
        return DEFAULT_RTOL[min(np.finfo(dtype).bits // 8, 8)]
    import ml_dtypes

    return BFLOAT16_RTOL if dtype.itemsize == 2 else float(ml_dtypes.finfo(dtype).eps)


def _tolerances(dtype: np.dtype[Any], rtol: float | None, atol: float) -> tuple[float, float]:
    """Return (rtol, atol) for a dtype: zero for integers, and the dtype's default if `rtol` is None."""
    if dtype.kind in "biu":
        return 0.0, 0.0
    if rtol is not None:
        return rtol, atol
    if dtype.itemsize == 1 and not atol:
        import ml_dtypes

        # One unit in the last place, also among the subnormals, which here are common values such as 0.01.
        atol = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    return default_rtol(dtype), atol


def _double_type(array: Any) -> type:
    return np.complex128 if array.dtype.kind == "c" else np.float64
