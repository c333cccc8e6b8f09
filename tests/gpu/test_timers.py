"""Test the timers on kernels of known duration. The bounds are loose; scripts/bench has tight ones."""

import subprocess
import sys
import time

import numpy as np
import pytest

import sweep
from harness import stop_rule
from sweep.device import driver
from sweep.measure.check.outputs import WrongOutputError

pytestmark = pytest.mark.gpu
QUICK = stop_rule("count", samples=5)
WORK_S = 200e-6


@pytest.fixture(params=["hot", "cold"])
def timer(request):
    return request.param


@pytest.fixture(autouse=True)
def without_the_trace_extra(gpu, monkeypatch):
    monkeypatch.setitem(vars(gpu.backend), "tracer", None)


def measure(gpu, timer, run, **case):
    return gpu.measure(sweep.Case(run, **case), timer, QUICK)


def test_a_plain_kernel(gpu, timer):
    row = measure(gpu, timer, gpu.spin_kernel(WORK_S))
    assert (row["timer"], row["message"]) == (timer, None)
    assert WORK_S <= row["median_s"] < 1.1 * WORK_S
    assert row["sm_clock_mhz"] > 0
    assert row.get("power_w") is None  # so short a point would report the power of earlier work


@pytest.mark.parametrize("how", ["stream", "device", "copy"])
def test_a_run_that_synchronises_uses_the_wall_timer(gpu, timer, how):
    xp, spin = gpu.device.xp, gpu.spin_kernel(WORK_S)
    waits = {"stream": xp.cuda.get_current_stream().synchronize, "device": xp.cuda.Device().synchronize}
    wait = waits.get(how, xp.ones(1).get)
    row = measure(gpu, timer, lambda: (spin(), wait()))
    assert (row["timer"], "wall_fallback" in row["warnings"]) == ("wall", True)
    assert row["median_s"] >= WORK_S
    assert measure(gpu, timer, spin)["timer"] == timer


@pytest.mark.parametrize("work_s", [0.0, 3e-6, WORK_S, 0.02])
@pytest.mark.parametrize("uses_own_stream", [False, True])
@pytest.mark.parametrize("kind", ["non_blocking", "blocking", "null", "waited_for"])
def test_work_on_another_stream_is_never_missed(gpu, kind, uses_own_stream, work_s):
    streams = gpu.device.xp.cuda.Stream
    other = streams.null if kind == "null" else streams(non_blocking=kind != "blocking")
    spin, brief = gpu.spin_kernel(work_s), gpu.spin_kernel(0)

    def run():
        if uses_own_stream:
            brief()
        with other:
            spin()
        if kind == "waited_for":
            other.synchronize()

    row = measure(gpu, "hot", run)
    assert row["timer"] == "wall"
    assert row["median_s"] >= work_s
    assert not uses_own_stream or "launches nothing" not in row["message"]
    assert measure(gpu, "hot", brief)["timer"] == "hot"


def test_a_copy_on_another_stream_is_not_missed(gpu, timer):
    xp, brief = gpu.device.xp, gpu.spin_kernel(0)
    other, source = xp.cuda.Stream(non_blocking=True), xp.cuda.alloc_pinned_memory(2**24)
    target = xp.empty(2**24, np.uint8)
    row = measure(gpu, timer, lambda: (brief(), target.data.copy_from_host_async(source.ptr, 2**24, other)))
    assert "another stream" in row["message"]


def test_a_stream_that_is_joined_is_timed_on_the_device(gpu, timer):
    cuda, spin = gpu.device.xp.cuda, gpu.spin_kernel(WORK_S)
    ours, other = cuda.get_current_stream(), cuda.Stream(non_blocking=True)

    def run():
        other.wait_event(ours.record())
        with other:
            spin()
        ours.wait_event(other.record())

    row = measure(gpu, timer, run)
    assert row["timer"] == timer
    assert row["median_s"] >= WORK_S


def test_a_run_that_launches_nothing(gpu, timer):
    row = measure(gpu, timer, lambda: time.sleep(0.002))
    assert row["timer"] == "wall"
    assert row["median_s"] >= 0.002


def test_a_slow_host_is_not_taken_for_another_stream(gpu, timer):
    spin = gpu.spin_kernel(WORK_S)
    row = measure(gpu, timer, lambda: (time.sleep(0.02), spin()))
    assert (row["timer"], "launch_bound" in row["warnings"]) == (timer, True)
    assert WORK_S <= row["median_s"] < 1.1 * WORK_S


def test_a_run_that_allocates(gpu, timer):
    x = gpu.device.xp.arange(10**6, dtype=np.float64)
    row = gpu.measure(
        sweep.Case(lambda: (x + 1) * 2, expected=(x.get() + 1) * 2), timer, QUICK, verify="each"
    )
    assert (row["timer"], row["verified"]) == (timer, True)


def test_a_run_that_uploads(gpu, timer):
    host, xp = np.arange(1000.0), gpu.device.xp
    assert measure(gpu, timer, lambda: xp.asarray(host * 2) + 1, expected=host * 2 + 1)["verified"]


def test_a_library_call(gpu, timer):
    a = gpu.device.xp.ones((256, 256))
    assert measure(gpu, timer, lambda: a @ a, expected=256.0)["verified"]


def test_a_reset_precedes_every_run_and_is_not_timed(gpu, timer):
    x, spin, slow = gpu.device.xp.zeros(10), gpu.spin_kernel(WORK_S), gpu.spin_kernel(5 * WORK_S)
    row = measure(
        gpu, timer, lambda: (spin(), x.__iadd__(1)), reset=lambda: (slow(), x.fill(0)), output=x, expected=1
    )
    assert (row["timer"], row["verified"]) == (timer, True)
    assert WORK_S <= row["median_s"] < 1.2 * WORK_S


def test_more_launches_than_a_stream_can_queue(gpu, timer):
    spin = gpu.spin_kernel(5e-6)
    row = measure(gpu, timer, lambda: [spin() for _ in range(2000)])
    assert row["timer"] == timer
    assert 0.01 <= row["median_s"] < 0.02


@pytest.mark.parametrize("n", [10, 10**6])
def test_a_kernel_that_writes_nothing_is_wrong(gpu, n):
    right = gpu.device.xp.arange(n)
    with pytest.raises(WrongOutputError):
        measure(gpu, "hot", gpu.spin_kernel(0), output=right, expected=np.arange(n))


def test_data_in_the_cache_is_flagged_and_cold_is_slower(gpu):
    x = gpu.device.xp.ones(gpu.device.properties.l2_bytes // 32)
    hot, cold = (measure(gpu, timer, x.sum, bytes_processed=x.nbytes) for timer in ("hot", "cold"))
    assert ("cache_resident" in hot["warnings"], "cache_resident" in cold["warnings"]) == (True, False)
    assert cold["median_s"] > hot["median_s"]
    assert "launch_bound" in measure(gpu, "hot", gpu.spin_kernel(0))["warnings"]


def test_the_clock_probe_agrees_with_nvml(gpu):
    row = measure(gpu, "hot", gpu.spin_kernel(WORK_S))
    assert gpu.backend.event_timer.clock_hz() == pytest.approx(row["sm_clock_mhz"] * 1e6, rel=0.05)


def test_a_uuid_cut_short_is_read_from_the_driver(gpu):
    from sweep.device.cuda import gpu_uuid

    assert gpu_uuid(b"") == gpu.backend.uuid


@pytest.mark.parametrize("earlier_work", ["cold points", "a graph that never ran", "resets of L2"])
def test_the_gap_between_kernels_does_not_depend_on_earlier_points(gpu, earlier_work):
    spin, event_timer = gpu.spin_kernel(0), gpu.backend.event_timer
    # Running another process on the GPU resets the GPU's scheduler.
    subprocess.run([sys.executable, "-c", "import cupy; cupy.cuda.Memory(1)"], check=True)
    at_first = gpu.measure(sweep.Case(spin))["median_s"]
    if earlier_work == "cold points":
        gpu.measure(sweep.Case(spin), "cold")
    elif earlier_work == "a graph that never ran":
        event_timer.capture(spin, 200, event_timer.graph_memory()).upload()
    else:
        for _ in range(10):
            driver.call("cuCtxResetPersistingL2Cache")
    assert gpu.measure(sweep.Case(spin))["median_s"] == pytest.approx(at_first, abs=0.08e-6)
