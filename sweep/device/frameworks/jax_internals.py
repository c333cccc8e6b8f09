"""Every private or undocumented name of JAX that sweep uses. The tests of JAX's arrays check them."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

OLDEST, NEWEST = (0, 10), (0, 11)


def can_replace_values(array: Any) -> bool:
    """Return whether `replace_values` is known to work for this array under the installed JAX."""
    return OLDEST <= sys.modules["jax"].__version_info__[:2] <= NEWEST and hasattr(array, "_replace_with")


def replace_values(array: Any, values: Any) -> Callable[[], None]:
    """Make a JAX array hold the values of a NumPy array, and return a function that undoes this.

    The array gets another buffer meanwhile, so its own is never written.
    """
    place = partial(sys.modules["jax"].device_put, device=array.sharding if array.committed else None)
    original, new = array.copy(), place(values)
    original._replace_with(array)
    array._replace_with(new)
    return partial(array._replace_with, original)
