"""Test the times of a run's kernels, its launch time and its peak memory."""

import time

import numpy as np
import pytest

import sweep
from harness import SPIN, stop_rule

pytestmark = pytest.mark.gpu
QUICK = stop_rule("count", samples=5)
MIB = 2**20


@pytest.fixture(params=["hot", "rotate", "cold", "trace", "wall"])
def timer(request):
    if request.param == "trace":
        pytest.importorskip("cupti")
    return request.param


def test_kernels_come_longest_first_with_the_time_of_all_their_launches(gpu, timer):
    often, once = (gpu.device.kernel(SPIN.replace("spin", name), name) for name in ("often", "once"))

    def run():
        once((1,), (1,), (np.int64(200_000),))
        for _ in range(3):
            often((1,), (1,), (np.int64(100_000),))

    row = gpu.measure(sweep.Case(run), timer, QUICK)
    gpu.backend.release_memory()
    if timer == "wall":
        assert "kernel_names" not in row
    else:
        assert row["kernel_names"] == ["often", "once"]
        assert row["kernel_times_s"] == pytest.approx([300e-6, 200e-6], rel=0.1)


def test_launch_time_is_the_hosts_and_not_the_kernels(gpu, timer):
    spin = gpu.spin_kernel(5e-3)
    row = gpu.measure(sweep.Case(lambda: (time.sleep(1e-3), spin())), timer, QUICK)
    gpu.backend.release_memory()
    assert "launch_s" not in row if timer == "trace" else 1e-3 < row["launch_s"] < 4e-3


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_peak_memory_counts_temporaries_once_and_inputs_never(gpu, timer, library):
    xp = pytest.importorskip(library)
    x = xp.ones(MIB, dtype=xp.float32, **{"device": "cuda"} if library == "torch" else {})
    row = gpu.measure(sweep.Case(lambda: x + 1 + 2 + 3), timer, QUICK)
    in_place = gpu.measure(sweep.Case(lambda: xp.negative(x, out=x)), timer, QUICK)
    gpu.backend.release_memory()
    assert (row["peak_memory_bytes"], in_place["peak_memory_bytes"]) == (8 * MIB, 0)


def test_bench_keeps_the_users_peak_statistics():
    torch = pytest.importorskip("torch")
    x = torch.ones(MIB, device="cuda")
    torch.empty(100 * MIB, device="cuda")
    peak = torch.cuda.max_memory_allocated()
    assert sweep.bench(lambda: x + 1).peak_memory_bytes == 4 * MIB
    assert sweep.bench(lambda: x + 1 + 2 + 3).peak_memory_bytes is None
    assert torch.cuda.max_memory_allocated() == peak


def test_the_times_of_short_kernels_add_up_to_the_runs(gpu):
    brief = gpu.spin_kernel(0)
    row = gpu.measure(sweep.Case(lambda: [brief() for _ in range(5)]), "hot", QUICK)
    assert row["kernel_times_s"] == pytest.approx([row["median_s"]], rel=0.4)
