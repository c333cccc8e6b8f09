"""Costly inputs that neighbouring points share, bounded by their size."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")
MOST_ENTRIES = 256  # for values whose size cannot be read


class InputCache:
    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._entries: dict[Hashable, tuple[Any, int]] = {}  # least recently used first

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key in self._entries:
            self._entries[key] = self._entries.pop(key)
        else:
            made = make()
            self._entries[key] = (made, _size(made))
            while len(self._entries) > MOST_ENTRIES or (len(self._entries) > 1 and self._is_over_limit()):
                del self._entries[next(iter(self._entries))]
        value: T = self._entries[key][0]
        return value

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        self._entries.clear()

    def _is_over_limit(self) -> bool:
        return sum(size for _, size in self._entries.values()) > self._limit_bytes


def _size(value: object, depth: int = 4) -> int:
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    if isinstance(value, bytes | bytearray | str):
        return len(value)
    if isinstance(value, list | tuple):
        parts = value
    else:
        parts = list((value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).values())
    return 8 + (sum(_size(part, depth - 1) for part in parts) if depth else 0)
