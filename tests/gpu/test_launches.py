"""Test `device.kernel`, `device.library` and the guards around arrays on the GPU."""

import ctypes
import shutil

import numpy as np
import pytest

import sweep
from harness import stop_rule
from sweep.api.dtypes import dtype_from_name
from sweep.measure.check.outputs import WrongOutputError
from sweep.worker.failure import describe_failure

pytestmark = pytest.mark.gpu
FEW = stop_rule("count", samples=3, warmups=0, batch=1)
SOURCE = """
__device__ float kept;
extern "C" __global__ void keep(float x) { kept = x; }
extern "C" __global__ void recall(float* y) { *y = kept; }
extern "C" __global__ void scale(float* y, const float* x, float a, int first) {
  y[first + (int)threadIdx.x] = a * x[first + (int)threadIdx.x];
}
extern "C" __global__ void __launch_bounds__(64) bounded() {}
extern "C" __global__ void many_registers(float* y) {
  float held[128];
#pragma unroll
  for (int i = 0; i < 128; ++i) held[i] = ((volatile float*)y)[i];
#pragma unroll
  for (int i = 0; i < 128; ++i) ((volatile float*)y)[i] = held[127 - i];
}
template <class U> __global__ void put(U* y, U value) { *y = value; }
"""


def scaling(value=1.0, dtype=np.float32, options=(), first=0, threads=32, n=32, factor=2.0, allocates=False):
    """Return a task that scales an array with a raw kernel. The arguments can plant faults in it."""

    def task(device):
        kernel, host = device.kernel(SOURCE, "scale", options=options), np.full(n, value, dtype)
        x, kept = device.xp.asarray(host), device.xp.empty(n, dtype)

        def run():
            y = device.xp.empty(n, dtype) if allocates else kept
            kernel((1,), (threads,), (y, x, factor, first))
            return y

        return sweep.Case(run, output=None if allocates else kept, expected=factor * host)

    return task


@pytest.mark.parametrize("timer", ["wall", "hot"])
@pytest.mark.parametrize("allocates", [False, True])
def test_a_python_float_is_converted(gpu, timer, allocates):
    row = gpu.measure_task(scaling(allocates=allocates), timer, FEW)
    assert (row["verified"], row["timer"]) == (True, timer)


def test_a_wrong_answer_names_its_likely_cause(gpu):
    with pytest.raises(WrongOutputError, match="--ftz=false"):
        gpu.measure_task(scaling(1e-40))
    assert gpu.measure_task(scaling(1e-40, options=["--ftz=false"]), rule=FEW)["verified"]
    with pytest.raises(WrongOutputError, match="points to float32, but the array holds float64"):
        gpu.measure_task(scaling(dtype=np.float64))


@pytest.mark.parametrize(
    ("launch", "message_part"),
    [
        ({"n": 30, "factor": 1.0}, "8 bytes past the end of the output, which has 120 bytes"),
        ({"first": -3, "threads": 35}, "12 bytes before the start of the output"),
        ({"n": 31, "allocates": True}, "4 bytes past the end of an array"),
    ],
)
def test_a_write_outside_an_array_is_wrong(gpu, launch, message_part):
    with pytest.raises(WrongOutputError, match=message_part):
        gpu.measure_task(scaling(**launch))


def test_guards_keep_alignment_and_hide_what_was_left_in_the_memory(gpu):
    def task(device):
        small, large = device.xp.empty(3), device.xp.empty(2**27 + 1, np.uint8)
        assert (small.data.ptr % 512, large.data.ptr % 2**21) == (0, 0)
        assert np.isnan(small.get()).all()
        return sweep.Case(lambda: None)

    gpu.backend.release_memory()
    gpu.measure_task(task, "wall", FEW)
    assert gpu.device.xp.cuda.get_allocator() == gpu.device.xp.get_default_memory_pool().malloc


def test_a_kernel_is_a_raw_kernel_and_is_timed_without_the_argument_check(gpu):
    xp, launchers = gpu.device.xp, []
    keep, recall = (gpu.device.kernel(SOURCE, name) for name in ("keep", "recall"))
    assert isinstance(keep, xp.RawKernel)
    assert (keep.name, keep.attributes["max_threads_per_block"]) == ("keep", 1024)
    y = xp.empty(1, np.float32)

    def run():
        keep(grid=(1,), block=(1,), args=[3], shared_mem=0)
        recall((1,), (1,), (y,))
        launchers.append(type(recall.kernel))

    assert gpu.measure(sweep.Case(run, output=y, expected=3), "wall", FEW)["verified"]
    assert launchers[-1] is xp.cuda.function.Function is not launchers[0]


@pytest.mark.parametrize("options", [[], ["-rdc=true"]])
def test_a_template_instance(gpu, options):
    y = gpu.device.xp.zeros(1, np.int16)
    gpu.device.kernel(SOURCE, "put<short>", options=options)((1,), (1,), (y, -7))
    assert y.get() == -7


def test_narrow_floats_and_tensors_as_arguments(gpu):
    torch = pytest.importorskip("torch")
    for name in ("half", "bfloat16"):
        y = torch.zeros(1, dtype=getattr(torch, name), device="cuda")
        gpu.device.kernel(SOURCE, "put<T>", defines={"T": dtype_from_name(name)})((1,), (1,), (y, 1.5))
        assert y.item() == 1.5


@pytest.mark.parametrize(
    ("name", "threads", "shared", "count", "message_part"),
    [
        ("recall", 1, 0, 2, "recall takes 1 arguments, and was given 2"),
        ("recall", 2048, 0, 1, "2,048 threads in a block, and the limit is 1,024"),
        ("recall", 1, 2**20, 1, "1,048,576 bytes of shared memory"),
        ("recall", 1, 50_000, 1, "50,000 bytes of dynamic shared memory, and the limit is 49,152"),
        ("bounded", 128, 0, 0, "__launch_bounds__ is 64"),
        ("many_registers", 1024, 0, 1, "registers in a block"),
        ("absent", 1, 0, 0, "no kernel named absent"),
    ],
)
def test_a_launch_error_has_its_cause_on_the_first_line(gpu, name, threads, shared, count, message_part):
    arguments = (gpu.device.xp.zeros(128, np.float32),) * count
    with pytest.raises((TypeError, RuntimeError)) as failure:
        gpu.device.kernel(SOURCE, name)((1,), (threads,), arguments, shared_mem=shared)
    assert message_part in describe_failure(failure.value).splitlines()[0]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_library_with_cub_is_timed_on_the_stream(gpu):
    source = """#include <cub/device/device_reduce.cuh>
    extern "C" int total(void* workspace, size_t bytes, const T* x, T* sum, cudaStream_t stream) {
      return cub::DeviceReduce::Sum(workspace, bytes, x, sum, N, stream);
    }"""
    library = gpu.device.library(source, defines={"T": np.dtype("float32"), "N": 10**6})
    arrays = [gpu.device.xp.ones(size, np.float32) for size in (2**18, 10**6, 1)]
    workspace, x, total = (ctypes.c_void_p(array.data.ptr) for array in arrays)
    arguments = (workspace, ctypes.c_size_t(2**20), x, total, gpu.device.stream)
    row = gpu.measure(
        sweep.Case(lambda: library.total(*arguments), output=arrays[2], expected=10**6), "hot", FEW
    )
    assert (row["verified"], row["timer"]) == (True, "hot")
