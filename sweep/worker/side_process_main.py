"""Run the process of one side: a worker that shares its parent's GPU."""

import ctypes
import faulthandler
import os
import pickle
import signal
import sys

from sweep.worker.worker import Worker

_SET_PARENT_DEATH_SIGNAL = 1


def main() -> None:
    """Read the worker's arguments and then jobs, all pickled, and write each job's response."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for number in (0, 1):  # the task must not read or write the parent's pipes
        os.dup2(sys.stderr.fileno(), number)
    faulthandler.enable(all_threads=False)
    worker = Worker(*pickle.load(requests))
    worker.open(is_side_process=True)
    while requests.peek(1):
        job, gpu_processes = pickle.load(requests)
        worker.expect_gpu_processes(gpu_processes)
        pickle.dump(worker.measure(job), responses)
        responses.flush()
