"""The weak check of a config: whether its results agree with those of another config."""

from collections.abc import Sequence
from typing import Any

from sweep.measure.check.outputs import WrongOutputError

# By the bytes of the narrowest float involved. Another tiling rounds differently, and float32 may mean TF32.
TOLERANCES = {1: 0.15, 2: 2e-2, 4: 5e-3, 8: 1e-6}


class Agreement:
    """Compares tensors with copies of one config's results, which prove nothing about that config itself.

    An error is judged against the size of its whole tensor, since rounding errors do not shrink near zero.
    """

    def __init__(self, results: Sequence[Any], involved: Sequence[Any], rtol: object, atol: object) -> None:
        """`involved` holds the tensors that the results are computed from. `rtol` and `atol` are the case's."""
        self._expected = [tensor.clone() for tensor in results]
        sizes = [one.element_size() for one in (*results, *involved) if one.is_floating_point()]
        self._rtol = float(rtol) if isinstance(rtol, int | float) else TOLERANCES[min(sizes, default=8)]
        self._atol = float(atol) if isinstance(atol, int | float) else 0.0

    def check(self, results: Sequence[Any], noun: str, when: str, config: str) -> None:
        """Raise WrongOutputError unless the results agree with those of `config`. `noun` names one result."""
        if [one.shape for one in results] != [one.shape for one in self._expected]:
            raise WrongOutputError(
                f"the {noun}s have other shapes {when} than with the first config, {config}"
            )
        for index, (got, expected) in enumerate(zip(results, self._expected, strict=True)):
            if got.numel() and (difference := self._difference(got, expected)):
                raise WrongOutputError(
                    f"{noun} {index} is not the same {when} as with the first config: {difference}\n"
                    f"The first config, {config}, may be the wrong one; give a reference for this result to know."
                )

    def _difference(self, got: Any, expected: Any) -> str | None:
        """Describe how two tensors differ, or return None if they agree."""
        if not (got.is_floating_point() or got.is_complex()):
            wrong = int((got != expected).sum())
            return f"{wrong} of {got.numel()} elements differ" if wrong else None
        if got.element_size() < 4:
            got, expected = got.float(), expected.float()
        if got.equal(expected):  # as most are, and the comparison below reads them a dozen times
            return None
        # A NaN in `expected` is an element that the first config left unwritten.
        errors = (got - expected).abs().masked_fill_((got == expected) | expected.isnan(), 0)
        sizes = expected.abs().nan_to_num_(0, 0, 0)
        largest = float(sizes.max())
        scale = largest or 1.0  # the squares must not overflow
        worst, is_close = float(errors.max()), (errors / scale).norm() <= self._rtol * (sizes / scale).norm()
        if worst <= self._atol or (worst <= self._atol + self._rtol * largest and is_close):
            return None
        return f"values of up to {largest:.3g} differ by up to {worst:.3g}"
