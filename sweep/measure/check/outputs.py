"""Checking a case's output, and spoiling it first so that only real work can pass."""

from typing import Any

import numpy as np

from sweep.api.case import Case
from sweep.device.backend import Backend

DEFAULT_RTOL = {2: 2e-3, 4: 1e-5, 8: 1e-9}  # by the bytes of a float
HOST_LIMIT = 1 << 16  # smaller device arrays are handled by NumPy, which has no kernels to compile
CHUNK = 1 << 26  # bounds the temporaries of a comparison


class WrongOutputError(Exception):
    """The message has the got and expected values."""


class Checker:
    def __init__(self, case: Case, backend: Backend) -> None:
        self._case = case
        self._xp = backend.xp
        self._synchronize = backend.synchronize
        self._expected = [self._array(value) for value in _parts(case.expected)]
        outputs = [] if case.output is None else _parts(case.output)
        # What cannot be spoiled may have been right before `run` was ever called, which shows nothing.
        self.sees_the_run = all(map(self._can_be_spoiled, outputs))

    def spoil(self, returned: Any) -> None:
        """Overwrite the output with values that cannot pass."""
        if self._case.output is None and returned is None:
            return
        pairs = [(output, expected) for _, output, expected in self._pairs(returned)]
        if self._case.reset:  # an in-place kernel's output is its input, and only its reset may write that
            pairs = self._right_after_reset(pairs)
        for output, expected in pairs:
            if self._space(output) is not np and output.size <= HOST_LIMIT and output.flags.c_contiguous:
                output.set(_spoiled(np, np.empty(output.shape, output.dtype), self._on_host(expected)))
            elif self._space(output) is not np or output.flags.writeable:
                _spoiled(self._space(output), output, self._beside(output, expected))
        if (
            self._case.reset
            and len(pairs) == len(self._expected)
            and len(self._right_after_reset(pairs)) == len(pairs)
        ):
            self.sees_the_run = False  # the reset itself writes the answer
        self._synchronize()

    def _right_after_reset(self, pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        assert self._case.reset
        self._synchronize()
        self._case.reset()
        self._synchronize()
        return [(output, expected) for output, expected in pairs if not self._difference(output, expected)]

    def check(self, returned: Any, when: str) -> None:
        for label, output, expected in self._pairs(returned):
            if difference := self._difference(output, expected):
                raise WrongOutputError(f"wrong {label} {when}: {difference}")

    def _pairs(self, returned: Any) -> list[tuple[str, Any, Any]]:
        given = returned if self._case.output is None else self._case.output
        if given is None:
            raise ValueError(
                "the case has expected= but nothing to compare; give output=, or return it from run"
            )
        outputs = [self._array(output) for output in _parts(given)]
        if len(outputs) != len(self._expected):
            raise WrongOutputError(f"got {len(outputs)} outputs, expected {len(self._expected)}")
        pairs = []
        for index, (output, expected) in enumerate(zip(outputs, self._expected, strict=True)):
            if (space := self._space(output)) is self._space(expected) and _overlap(space, output, expected):
                raise ValueError("expected is the same memory as the output; compute it apart, on the host")
            self.sees_the_run &= output.size > 0
            if expected.size == 1 and (output.size == 1 or expected.ndim == 0):
                expected = expected.reshape(())
            elif output.shape != expected.shape:
                raise WrongOutputError(f"got an output of shape {output.shape}, expected {expected.shape}")
            elif output.size > HOST_LIMIT:  # moved once, not for every check
                expected = self._expected[index] = self._beside(output, expected)
            pairs.append(("output" if len(outputs) == 1 else f"output {index}", output, expected))
        return pairs

    def _difference(self, output: Any, expected: Any) -> str | None:
        if output.size <= HOST_LIMIT:
            output = self._on_host(output)
        xp, expected = self._space(output), self._beside(output, expected)
        got_flat = output.reshape(-1)
        expected_flat = xp.broadcast_to(expected, output.shape).reshape(-1)
        wrong, first = 0, None
        for start in range(0, output.size, CHUNK):
            agrees = self._agrees(xp, got_flat[start : start + CHUNK], expected_flat[start : start + CHUNK])
            if not _all(agrees):
                agrees = self._on_host(agrees)
                wrong += agrees.size - np.count_nonzero(agrees)
                first = start + int(agrees.argmin()) if first is None else first
        if first is None:
            return None
        values = f"got {got_flat[first].item()!r}, expected {expected_flat[first].item()!r}"
        return values if output.size == 1 else f"{values} at index {first} ({wrong} of {output.size} differ)"

    def _agrees(self, xp: Any, got: Any, expected: Any) -> Any:
        equal = got == expected
        if got.dtype.kind in "iu" and expected.dtype.kind == "f":  # compared as floats, large integers round
            with np.errstate(invalid="ignore"):
                return equal & (got == expected.astype(got.dtype))
        if got.dtype.kind not in "fc" or _all(equal):
            return equal
        wide = np.complex128 if "c" in (got.dtype.kind, expected.dtype.kind) else np.float64
        rtol = self._case.rtol
        if rtol is None:
            rtol = DEFAULT_RTOL[min(np.finfo(got.dtype).bits // 8, 8)]
        return xp.isclose(got.astype(wide), expected.astype(wide), rtol, self._case.atol, equal_nan=True)

    def _can_be_spoiled(self, output: Any) -> bool:
        array = self._array(output)  # a copy, if `output` is a number or a list
        is_writable = self._space(array) is not np or array.flags.writeable
        return bool(is_writable and not isinstance(output, list) and not np.isscalar(output))

    def _array(self, value: Any) -> Any:
        on_device = isinstance(value, self._xp.ndarray) or hasattr(value, "__cuda_array_interface__")
        array = (self._xp if on_device else np).asarray(value)
        if array.dtype.kind not in "biufc":
            raise TypeError(
                f"cannot check a {type(value).__name__} of {array.dtype}; give arrays of numbers, or a tuple"
            )
        return array

    def _space(self, array: Any) -> Any:
        return np if isinstance(array, np.ndarray) else self._xp

    def _on_host(self, array: Any) -> Any:
        return array if isinstance(array, np.ndarray) else array.get()

    def _beside(self, output: Any, expected: Any) -> Any:
        return self._on_host(expected) if self._space(output) is np else self._xp.asarray(expected)


def _parts(value: Any) -> list[Any]:
    is_several = isinstance(value, tuple) or (
        isinstance(value, list) and any(getattr(part, "ndim", 0) for part in value)
    )
    return list(value) if is_several else [value]


def _all(flags: Any) -> bool:
    """CuPy takes several seconds to compile `all`, and has the minimum of bytes ready."""
    return not flags.size or bool(flags.reshape(-1).view(np.uint8).min())


def _overlap(xp: Any, first: Any, second: Any) -> bool:
    return bool(xp.may_share_memory(first, second) and xp.shares_memory(first, second))


def _spoiled(xp: Any, output: Any, expected: Any) -> Any:
    if output.dtype.kind in "fc":
        output.fill(np.nan)
        if expected.dtype.kind in "fc" and not _all(expected == expected):
            xp.copyto(output, 0, where=xp.isnan(expected))
    else:
        xp.invert(expected.astype(output.dtype, copy=False), out=output)
    return output
