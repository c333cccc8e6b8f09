"""Checking a case's output, and poisoning it first so that only real work can pass."""

import weakref
from collections.abc import Collection
from typing import Any

import numpy as np

from sweep.api.case import Case
from sweep.device.backend import Backend
from sweep.device.memory.arrays import Access, ArrayView, is_narrow_float, view_of
from sweep.measure.check.comparison import HOST_LIMIT, Comparison, Difference
from sweep.measure.check.nested import MismatchError, Pair, pair_arrays
from sweep.measure.check.weak_checks import weak_check_reason

FLUSH_HINT = (
    'CuPy and device.kernel flush subnormals to zero, unlike nvcc; give the kernel options=["--ftz=false"]'
)
VIEW_HINT = "If run returns a view of an input, name that in inputs=, so that it is not overwritten."
RESET_HINT = "If run works in place or accumulates, give reset= a function that restores its data."
_SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)


class WrongOutputError(Exception):
    """A check of a case failed. The message says what was found and what was expected."""


class OutputChecker:
    """Poisons a case's output and compares it with `expected`.

    `inputs` are the arrays that must never be poisoned. `unverified_reason` says why a passed check does not show
    that `run` worked, and `weak_reason` why a broken kernel could pass it too.
    """

    def __init__(self, case: Case, backend: Backend, expected: Any) -> None:
        self.expected = expected
        self.inputs: list[ArrayView] = []
        self.unverified_reason: str | None = None
        self.weak_reason: str | None = None
        self.max_error: float | None = None
        self._case = case
        self._backend = backend
        self._moved: dict[str, ArrayView] = {}  # large references, copied to their outputs' device
        self._has_passed = False
        self._read_only: dict[str, weakref.ref[Any]] = {}  # outputs that could not be poisoned
        self._poisoned: set[int] | None = set()  # addresses, while `saw_unpoisoned_memory` needs them
        self._checked: set[int] = set()

    def poison(self, returned: Any) -> None:
        """Overwrite the output with values that cannot pass."""
        if self._case.output is None and returned is None:
            return
        try:
            comparisons = self.comparisons(returned)
        except WrongOutputError:  # `run` may still have to fill a dict or a list; the check comes later
            return
        if self._poisoned is not None:
            self._poisoned.update(comparison.output.address for comparison in comparisons.values())
        # An in-place kernel's output is its input, and only its reset may write that.
        chosen = self._passing_after_reset(comparisons) if self._case.reset else comparisons
        shared = [label for label, each in chosen.items() if any(map(each.output.overlaps, self.inputs))]
        if shared and (not self._case.reset or len(shared) == len(comparisons)):
            self.unverified_reason = (
                f"the {shared[-1]} shares memory with an input, so it was not overwritten before the run"
            )
        for label, comparison in chosen.items():
            if label not in shared:
                self._poison_one(label, comparison, returned)
        if (
            self._case.reset
            and len(chosen) == len(comparisons)
            and all(c.output.access is Access.WRITABLE for c in comparisons.values())
            and len(self._passing_after_reset(comparisons)) == len(comparisons)
        ):
            self.unverified_reason = "reset leaves the right answer in the output"
        self._backend.synchronize()

    def check(self, returned: Any, when: str) -> None:
        """Compare every output with its reference, and raise WrongOutputError for the first that differs."""
        comparisons = self.comparisons(returned)
        if not comparisons:
            self.unverified_reason = "there is no output"
        for label, comparison in comparisons.items():
            difference, output = comparison.difference(), comparison.output
            if difference.wrong:
                raise WrongOutputError(f"wrong {label} {when}: {self._describe(comparison, difference)}")
            self.max_error = max(self.max_error or 0.0, difference.max_error)
            if not output.data.size:
                self.unverified_reason = f"the {label} is empty"
            if label in self._read_only and self._read_only[label]() is _owner(output):
                self.unverified_reason = f"the {label} is read-only, and was there before the run"
        if not self._has_passed:
            self._has_passed = True
            self.weak_reason = weak_check_reason(comparisons, self._case, self._backend.xp)
        if self._poisoned is not None:
            self._checked = {
                c.output.address for c in comparisons.values() if c.output.access is Access.WRITABLE
            }

    def saw_unpoisoned_memory(self, filled: Collection[int] = ()) -> bool:
        """Return whether the last check read memory, neither poisoned nor `filled`, that may hold an old answer."""
        return self._poisoned is not None and bool(self._checked.difference(self._poisoned, filled))

    def stop_tracking_memory(self) -> None:
        self._poisoned = None

    def _poison_one(self, label: str, comparison: Comparison, returned: Any) -> None:
        """Poison one output array, or record why it cannot be poisoned."""
        output = comparison.output
        if output.access is Access.PYTHON_VALUE:
            if self._case.output is not None:
                self.unverified_reason = (
                    f"the {label} is a number or a list, which cannot be overwritten before the run"
                )
        elif output.access is Access.READ_ONLY:
            self._read_only[label] = weakref.ref(_owner(output))
        else:
            if output.is_on_device or output.data.flags.writeable:
                comparison.poison()
            if output.access is Access.WRAPPED and not self.comparisons(returned)[label].difference().wrong:
                kind = type(output.source).__name__
                self.unverified_reason = (
                    f"the {label} is a {kind}, which gives a copy that it is no use to overwrite"
                )

    def _passing_after_reset(self, comparisons: dict[str, Comparison]) -> dict[str, Comparison]:
        """Call `reset`, and return the comparisons that then pass without a run."""
        assert self._case.reset
        self._backend.synchronize()
        self._case.reset()
        self._backend.synchronize()
        return {
            label: comparison
            for label, comparison in comparisons.items()
            if not comparison.difference().wrong
        }

    def comparisons(self, returned: Any) -> dict[str, Comparison]:
        """Return a comparison for each output array, by its label in messages."""
        given = returned if self._case.output is None else self._case.output
        if given is None:
            raise ValueError(
                "the case has a reference but nothing to compare; give output=, or return it from run"
            )
        try:
            pairs = list(pair_arrays(Pair("", given, self.expected, self._case.rtol, self._case.atol)))
        except MismatchError as mismatch:
            raise WrongOutputError(str(mismatch)) from None
        return {f"output{pair.path}": self._comparison(pair) for pair in pairs}

    def _comparison(self, pair: Pair) -> Comparison:
        """Pair one output with its reference, after checking their shapes and that their memory is separate."""
        path = pair.path
        output, expected = self._view(pair.output), self._moved.get(path) or self._view(pair.expected)
        if output.overlaps(expected):
            if output.access is not Access.READ_ONLY:
                raise ValueError("expected is the same memory as the output; compute it apart, on the host")
            self.unverified_reason = f"the output{path} is the same memory as its reference"
        got, wanted = output.data, expected.data
        if wanted.size == 1 and (got.size == 1 or wanted.ndim == 0):
            expected = expected._replace(data=wanted.reshape(()))
        elif got.shape != wanted.shape:
            raise WrongOutputError(f"got an output{path} of shape {got.shape}, expected {wanted.shape}")
        elif got.size > HOST_LIMIT and output.is_on_device != expected.is_on_device:
            # Moved once, not for every check.
            moved = (
                expected.on_device(self._backend.xp)
                if output.is_on_device
                else expected._replace(data=expected.on_host())
            )
            expected = self._moved[path] = moved
        return Comparison(output, expected, pair.rtol, 0.0 if pair.atol is None else pair.atol)

    def _view(self, value: Any) -> ArrayView:
        view = view_of(value, self._backend.xp)
        if view.dtype.kind not in "biufc" and not is_narrow_float(view.dtype):
            raise TypeError(
                f"cannot check a {type(value).__name__} of {view.dtype}; give arrays of numbers, "
                "or tuples, lists and dicts of them"
            )
        return view

    def _describe(self, comparison: Comparison, difference: Difference) -> str:
        """Describe the first wrong element, with a hint if a likely cause is known."""
        got, expected = comparison.values_at(difference.first)
        message, size = f"got {got!r}, expected {expected!r}", comparison.output.data.size
        if size > 1:
            message += f" at index {difference.first} ({difference.wrong} of {size} differ)"
        is_single = comparison.output.dtype.name in ("float32", "complex64", "bfloat16")
        is_flushed = is_single and got == 0 and abs(expected) < _SMALLEST_NORMAL
        if self._backend.kind == "cuda" and (
            is_flushed or (got == got and any(map(_has_subnormals, self.inputs)))
        ):
            message += f"; {FLUSH_HINT}"
        hints = [message]
        if self._case.output is None and self._has_passed and difference.wrong == size:
            hints.append(VIEW_HINT)
        if not self._case.reset:
            is_integer = comparison.output.dtype.kind in "biu"
            may_be_poison = got != got or (is_integer and 2 * difference.wrong > size)
            if self._has_passed:
                hints.append(f"The first run was right. {RESET_HINT}")
            elif self._case.output is not None and may_be_poison:
                hints.append(f"The output was overwritten before the run. {RESET_HINT}")
        return "\n".join(hints)


def _owner(view: ArrayView) -> Any:
    """Return the object that owns the array's memory."""
    owner = view.source
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner


def _has_subnormals(view: ArrayView) -> bool:
    if view.dtype != np.float32:
        return False
    sizes = np.abs(view._replace(data=view.data.reshape(-1)[: 1 << 22]).on_host())
    return bool(((sizes > 0) & (sizes < _SMALLEST_NORMAL)).any())
