"""Run a compiler process, which sets up each point and runs it once, only to fill the compilers' caches."""

import ctypes
import gc
import os
import pickle
import signal
import sys
from contextlib import ExitStack

from sweep.device.memory.input_cache import InputCache
from sweep.process_options.tracker import open_with_options
from sweep.worker.point_run import WorkerContext, precompile
from sweep.worker.precompiler import RELEASE_MEMORY
from sweep.worker.worker import make_backend

MAX_KEPT_BYTES = 2**28  # of cached inputs, between batches of points
_SET_PARENT_DEATH_SIGNAL = 1


def main() -> None:
    """Read the worker's arguments and then points, all pickled, and write a byte when each point is done."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    requests, replies = os.fdopen(os.dup(0), "rb"), os.dup(1)
    for number in (0, 1):  # the task must not read or write the worker's pipes
        os.dup2(sys.stderr.fileno(), number)
    kind, *sources = pickle.load(requests)
    backend = make_backend(kind)
    opened = ExitStack()  # never closed, since the backend is needed until this process ends
    options = opened.enter_context(open_with_options(backend))
    context = WorkerContext(backend, options, InputCache(0), *sources)
    while requests.peek(1):
        if (point := pickle.load(requests)) is not RELEASE_MEMORY:
            precompile(point | {"verify": "off"}, context)
            backend.synchronize()  # raises, and so ends this process, if the point broke its context
            backend.frameworks.reset_compiler()
            gc.freeze()
        else:
            if context.cache.size > MAX_KEPT_BYTES:
                context.cache.clear()
            gc.collect()
            backend.release_memory()
        os.write(replies, b".")
