"""Inputs on which a faulty reduction cannot get the right answer by luck, and the host's answers.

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
    """`role` is "terms", "weights" (the second array of `dot`) or "factors"."""
    rng = np.random.default_rng([seed, ("terms", "weights", "factors").index(role)])
    signs = rng.choice([-1, 1], PERIOD) if dtype.kind == "i" else 1
    if dtype.kind != "f":
        values = rng.integers(2, 1000, PERIOD) * signs
        return np.asarray(values | 1 if role == "factors" else values).astype(dtype)  # odd never wraps to 0
    half = PERIOD // 2
    if dtype.itemsize == 8 and role == "factors":
        # Far enough from 1 to be missed if dropped, and in reciprocal pairs so that the product stays finite.
        factors = 1 + rng.uniform(1e-4, 2e-4, half)
        return _paired(factors, 1 / factors, -1.0, dtype, seed)
    if dtype.itemsize == 8:
        return rng.integers(1, 128, PERIOD) / 128
    # A float holds 24 bits: its factors can only be signs, and its terms must cancel within each block.
    if role == "factors":
        return rng.choice([-1.0, 1.0], PERIOD).astype(dtype)
    sizes = rng.integers(2, 6, half)
    return _paired(sizes, sizes if role == "weights" else -sizes, 2.0, dtype, seed)


def _paired(first: Array, second: Array, odd_one: float, dtype: np.dtype[Any], seed: int) -> Array:
    """Shuffled alike for every role, so that cancelling terms meet equal weights."""
    order = np.random.default_rng(seed).permutation(PERIOD)
    return np.concatenate([first, second, [odd_one]])[order].astype(dtype)


def role_of(op: str) -> str:
    return "factors" if op == "mult" else "terms"


def planted(op: str, dtype: np.dtype[Any]) -> Any:
    if op == "min":
        return dtype.type(1 if dtype.kind == "u" else -1001)
    # Past 32 bits where the type has them, so that a narrow accumulator shows.
    return dtype.type(2**40 + 1001 if dtype.itemsize == 8 and dtype.kind != "f" else 1001)


@functools.lru_cache(maxsize=4096)
def expected(op: str, dtype: np.dtype[Any], n: int, seed: int) -> Any:
    values, last = block(role_of(op), dtype, seed), planted(op, dtype).item()
    blocks, rest = divmod(n - 1, PERIOD)
    if op in ("max", "min"):
        return dtype.type(getattr(np.append(values[: n - 1], dtype.type(last)), op)())
    if op == "mult":
        whole, part = (np.prod(span, dtype=dtype).item() for span in (values, values[:rest]))
        power = whole**blocks if dtype.kind == "f" else pow(whole, blocks, 2**64)
        return _in_type(power * part * last, dtype)
    terms: Array = values.astype(np.float64 if dtype.kind == "f" else np.int64)
    if op == "dot":
        weights = block("weights", dtype, seed).astype(terms.dtype)
        terms, last = terms * weights, last * weights[rest].item()
    total = _in_type(blocks * terms.sum().item() + terms[:rest].sum().item() + last, dtype)
    return halves_added(total, expected("max", dtype, n, seed)) if op.startswith("combined") else total


def halves_added(total: Any, most: Any) -> Any:
    """sum/2 + max/2 as C computes it: integer division rounds toward zero."""
    halves = (Fraction(value.item()) / 2 for value in (total, most))
    return _in_type(sum(map(float if total.dtype.kind == "f" else int, halves)), total.dtype)


def _in_type(value: Any, dtype: np.dtype[Any]) -> Any:
    return dtype.type(value) if dtype.kind == "f" else np.uint64(value % 2**64).astype(dtype)


@functools.cache
def leibniz(n: int) -> float:
    """Four times the series' first n terms. From 100,000 on, its tail's expansion is exact to a double."""
    if n < 100_000:
        return 4 * math.fsum((-1) ** k / (2 * k + 1) for k in range(n))
    return math.pi - (-1 if n % 2 else 1) * (1 / n - 1 / (4 * n**3))
