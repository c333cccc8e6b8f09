"""A task returns a `Case`, which holds the work to time and says how to check and count it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

Metrics = Mapping[str, Any]
Tolerance = float | Sequence[Any] | Mapping[Any, Any] | None


class Skip(Exception):
    """Raised by a task for a point that does not apply. The row is `skipped`, with this reason."""


@dataclass
class Case:
    """One point, set up and ready to time.

    run: the work. Everything else is outside the timing, unless said here.
    output: the arrays that `run` writes. Without it, `expected` is compared with what `run` returns.
    expected: what the output must hold.
    reference: replaces `expected`. It computes the answer from what `inputs` hold now, so that `run` can also be
        checked on fresh values.
    rtol, atol: loosen the comparison of floating-point values. Each is a number, or is nested like the outputs.
    inputs: the arrays that `run` must leave as they are, unless `reset` restores them.
    reset: restores the input of an in-place kernel, before every run.
    fetch: brings the result to the host, given what `run` returned. Only `timer=wall` calls and times it.
    bytes_processed, items_processed, flops: the work of one run, for the rates.
    device_memory: False when those bytes are not traffic to the GPU's memory, whose peak then is no limit.
    measure: replaces the timers. Given a count, it does that many runs and returns the seconds for one.
    metrics: extra columns, as numbers or text by name; or a function that gives them after the timing.
    """

    run: Callable[[], Any]
    _: KW_ONLY
    output: Any = None
    expected: Any = None
    reference: Callable[[], Any] | None = None
    rtol: Tolerance = None
    atol: Tolerance = 0.0
    inputs: Any = None
    reset: Callable[[], object] | None = None
    fetch: Callable[[Any], object] | None = None
    bytes_processed: int | None = None
    items_processed: int | None = None
    flops: int | None = None
    device_memory: bool = True
    measure: Callable[[int], float] | None = None
    metrics: Metrics | Callable[[], Metrics] | None = None

    def __post_init__(self) -> None:
        if not callable(self.run):
            raise TypeError("run must be a function; write run=lambda: kernel(...), not run=kernel(...)")
        if self.reference is not None and not callable(self.reference):
            raise TypeError("reference must be a function; write reference=lambda: ..., or give expected=")
        if self.reference is not None and self.expected is not None:
            raise TypeError("reference computes what is expected; give only one of reference and expected")
        self.bytes_processed = _check_count("bytes_processed", self.bytes_processed)
        self.items_processed = _check_count("items_processed", self.items_processed)
        self.flops = _check_count("flops", self.flops)


def _check_count(name: str, value: Any) -> int | None:
    """Return a count as an int. Raise if it is not an integer from 0 to 2**63 - 1."""
    if value is None:
        return None
    try:
        count = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; give a whole number, as with round(...)") from None
    if not 0 <= count < 2**63:
        raise ValueError(f"{name} is {count}; give a count from 0 to 2**63 - 1")
    return count
