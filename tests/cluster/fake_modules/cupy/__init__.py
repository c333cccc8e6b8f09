"""A fake CuPy for tests of scheduling, never of timing. It computes with NumPy, and its GPUs are only names.

FAKE_GPUS lists the node's GPUs as MODEL/SERIAL, with commas between them.
"""

from types import SimpleNamespace

import numpy as np

from cupy import cuda as cuda

__version__ = "14.0+fake"


def __getattr__(name):
    return getattr(np, name)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0, total_bytes=lambda: 0, free_all_blocks=lambda: None)


get_default_pinned_memory_pool = get_default_memory_pool
RawKernel = object


cuda.get_allocator = lambda: None
