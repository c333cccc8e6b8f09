"""Test kernel attributes, energy, and that earlier work on the GPU does not change a timing."""

import gc
import subprocess

import numpy as np
import pytest

import sweep
from commands import QUICK_STOP, environment, rows_of, run_sweep
from harness import stop_rule
from sweep.device import driver
from sweep.device.monitoring.occupancy import KernelLaunch

pytestmark = pytest.mark.gpu
QUICK = stop_rule("count", samples=5)
HEAVY = """
extern "C" __global__ void heavy(float* y, int n) {
  __shared__ float tile[1000];
  float stack[100], kept[KEPT];
  for (int i = 0; i < 100; ++i) stack[i] = y[i];
#pragma unroll
  for (int i = 0; i < KEPT; ++i) kept[i] = y[i];
  for (int step = 0; step < n; ++step)
#pragma unroll
    for (int i = 0; i < KEPT; ++i) kept[i] = kept[i] * kept[(i + 1) % KEPT] + 1;
  tile[threadIdx.x] = stack[n % 100];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < KEPT; ++i) y[100 + i] = kept[i] + tile[n % 1000];
}"""
READ = """
extern "C" __global__ void read(const float4* x, float* out, int n) {
  unsigned long long policy;
  asm("createpolicy.fractional.L2::" POLICY ".b64 %0, 1.0;" : "=l"(policy));
  for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
    float4 v;
    asm volatile("ld.global.L2::cache_hint.v4.f32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(x + i), "l"(policy));
    if (v.x + v.y + v.z + v.w < 0) *out = 1;
  }
}"""


def heavy(gpu, kept):
    """Return a kernel that uses shared memory, local memory, and about `kept` registers."""
    return gpu.device.xp.RawKernel(f"#define KEPT {kept}\n{HEAVY}", "heavy")


@pytest.mark.parametrize("timer", ["hot", "cold", "trace"])
def test_the_main_kernels_attributes_are_recorded(gpu, timer):
    if timer == "trace":
        pytest.importorskip("cupti")
    kernel, y, brief = heavy(gpu, 64), gpu.device.xp.zeros(10**6, "f4"), gpu.spin_kernel(0)

    def run():
        y.fill(0)
        kernel((33,), (96,), (y, np.int32(2000)), shared_mem=8000)
        brief()

    row = gpu.measure(sweep.Case(run), timer, QUICK)
    gpu.backend.release_memory()
    assert (row["kernel_name"], row["registers"], row["shared_bytes"]) == ("heavy", kernel.num_regs, 12000)
    assert row["sm_fraction"] == min(33 / gpu.device.properties.sm_count, 1)
    assert row["kernel_count"] in (2, 3)  # the fill may be a memset
    assert row["local_bytes"] == (None if timer == "trace" else kernel.local_size_bytes)
    assert kernel.local_size_bytes >= 400


def test_kernel_attributes_match_the_cubin(gpu, tmp_path):
    (tmp_path / "heavy.cu").write_text(HEAVY)
    arch = "-arch=sm_{}{}".format(*gpu.device.properties.compute_capability)
    subprocess.run(["nvcc", "-cubin", arch, "-DKEPT=48", "heavy.cu"], cwd=tmp_path, check=True)
    dump = subprocess.check_output(["cuobjdump", "-res-usage", "heavy.cubin"], cwd=tmp_path, text=True)
    kernel = gpu.device.xp.RawModule(path=str(tmp_path / "heavy.cubin")).get_function("heavy")
    y = gpu.device.xp.zeros(1000, "f4")
    row = gpu.measure(sweep.Case(lambda: kernel((1,), (32,), (y, np.int32(1)))), rule=QUICK)
    assert f"REG:{row['registers']} STACK:{row['local_bytes']} " in dump


@pytest.mark.parametrize("kept", [4, 64, 150])
def test_occupancy_matches_the_cuda_driver(gpu, kept):
    kernel, limits = heavy(gpu, kept), gpu.backend.sm_limits
    for threads in range(16, kernel.max_threads_per_block + 1, 16):
        for dynamic in (0, 100, 9000, 40_000):
            blocks = driver.call(
                "cuOccupancyMaxActiveBlocksPerMultiprocessor", kernel.kernel.ptr, threads, dynamic
            )
            launch = KernelLaunch("", 1, threads, kernel.num_regs, 0, kernel.shared_size_bytes + dynamic, 0)
            assert limits.occupancy(launch) == blocks * -(-threads // 32) * 32 / limits.threads, launch


def test_evict_last_data_in_l2_is_flushed_too(gpu):
    x, out = gpu.device.xp.ones(2**21, "f4"), gpu.device.xp.zeros(1, "f4")

    def cold_s(policy):
        kernel = gpu.device.kernel(READ, "read", defines={"POLICY": f'"{policy}"'})
        return gpu.measure(sweep.Case(lambda: kernel((1056,), (256,), (x, out, np.int32(2**19)))), "cold")[
            "median_s"
        ]

    assert cold_s("evict_last") == pytest.approx(cold_s("evict_normal"), rel=0.07)


def test_a_large_free_does_not_slow_the_next_point(gpu):
    xp = gpu.device.xp
    x, y = xp.ones((2, 2**26), "f4")
    case = sweep.Case(lambda: xp.copyto(y, x), bytes_processed=2 * x.nbytes)
    before = gpu.measure(case)["median_s"]
    xp.cuda.Memory(gpu.backend.free_bytes() // 2)
    assert gpu.measure(case)["median_s"] == pytest.approx(before, rel=0.03)


def test_blocking_launches_use_the_wall_timer_and_say_why(tmp_path):
    inline = ("cluster.address=inline", "out=run", *QUICK_STOP)
    run_sweep(*inline, cwd=tmp_path, env=environment(CUDA_LAUNCH_BLOCKING="1"))
    (row,) = rows_of(tmp_path / "run")
    assert (row["timer"], row["peak_fraction"] < 1) == ("wall", True)
    assert "CUDA_LAUNCH_BLOCKING" in row["message"]


def test_energy_is_power_times_time(tmp_path):
    run_sweep("cluster.address=inline", "energy.time=1s", "repeats=2", "out=run", cwd=tmp_path)
    first, second = rows_of(tmp_path / "run")
    assert first["energy_j"] == pytest.approx(second["energy_j"], rel=0.05)
    assert second["energy_j"] == pytest.approx(second["power_w"] * second["median_s"], rel=0.15)


def with_scratch(gpu, *launches):
    """Return a run that makes the launches between a stream-ordered allocation and its free."""
    runtime, stream = gpu.device.xp.cuda.runtime, gpu.backend.stream.ptr

    def run():
        scratch = runtime.mallocAsync(2**26, stream)
        runtime.memsetAsync(scratch, 0, 4096, stream)
        for launch in launches:
            launch()
        runtime.freeAsync(scratch, stream)

    return run


@pytest.mark.parametrize("timer", ["hot", "cold"])
def test_a_run_with_stream_ordered_memory_is_timed_and_described(gpu, timer):
    row = gpu.measure(sweep.Case(with_scratch(gpu, gpu.spin_kernel(200e-6))), timer, QUICK)
    assert (row["timer"], row["kernel_count"], row["kernel_name"]) == (timer, 1, "spin"), row["message"]
    assert row["median_s"] == pytest.approx(200e-6, rel=0.15)


def test_kernels_that_cannot_be_timed_one_by_one_have_no_main_one(gpu):
    kernel, y = heavy(gpu, 4), gpu.device.xp.zeros(1000, "f4")
    run = with_scratch(gpu, gpu.spin_kernel(20e-6), lambda: kernel((1,), (32,), (y, np.int32(1))))
    row = gpu.measure(sweep.Case(run), "hot", QUICK)
    assert (row["timer"], row["kernel_count"], row.get("kernel_name")) == ("hot", 2, None)


def test_the_memory_of_allocation_nodes_is_released(gpu):
    reserved = driver.bindings().CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
    gpu.measure(sweep.Case(with_scratch(gpu, gpu.spin_kernel(20e-6))), "hot", QUICK)
    gc.collect()
    gpu.backend.synchronize()
    gpu.backend.release_memory()
    assert int(driver.call("cuDeviceGetGraphMemAttribute", 0, reserved)) == 0


def test_a_run_that_keeps_stream_ordered_memory_gets_a_fallback(gpu):
    runtime, spin = gpu.device.xp.cuda.runtime, gpu.spin_kernel(200e-6)

    def run():
        runtime.mallocAsync(256, gpu.backend.stream.ptr)
        spin()

    row = gpu.measure(sweep.Case(run), "hot", QUICK)
    gpu.backend.release_memory()
    assert row["timer"] in ("trace", "wall")
    assert "cudaMallocAsync" in row["message"]


@pytest.mark.parametrize(
    ("missing", "count", "has_name", "has_registers"),
    [
        ("cuFuncGetName", 2, False, True),
        ("cuGraphClone", 2, False, False),
        ("cuFuncGetAttribute", 2, False, False),
        ("cuGraphNodeGetType", None, False, False),
        ("nothing", 2, True, True),
    ],
)
def test_what_a_driver_lacks_is_null(gpu, monkeypatch, missing, count, has_name, has_registers):
    def call(name, *arguments, real=driver.call):
        if name == missing:
            raise RuntimeError(f'Function "{name}" not found')
        return real(name, *arguments)

    monkeypatch.setattr(driver, "call", call)
    kernel, y, spin = heavy(gpu, 4), gpu.device.xp.zeros(1000, "f4"), gpu.spin_kernel(20e-6)
    row = gpu.measure(sweep.Case(lambda: (spin(), kernel((1,), (32,), (y, np.int32(1))))), "hot", QUICK)
    assert (row["timer"], row.get("kernel_count")) == ("hot", count)
    assert (bool(row.get("kernel_name")), bool(row.get("registers"))) == (has_name, has_registers)


def test_the_mean_of_the_power_samples_is_nvmls_own_mean(gpu):
    monitor = gpu.backend.monitor
    gpu.spin_kernel(2.5)()
    gpu.backend.synchronize()
    assert monitor.sampled_power_w() == pytest.approx(monitor.power_w(), rel=0.1)
