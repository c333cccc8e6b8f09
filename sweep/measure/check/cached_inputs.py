"""Keeping what one point writes into `device.cached` from every other point."""

from collections.abc import Iterator
from contextlib import contextmanager

from sweep.device.backend import Backend
from sweep.device.memory.arrays import ArrayView
from sweep.device.memory.input_cache import CacheEntry, InputCache
from sweep.measure.check.fingerprints import Fingerprint, views_in


class CachedInputCheck:
    """The cache's entries that one case uses. An entry carries its fingerprint, since cases share it."""

    def __init__(self, backend: Backend, cache: InputCache) -> None:
        self.changed: list[CacheEntry] = []  # by `run`
        self._backend = backend
        self._cache = cache
        self._entries: list[CacheEntry] = []

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        def note(entry: CacheEntry) -> None:
            entry.fingerprint = self._fingerprint(entry)

        self._cache.take_used()
        self._cache.on_insert = note
        try:
            yield
        finally:
            self._cache.on_insert = None

    def watch(self) -> None:
        """A set-up may plant a few elements for good. More than that may be the work of a warm-up run."""
        self._entries = self._cache.take_used()
        for entry in self._entries:
            earlier, entry.fingerprint = entry.fingerprint, self._fingerprint(entry)
            if earlier and entry.fingerprint.is_rewritten(earlier):
                self._cache.drop(entry)

    def check(self, is_first: bool) -> None:
        """Drop the entries that have changed. After the first run, other cases may have run too, and all are told."""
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
        entries = [entry for entry in self._entries if include_changed or entry not in self.changed]
        return [view for entry in entries for view in views_in(entry.value, self._backend.xp)]

    def _fingerprint(self, entry: CacheEntry) -> Fingerprint:
        # Beside a GPU's work, reading gigabytes on the host would cost more than the point.
        return Fingerprint(entry.value, self._backend.xp, is_thorough=self._backend.kind == "cpu")
