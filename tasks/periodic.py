"""Large inputs made from one random block, so that their reference values cost the host next to nothing."""

from typing import Any

import numpy.typing as npt

# A prime: an index that is off by a tile, a stride or 2**32 lands on other data.
PERIOD = 262_139


def repeated(xp: Any, block: npt.NDArray[Any], n: int) -> Any:
    """`block` over and over, as an array of `n` elements on the device."""
    array = xp.empty(n, block.dtype)
    filled = min(n, len(block))
    array[:filled] = xp.asarray(block[:filled])
    while filled < n:
        count = min(filled, n - filled)
        array[filled : filled + count] = array[:count]
        filled += count
    return array
