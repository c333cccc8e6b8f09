import numpy as np
import pytest

import sweep
from sweep.device.memory.input_cache import InputCache


def test_the_least_recently_used_entry_is_evicted_and_the_newest_is_kept():
    cache, made = InputCache(2500), []

    def get(key, size=1000):
        return cache.get(key, lambda: made.append(key) or {"arrays": (np.zeros(size, np.uint8),)})

    for key in "abaca":
        get(key)
    get("b")
    assert made == list("abcb")
    assert get("huge", 10**6) is get("huge")
    assert len(cache) == 1


def test_more_memory_than_the_device_has_is_a_skip_and_more_than_is_free_an_error(cpu):
    total = cpu.device.properties.memory_bytes
    with pytest.raises(sweep.Skip, match=f"needs {total + 1:,} bytes.* are free"):
        cpu.device.require_memory(total + 1)
    with pytest.raises(MemoryError, match=f"needs {total:,} bytes.* are free"):
        cpu.device.require_memory(total)
