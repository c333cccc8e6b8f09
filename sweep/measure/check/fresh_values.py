"""Making other values for an input that are as valid as its own, without knowing what it means.

Each function takes an array and returns new values of its shape and dtype, or None if it has none. `CHANGES` lists
the safest first, since an invalid index or offset can crash or hang a kernel.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sweep.device.memory.arrays import ArrayView, is_narrow_float, widened
from sweep.measure.check.comparison import HOST_LIMIT

Change = Callable[[ArrayView, Any], Any]  # also takes NumPy or CuPy
NORM_TOLERANCE = 1e-3
MIN_ADDRESS, MAX_ADDRESS, ADDRESS_ALIGNMENT = 2**32, 2**48, 16


def contracted(view: ArrayView, xp: Any) -> Any:
    """Move floats halfway to the value in their range that is nearest to zero.

    That keeps the range, signs, zeros, order, symmetry and whole numbers. Mostly it halves the values, which adds
    no rounding error. Masks, constants and normalised rows get no new values. A large array stays on its device.
    """
    if not _is_float(view):
        return None
    flat = view.data.reshape(-1)
    sample = _on_host(view, flat[:: flat.size // HOST_LIMIT | 1])
    sample = sample[np.isfinite(sample)].real
    row = _on_host(view, flat[: view.data.shape[-1] if view.data.ndim else 1][: 16 * HOST_LIMIT])
    if _has_two_values_at_most(sample) or _is_normalised(row):
        return None
    is_real = view.dtype.kind != "c"
    target = float(np.clip(0, sample.min(), sample.max())) if is_real else 0.0
    is_whole = is_real and bool((sample == np.round(sample)).all())

    def contract(values: Any, xp: Any) -> Any:
        halves = values / 2
        if target:  # the sample may have missed zeros and the other sign
            halves = xp.where(values > 0 if target > 0 else values < 0, halves + target / 2, halves)
        return xp.copysign(xp.ceil(abs(halves)), halves) if is_whole else halves

    if not view.is_on_device or flat.size <= HOST_LIMIT:
        return np.asarray(contract(widened(view.on_host()), np)).astype(view.dtype, copy=False)
    if not is_narrow_float(view.dtype):
        return contract(view.data, xp)
    every_value = np.arange(256**view.dtype.itemsize, dtype=view.data.dtype).view(view.dtype)
    table = contract(widened(every_value), np).astype(view.dtype)
    return xp.asarray(table.view(view.data.dtype)).take(view.data)


def rearranged(view: ArrayView, xp: Any) -> Any:
    """Move the values to other positions, so that indices stay in range and unique, and counts keep their total."""
    values = widened(view.on_host())
    if values.size < 2 or _holds_addresses(values):
        return None
    is_integer = values.dtype.kind in "iu"
    unsorted_axes = [axis for axis in range(values.ndim) if not _is_sorted(values, axis)]
    if _is_triangular_or_symmetric(values):
        new = values[..., ::-1, ::-1].swapaxes(-1, -2)
    elif not unsorted_axes:
        if _is_float(view) or values.size != values.shape[-1]:
            return None
        # Offsets keep their ends, and their segments come in the opposite order.
        offsets = values.reshape(-1) if is_integer else values.reshape(-1).astype(np.int8)
        new = (offsets[:1] + offsets[-1:] - offsets[::-1]).reshape(values.shape)
    elif is_integer and (values.ndim == 1 or _padding(values).any()):
        new = _rearranged_indices(values)
    else:
        new = _rolled(values, max(unsorted_axes, key=values.shape.__getitem__))
    return new.astype(view.dtype)


def reduced(view: ArrayView, xp: Any) -> Any:
    """Make values smaller, for a kernel such as a sum or a sort, whose result does not depend on their order.

    Floats are halved. In integers and masks, a value is replaced by its neighbour if that is smaller.
    """
    values = widened(view.on_host())
    flat = values.reshape(-1)
    is_constant = bool((flat == flat[0]).all())
    if _is_float(view) and (is_constant or not _has_two_values_at_most(flat.real)):
        return np.asarray(values / 2).astype(view.dtype)
    if is_constant or _holds_addresses(values):
        return None
    new, is_free = flat.copy(), ~_padding(flat)
    new[is_free] = np.minimum(flat[is_free], np.roll(flat[is_free], 1))
    if _is_sorted(flat, 0):  # offsets keep their ends
        new[[0, -1]] = flat[[0, -1]]
    return new.reshape(values.shape).astype(view.dtype)


CHANGES: tuple[Change, ...] = (contracted, rearranged, reduced)


def _rearranged_indices(values: Any) -> Any:
    """Rearrange integers that may link the array's own elements, as in a list or a tree, without making a cycle."""
    new = values.flatten()
    is_free = ~_padding(new)
    if values.ndim == 1 and new[is_free].min() >= 0 and new.max() < new.size:
        is_free[new[is_free]] = False  # only the elements that nothing links to may move
        if not is_free.any() and new.min() == 0:  # a permutation keeps its cycles if it is renumbered
            return (np.roll(new, 1).astype(np.int64) + 1) % new.size
    new[is_free] = _rolled(new[is_free], 0)
    return new.reshape(values.shape)


def _rolled(values: Any, axis: int) -> Any:
    return np.roll(values, values.shape[axis] // 3 | 1, axis)


def _on_host(view: ArrayView, part: Any) -> Any:
    return widened(view._replace(data=part).on_host())


def _is_float(view: ArrayView) -> bool:
    return view.dtype.kind in "fc" or is_narrow_float(view.dtype)


def _has_two_values_at_most(values: Any) -> bool:
    return not values.size or bool(((values == values.min()) | (values == values.max())).all())


def _is_normalised(row: Any) -> bool:
    """Return whether a row looks like probabilities, their running sum, or a unit vector."""
    sizes = np.abs(row).astype(np.float64)
    totals = (sizes.sum(), (sizes * sizes).sum(), sizes[-1] if _is_sorted(sizes, 0) else 0)
    return any(abs(total - 1) < NORM_TOLERANCE for total in totals)


def _is_sorted(values: Any, axis: int) -> bool:
    values = np.moveaxis(values, axis, 0)
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def _is_triangular_or_symmetric(values: Any) -> bool:
    if values.ndim < 2 or not 1 < values.shape[-1] == values.shape[-2]:
        return False
    is_triangular = not (np.triu(values, 1).any() and np.tril(values, -1).any())
    return is_triangular or np.allclose(values, values.swapaxes(-1, -2).conj())


def _padding(values: Any) -> Any:
    """Return where indices hold their only negative value, such as -1, which marks an unused entry."""
    is_negative = values < 0
    is_marker = values.dtype.kind == "i" and (values[is_negative] == values.min()).all()
    return is_negative & is_marker


def _holds_addresses(values: Any) -> bool:
    """Return whether the values look like pointers, as a grouped matmul takes them."""
    return bool(
        values.dtype.kind in "iu"
        and MIN_ADDRESS <= int(values.max()) < MAX_ADDRESS
        and not (values % ADDRESS_ALIGNMENT).any()
    )
