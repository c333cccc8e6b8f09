"""Out-of-memory errors are recognised in each library's wording."""

import errno
import os

import numpy as np
import pytest

from commands import QUICK_STOP, run_inline, write_task
from sweep.worker.failure import is_out_of_memory


@pytest.mark.parametrize(
    "text",
    [
        "CUDA error: out of memory",
        "cudaErrorMemoryAllocation",
        "CUDA_ERROR_OUT_OF_MEMORY",
        "RESOURCE_EXHAUSTED: Failed to allocate request for 16.00GiB",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "CUBLAS_STATUS_NOT_INITIALIZED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "CUFFT_ALLOC_FAILED",
        "DefaultCPUAllocator: can't allocate memory",
        "std::bad_alloc",
        os.strerror(errno.ENOMEM),
    ],
)
def test_a_lack_of_memory_is_recognised_as_the_cause_of_another_error(text):
    wrapper = ValueError("the backend failed")
    assert not is_out_of_memory(wrapper)
    wrapper.__cause__ = RuntimeError(text)
    assert is_out_of_memory(wrapper)


def test_a_lack_of_host_memory_is_recognised():
    with pytest.raises(MemoryError) as raised:
        np.empty(2**60, "u1")
    assert is_out_of_memory(raised.value)


@pytest.mark.parametrize(
    "text", ["out of resource: shared memory", "an illegal memory access", "CUBLAS_STATUS_NOT_SUPPORTED"]
)
def test_other_errors_are_not_out_of_memory(text):
    assert not is_out_of_memory(RuntimeError(text))


def test_inline_says_when_other_points_may_hold_the_memory(tmp_path):
    task = write_task(tmp_path / "t.py", "@sweep.task\ndef t(device, i: int = 0):\n    raise MemoryError")
    rows = run_inline(task, "i=0,1", *QUICK_STOP)
    assert sorted("drop cluster.address=inline" in row["message"] for row in rows) == [False, True]
