"""A cache of the expensive inputs that consecutive points share."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

T = TypeVar("T")
MAX_ENTRIES = 256  # for values whose size cannot be read


@dataclass(eq=False)
class CacheEntry:
    key: Hashable
    value: Any
    size: int
    fingerprint: Any = None  # set by the check that cached inputs are not modified


class InputCache:
    """A least-recently-used cache that is limited in bytes, but always keeps its newest entry."""

    def __init__(self, limit_bytes: int) -> None:
        self.on_insert: Callable[[CacheEntry], None] | None = None
        self._limit_bytes = limit_bytes
        self._entries: dict[Hashable, CacheEntry] = {}  # least recently used first
        self._used: dict[Hashable, None] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the value cached under `key`, calling `make` to create it if it is missing."""
        if key in self._entries:
            self._entries[key] = self._entries.pop(key)
        else:
            made = make()
            self._entries[key] = CacheEntry(key, made, _estimate_bytes(made))
            while len(self._entries) > MAX_ENTRIES or (
                len(self._entries) > 1 and self.size > self._limit_bytes
            ):
                self.drop(next(iter(self._entries.values())))
            if self.on_insert:
                self.on_insert(self._entries[key])
        self._used[key] = None
        value: T = self._entries[key].value
        return value

    def take_used(self) -> list[CacheEntry]:
        """Return the entries that were requested since the last call and are still cached."""
        used, self._used = self._used, {}
        return [self._entries[key] for key in used]

    def drop(self, entry: CacheEntry) -> None:
        if self._entries.get(entry.key) is entry:
            del self._entries[entry.key]
            self._used.pop(entry.key, None)

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        self._entries.clear()
        self._used.clear()

    @property
    def size(self) -> int:
        """The estimated bytes of all cached values."""
        return sum(entry.size for entry in self._entries.values())


def _estimate_bytes(value: object, depth: int = 4) -> int:
    """Estimate a value's size, following containers and attributes up to `depth` levels."""
    if isinstance(size := getattr(value, "nbytes", None), Integral):
        return int(size)
    if isinstance(value, bytes | bytearray | str):
        return len(value)
    if isinstance(value, list | tuple):
        parts = value
    else:
        parts = list((value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).values())
    return 8 + (sum(_estimate_bytes(part, depth - 1) for part in parts) if depth else 0)
