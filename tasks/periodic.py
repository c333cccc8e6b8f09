"""Build large inputs by repeating one random block, so that the host can compute the answers cheaply."""

from typing import Any

import numpy.typing as npt

# The period is prime, so an index that is off by a tile, a stride or 2**32 reads different data.
PERIOD = 262_139


def repeated(xp: Any, block: npt.NDArray[Any], n: int) -> Any:
    """Return a device array of `n` elements that is filled with copies of `block`."""
    array = xp.empty(n, block.dtype)
    filled = min(n, len(block))
    array[:filled] = xp.asarray(block[:filled])
    while filled < n:
        count = min(filled, n - filled)
        array[filled : filled + count] = array[:count]
        filled += count
    return array
