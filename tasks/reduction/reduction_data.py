"""Generate inputs on which a faulty reduction cannot be right by luck, and compute the expected results.

An input is a block repeated up to its last element, which is planted: the extreme for `max` and `min`, and
too large to miss for the rest. No element is 0, and every sum is exact in any order of addition.
"""

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np
import numpy.typing as npt

from periodic import PERIOD

Array = npt.NDArray[Any]


@functools.cache
def block(role: str, dtype: np.dtype[Any], seed: int) -> Array:
    """Return the random block that an input repeats. `role` is "terms", "factors" or, for `dot`, "weights"."""
    rng = np.random.default_rng([seed, ("terms", "weights", "factors").index(role)])
    signs = rng.choice([-1, 1], PERIOD) if dtype.kind == "i" else 1
    if dtype.kind != "f":
        values = rng.integers(2, 1000, PERIOD) * signs
        return np.asarray(values | 1 if role == "factors" else values).astype(
            dtype
        )  # an odd product is never 0
    half = PERIOD // 2
    if dtype.itemsize == 8 and role == "factors":
        # Each factor is far enough from 1 to matter, and reciprocal pairs keep the product finite.
        factors = 1 + rng.uniform(1e-4, 2e-4, half)
        return _shuffled_pairs(factors, 1 / factors, -1.0, dtype, seed)
    if dtype.itemsize == 8:
        return rng.integers(1, 128, PERIOD) / 128
    # A float holds 24 bits: its factors can only be signs, and its terms must cancel within each block.
    if role == "factors":
        return rng.choice([-1.0, 1.0], PERIOD).astype(dtype)
    sizes = rng.integers(2, 6, half)
    return _shuffled_pairs(sizes, sizes if role == "weights" else -sizes, 2.0, dtype, seed)


def _shuffled_pairs(first: Array, second: Array, unpaired: float, dtype: np.dtype[Any], seed: int) -> Array:
    """Concatenate and shuffle the values, in one order for all roles, so cancelling terms get equal weights."""
    order = np.random.default_rng(seed).permutation(PERIOD)
    return np.concatenate([first, second, [unpaired]])[order].astype(dtype)


def role_of(op: str) -> str:
    """Return the kind of data that the op reduces: factors for a product, and otherwise terms."""
    return "factors" if op == "mult" else "terms"


def planted(op: str, dtype: np.dtype[Any]) -> Any:
    """Return the special value that is put in the input's last element, so that a dropped tail is noticed."""
    if op == "min":
        return dtype.type(1 if dtype.kind == "u" else -1001)
    # For 64-bit integers the value exceeds 32 bits, which exposes a narrow accumulator.
    return dtype.type(2**40 + 1001 if dtype.itemsize == 8 and dtype.kind != "f" else 1001)


@functools.lru_cache(maxsize=4096)
def expected(op: str, dtype: np.dtype[Any], n: int, seed: int) -> Any:
    """Return the op's expected result for `n` elements, computed from one block of the periodic input."""
    values, last = block(role_of(op), dtype, seed), planted(op, dtype).item()
    blocks, rest = divmod(n - 1, PERIOD)
    if op in ("max", "min"):
        return dtype.type(getattr(np.append(values[: n - 1], dtype.type(last)), op)())
    if op == "mult":
        whole, part = (np.prod(span, dtype=dtype).item() for span in (values, values[:rest]))
        power = whole**blocks if dtype.kind == "f" else pow(whole, blocks, 2**64)
        return _wrap_to_dtype(power * part * last, dtype)
    terms: Array = values.astype(np.float64 if dtype.kind == "f" else np.int64)
    if op == "dot":
        weights = block("weights", dtype, seed).astype(terms.dtype)
        terms, last = terms * weights, last * weights[rest].item()
    total = _wrap_to_dtype(blocks * terms.sum().item() + terms[:rest].sum().item() + last, dtype)
    return halves_added(total, expected("max", dtype, n, seed)) if op.startswith("combined") else total


def halves_added(total: Any, maximum: Any) -> Any:
    """Return sum/2 + max/2 as C computes it: integer division rounds toward zero."""
    halves = (Fraction(value.item()) / 2 for value in (total, maximum))
    return _wrap_to_dtype(sum(map(float if total.dtype.kind == "f" else int, halves)), total.dtype)


def _wrap_to_dtype(value: Any, dtype: np.dtype[Any]) -> Any:
    """Convert a Python number to `dtype`. Integers wrap around on overflow."""
    return dtype.type(value) if dtype.kind == "f" else np.uint64(value % 2**64).astype(dtype)


@functools.cache
def leibniz(n: int) -> float:
    """Return the sum of n terms of Leibniz's series for pi. From 100,000 on, a tail expansion is exact."""
    if n < 100_000:
        return 4 * math.fsum((-1) ** k / (2 * k + 1) for k in range(n))
    return math.pi - (-1 if n % 2 else 1) * (1 / n - 1 / (4 * n**3))
