"""Generate random matrices whose product is exact in any order of addition, and compute it on the host.

The product is rounded once, to the element type, so a result must match it bit for bit. No element is 0, so
every step of k changes every sum.
"""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

# The rows of A and the columns of B repeat, which leaves the host a small product to compute. The period is a
# prime: an index that is off by a tile lands on other data.
PERIOD = 251
MAX_LEVELS = 256  # bfloat16 holds 8 bits
EXACT_UP_TO = 2**24  # float32 holds every integer up to this exactly
MARGIN = 10  # standard deviations of a sum


def operands_and_product(shape: tuple[int, int, int], dtype: np.dtype[Any], seed: int) -> list[Array]:
    """Return the host arrays A and B for a shape of (M, N, K), and their product."""
    m, n, k = shape
    rng = np.random.default_rng(seed)
    # A sum of k products of whole numbers up to `levels` has a standard deviation of sqrt(k) * levels**2 / 3.
    levels = min(MAX_LEVELS, int((3 * EXACT_UP_TO / MARGIN / k**0.5) ** 0.5))
    a, b = (
        rng.integers(1, levels, size) * rng.choice([-1, 1], size) / MAX_LEVELS
        for size in ((min(m, PERIOD), k), (k, min(n, PERIOD)))
    )
    return [
        _tile_to(block.astype(dtype), *size) for block, size in ((a, (m, k)), (b, (k, n)), (a @ b, (m, n)))
    ]


def _tile_to(block: Array, rows: int, columns: int) -> Array:
    """Repeat a block in both directions until it has the given rows and columns."""
    return np.pad(block, ((0, rows - block.shape[0]), (0, columns - block.shape[1])), "wrap")
