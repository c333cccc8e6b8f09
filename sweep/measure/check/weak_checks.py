"""Finding the reasons why a broken kernel could pass a comparison with the reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sweep.api.case import Case
from sweep.device.memory.arrays import Access, is_array
from sweep.measure.check.comparison import DEFAULT_RTOL, Comparison, Summary, default_rtol
from sweep.measure.check.nested import reachable_data

MIN_SIGNIFICANT_SHARE = 0.05  # of the reference's elements that are not zero
_DOUBLE_NAMES = ("float64", "complex128")


def weak_check_reason(comparisons: Mapping[str, Comparison], case: Case, xp: Any) -> str | None:
    """Return why a broken kernel could easily pass these comparisons, or None if it could not."""
    summaries = {label: each.summary() for label, each in comparisons.items() if each.output.data.size}
    has_real_result = any(summary.significant for summary in summaries.values())
    for label, summary in summaries.items():
        comparison = comparisons[label]
        if summary.finite and not summary.nonzero and not has_real_result:  # else it may be an error flag
            return f"an {label} of zeros would pass, since the reference is zero"
        if reason := _wide_tolerance(label, comparison, summary) or _low_precision(
            label, comparison, summary, case, xp
        ):
            return reason
    return _shared_rtol(comparisons) if isinstance(case.rtol, float) else None


def _wide_tolerance(label: str, comparison: Comparison, summary: Summary) -> str | None:
    """Return a reason if the tolerance is so wide that a constant output would pass."""
    if not summary.finite:
        return f"the reference for the {label} is all NaN or infinite"
    if summary.nonzero and not summary.significant:
        return f"an {label} of zeros would pass, since the tolerance is wider than the reference"
    if summary.significant < MIN_SIGNIFICANT_SHARE * summary.nonzero:
        return (
            f"zeros would pass for all but {summary.significant:,.0f} of the {summary.finite:,.0f} elements "
            f"of the {label}, since the reference lies under atol"
        )
    # A reference that is exactly constant, as in expected=2, was meant to be so.
    low, high, expected = summary.low, summary.high, comparison.expected
    is_real = summary.finite == expected.data.size and expected.dtype.kind != "c"
    if is_real and 0 < high - low <= 2 * comparison.atol + comparison.rtol * (abs(low) + abs(high)):
        return (
            f"a constant {label} would pass, since the tolerance is wider than the reference's range "
            f"of {low:.6g} to {high:.6g}"
        )
    return None


def _low_precision(label: str, comparison: Comparison, summary: Summary, case: Case, xp: Any) -> str | None:
    """Return a reason if the output's dtype has a looser default tolerance than the reference's."""
    output, expected = comparison.output, comparison.expected
    has_dtype = expected.access is not Access.PYTHON_VALUE or isinstance(expected.source, np.generic)
    # An integer reference needs a tolerance under 1.
    needed_rtol = default_rtol(expected.dtype) or 1 / max(-summary.low, summary.high, 1)
    if not (comparison.has_default_rtol and has_dtype and needed_rtol < comparison.rtol):
        return None
    if comparison.rtol == DEFAULT_RTOL[4]:  # a kernel on floats is usually checked against doubles
        data = reachable_data(case.run if case.inputs is None else case.inputs, xp)
        if not any(
            is_array(part, xp) and str(getattr(part, "dtype", "")).endswith(_DOUBLE_NAMES) for part in data
        ):
            return None
    return (
        f"the {label} is {output.dtype.name} and its reference {expected.dtype.name}, so it got the looser "
        f"default rtol={comparison.rtol:g}; give rtol if that is meant"
    )


def _shared_rtol(comparisons: Mapping[str, Comparison]) -> str | None:
    """Return a reason if one `rtol` suits an output of 8 or 16 bits and also applies to a more precise one."""
    defaults = {label: default_rtol(each.output.dtype) for label, each in comparisons.items() if each.rtol}
    if len(defaults) < 2:
        return None
    precise, coarse = (choose(defaults, key=defaults.__getitem__) for choose in (min, max))
    rtol = comparisons[precise].rtol
    if defaults[precise] < defaults[coarse] <= 2 * rtol and defaults[coarse] > DEFAULT_RTOL[4]:
        names = [comparisons[label].output.dtype.name for label in (coarse, precise)]
        return (
            f"rtol={rtol:g} suits the {coarse} of {names[0]}, but also covers the {precise} of {names[1]}; "
            "give one for each output"
        )
    return None
