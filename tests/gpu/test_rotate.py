"""Test `timer=rotate`, `cache_resident` and dependent launches. scripts/bench/truth.py has the tight bounds."""

import gc
import itertools

import numpy as np
import pytest

import sweep
from harness import stop_rule
from sweep.measure.benchmark import Benchmark
from sweep.measure.check.outputs import WrongOutputError
from sweep.measure.side import Side
from truth_cases import Layers, early_start

pytestmark = pytest.mark.gpu
QUICK = stop_rule("count", samples=3)
N = 2**22
SOURCE = """
struct Arguments { int count; const float* x; const float* end; float* y; };
__device__ float hidden[1 << 22];
#define EACH(i, count) for (long i = blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += gridDim.x * blockDim.x)

extern "C" __global__ void in_struct(Arguments a) {
  EACH(i, a.count) a.y[i] = a.x[i] + (a.end - a.x == a.count);
}
extern "C" __global__ void in_table(const float** table, float* y) { EACH(i, 1 << 22) y[i] = table[0][i]; }
extern "C" __global__ void in_variable(float* y) { EACH(i, 1 << 22) if (hidden[i] != 0 || i == 0) *y = 1; }
extern "C" __global__ void by_address(float* y, unsigned long long inverted) { *y = y == (float*)~inverted; }
extern "C" __global__ void turns_wrong(float* y, int* runs) { *y = ++*runs < 12; }
"""
ARGUMENTS = np.dtype([("count", "i4"), ("padding", "u4"), ("x", "u8"), ("end", "u8"), ("y", "u8")])


@pytest.fixture(autouse=True)
def empty_pools(gpu):
    gc.collect(1)
    gpu.backend.release_memory()


@pytest.fixture
def xp(gpu):
    return gpu.device.xp


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


def launcher(xp, name, *arguments, blocks=1024, threads=256):
    kernel = xp.RawKernel(SOURCE, name)
    return lambda: kernel((blocks,), (threads,), arguments)


def assert_rotates(gpu, case):
    """Assert that the case is right on copies of its data, and slower there than on data in the cache."""
    hot, rotated = (gpu.measure(case, timer, QUICK) for timer in ("hot", "rotate"))
    assert (rotated["timer"], rotated["verified"]) == ("rotate", True), rotated["message"]
    assert ("cache_resident" in hot["warnings"], "cache_resident" in rotated["warnings"]) == (True, False)
    assert hot["median_s"] < rotated["median_s"] < 3 * hot["median_s"]


def fallback_reason(gpu, case):
    row = gpu.measure(case, "rotate", QUICK)
    assert (row["timer"], "cold_fallback" in row["warnings"]) == ("cold", True)
    return row["message"]


def test_a_kernel_with_plain_pointers(gpu):
    assert_rotates(gpu, Layers(gpu.device, 16, 1).first_layer((2, 256)))


def test_cupy_with_temporary_arrays(gpu, xp):
    x = xp.arange(N // 4, dtype="f4")
    assert_rotates(gpu, sweep.Case(lambda: (x + 1) * 2, expected=(x + 1) * 2))


def test_copies_and_fills(gpu, xp):
    x, y = xp.ones(N // 2, "f4"), xp.empty(N // 2, "f4")

    def run():
        y.data.memset_async(0, y.nbytes)
        y.data.copy_from_device_async(x.data, x.nbytes // 2)

    assert_rotates(gpu, sweep.Case(run, output=y, expected=xp.arange(y.size) < y.size // 2))


def test_a_struct_with_an_end_pointer_and_padding_that_looks_like_half_a_pointer(gpu, xp):
    x, y = xp.ones(N // 2, "f4"), xp.empty(N // 2, "f4")
    start = x.data.ptr
    arguments = np.array([(x.size, start >> 32, start, start + x.nbytes, y.data.ptr)], ARGUMENTS)
    assert_rotates(gpu, sweep.Case(launcher(xp, "in_struct", arguments), output=y, expected=2))


def test_cublas(gpu, torch):
    x, weights = (torch.ones(rows, 4096, device="cuda", dtype=torch.half) for rows in (16, 2048))
    assert_rotates(gpu, sweep.Case(lambda: torch.nn.functional.linear(x, weights), expected=4096.0))


def test_a_tma_descriptor(gpu, torch):
    if gpu.device.properties.compute_capability < (9, 0):
        pytest.skip("needs TMA")
    triton = pytest.importorskip("triton")
    descriptors = pytest.importorskip("triton.tools.tensor_descriptor")
    import triton.language as tl

    @triton.jit
    def double(source, target):
        at = tl.program_id(0) * 32
        target.store([at, 0], 2 * source.load([at, 0]))

    x, y = torch.ones(2, 2**14, 128, device="cuda")
    source, target = (descriptors.TensorDescriptor.from_tensor(one, [32, 128]) for one in (x, y))
    assert_rotates(gpu, sweep.Case(lambda: double[(len(x) // 32,)](source, target), output=y, expected=2))


def test_a_long_run(gpu):
    row = gpu.measure(sweep.Case(gpu.spin_kernel(3e-3)), "rotate", QUICK)
    assert (row["timer"], row["median_s"]) == ("rotate", pytest.approx(3e-3, rel=0.01))


def test_an_output_that_turns_wrong_while_it_is_timed(gpu, xp):
    y, runs = xp.empty(1, "f4"), xp.zeros(1, "i4")
    run = launcher(xp, "turns_wrong", y, runs, blocks=1, threads=1)
    with pytest.raises(WrongOutputError, match="after timing"):
        gpu.measure(sweep.Case(run, output=y, expected=1), "rotate", QUICK)


def test_the_copies_are_freed(gpu):
    case = Layers(gpu.device, 16, 1).first_layer((2, 256))
    gpu.measure(case, "rotate", QUICK)
    before = gpu.backend.free_bytes()
    gpu.measure(case, "rotate", QUICK)
    assert gpu.backend.free_bytes() > before - 2**24


def test_bench_leaves_the_data_and_frees_the_copies(gpu, torch):
    x, weights = (torch.randn(rows, 4096, device="cuda", dtype=torch.half) for rows in (16, 2048))
    neighbour, out = torch.ones(1000, device="cuda"), x @ weights.T
    before = [(one.data_ptr(), one.clone()) for one in (x, weights, neighbour, out)]
    sweep.bench(lambda: torch.mm(x, weights.T, out=out), timer="rotate")
    free_bytes = torch.cuda.mem_get_info()[0]
    result = sweep.bench(lambda: torch.mm(x, weights.T, out=out), timer="rotate")
    assert result.timer == "rotate", result.message
    assert torch.cuda.mem_get_info()[0] > free_bytes - 2**24
    for tensor, (address, values) in zip((x, weights, neighbour, out), before, strict=True):
        assert tensor.data_ptr() == address
        assert tensor.equal(values)


def test_a_reset_falls_back(gpu, xp):
    x = xp.zeros(1000)
    case = sweep.Case(lambda: x.__iadd__(1), reset=lambda: x.fill(0), output=x, expected=1)
    assert "reset" in fallback_reason(gpu, case)


def test_a_table_of_pointers_falls_back(gpu, xp):
    x, y = xp.ones(N, "f4"), xp.empty(N, "f4")
    run = launcher(xp, "in_table", xp.array([x.data.ptr, x.data.ptr + x.nbytes - 16], "u8"), y)
    assert "table of pointers" in fallback_reason(gpu, sweep.Case(run, output=y, expected=1))


def test_a_device_variable_falls_back(gpu, xp):
    assert "__device__" in fallback_reason(gpu, sweep.Case(launcher(xp, "in_variable", xp.empty(1, "f4"))))


def test_a_kernel_that_is_wrong_on_a_copy_falls_back(gpu, xp):
    y = xp.empty(1, "f4")
    run = launcher(xp, "by_address", y, ~np.uint64(y.data.ptr), blocks=1, threads=1)
    assert "on a copy" in fallback_reason(gpu, sweep.Case(run, output=y, expected=1))


def test_both_sides_of_a_pair_fall_back_if_one_does(gpu, xp):
    x = xp.zeros(1000)
    cases = [sweep.Case(lambda: x + 1, reset=reset) for reset in (None, lambda: None)]
    sides = [Side(case, gpu.backend, QUICK, "rotate") for case in cases]
    rows = Benchmark(sides, baseline=sides[1]).run()
    assert [row["timer"] for row in rows] == ["cold", "cold"]
    assert "in one of the points timed together" in rows[0]["message"]


@pytest.mark.parametrize("states_bytes", [False, True])
@pytest.mark.parametrize("layers", [1, 2, 32])
def test_cache_resident_follows_the_layers_that_the_runs_use(gpu, layers, states_bytes):
    model = Layers(gpu.device, gpu.device.properties.l2_bytes / 6e6, 32)
    launch, turns = model.launcher((2, 256)), itertools.cycle(model.weights[:layers])
    stated = model.weights[0].nbytes if states_bytes else None
    case = sweep.Case(lambda: launch(next(turns)), inputs=model.weights, bytes_processed=stated)
    assert ("cache_resident" in gpu.measure(case, "hot", QUICK)["warnings"]) == (layers < 32)


@pytest.mark.parametrize(("share", "is_resident"), [(1 / 4, True), (4, False)])
def test_cache_resident_for_a_slow_run_on_part_of_an_array(gpu, xp, share, is_resident):
    l2_bytes, spin = gpu.device.properties.l2_bytes, gpu.spin_kernel(20e-6)
    model = Layers(gpu.device, 4 * l2_bytes / 1e6, 1)
    part = model.weights[0][: int(len(model.weights[0]) * share / 4)]
    launch = model.launcher((16, 128))
    row = gpu.measure(sweep.Case(lambda: (launch(part), spin())), "hot", QUICK)
    assert ("cache_resident" in row["warnings"]) == is_resident


@pytest.mark.parametrize("kernels", [1, 2])
def test_dependent_launches_overlap_only_inside_a_run(gpu, kernels):
    if gpu.device.properties.compute_capability < (9, 0):
        pytest.skip("needs programmatic dependent launch")
    launch = early_start(gpu.device, 50e-6)
    row = gpu.measure(sweep.Case(lambda: [launch() for _ in range(kernels)]), "hot", QUICK)
    assert row["timer"] == "hot"
    assert 50e-6 <= row["median_s"] < 60e-6
