"""Detecting writes into `device.cached`, so that one point's changes never reach another point."""

from collections.abc import Iterator
from contextlib import contextmanager

from sweep.device.backend import Backend
from sweep.device.memory.arrays import ArrayView
from sweep.device.memory.input_cache import CacheEntry, InputCache
from sweep.measure.check.fingerprints import Fingerprint, views_in


class CachedInputCheck:
    """Checks the cache entries that one case uses. Each entry holds its own fingerprint, since cases share it."""

    def __init__(self, backend: Backend, cache: InputCache) -> None:
        self.changed: list[CacheEntry] = []  # the entries that `run` changed
        self._backend = backend
        self._cache = cache
        self._entries: list[CacheEntry] = []

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Fingerprint each entry that the set-up inserts into the cache."""

        def record_fingerprint(entry: CacheEntry) -> None:
            entry.fingerprint = self._fingerprint(entry)

        self._cache.take_used()
        self._cache.on_insert = record_fingerprint
        try:
            yield
        finally:
            self._cache.on_insert = None

    def watch(self) -> None:
        """Fingerprint the entries that the set-up used, and drop those that it rewrote.

        A set-up may change a few elements permanently. A larger change may be the result of a warmup run.
        """
        self._entries = self._cache.take_used()
        for entry in self._entries:
            earlier, entry.fingerprint = entry.fingerprint, self._fingerprint(entry)
            if earlier and entry.fingerprint.is_rewritten(earlier):
                self._cache.drop(entry)

    def check(self, is_first: bool) -> None:
        """Record and drop the entries that have changed.

        Other cases may have run since the first check, so a later change is reported by every case that uses it.
        """
        self._entries += [entry for entry in self._cache.take_used() if entry not in self._entries]
        for entry in self._entries:
            if entry in self.changed:
                continue
            now = self._fingerprint(entry)
            # An entry that `run` made has no fingerprint.
            if not entry.fingerprint or now.first_change(entry.fingerprint) is not None:
                self.changed.append(entry)
                self._cache.drop(entry)
            if is_first:
                entry.fingerprint = now

    def views(self, include_changed: bool) -> list[ArrayView]:
        """Return the arrays in the entries that the case uses."""
        entries = [entry for entry in self._entries if include_changed or entry not in self.changed]
        return [view for entry in entries for view in views_in(entry.value, self._backend.xp)]

    def _fingerprint(self, entry: CacheEntry) -> Fingerprint:
        # Beside a GPU's work, reading gigabytes on the host would cost more than the point.
        return Fingerprint(entry.value, self._backend.xp, is_thorough=self._backend.kind == "cpu")
