"""Against kernels of known duration. The bounds are loose: the benchmarks hold the tight ones."""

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
def without_the_trace_extra(card, monkeypatch):
    monkeypatch.setitem(vars(card.backend), "tracer", None)


def measure(card, timer, run, **case):
    return card.measure(sweep.Case(run, **case), timer, QUICK)


def test_a_plain_kernel(card, timer):
    row = measure(card, timer, card.spin_kernel(WORK_S))
    assert (row["timer"], row["message"]) == (timer, None)
    assert WORK_S <= row["median_s"] < 1.1 * WORK_S
    assert row["sm_clock_mhz"] > 0
    assert row.get("power_w") is None  # it would describe what ran before


@pytest.mark.parametrize("how", ["stream", "device", "copy"])
def test_a_run_that_synchronises_is_timed_by_the_wall(card, timer, how):
    xp, spin = card.device.xp, card.spin_kernel(WORK_S)
    waits = {"stream": xp.cuda.get_current_stream().synchronize, "device": xp.cuda.Device().synchronize}
    wait = waits.get(how, xp.ones(1).get)
    row = measure(card, timer, lambda: (spin(), wait()))
    assert (row["timer"], "wall_fallback" in row["warnings"]) == ("wall", True)
    assert row["median_s"] >= WORK_S
    assert measure(card, timer, spin)["timer"] == timer


@pytest.mark.parametrize("work_s", [0.0, 3e-6, WORK_S, 0.02])
@pytest.mark.parametrize("ours_too", [False, True])
@pytest.mark.parametrize("kind", ["non_blocking", "blocking", "null", "waited_for"])
def test_work_on_another_stream_is_never_missed(card, kind, ours_too, work_s):
    streams = card.device.xp.cuda.Stream
    other = streams.null if kind == "null" else streams(non_blocking=kind != "blocking")
    spin, brief = card.spin_kernel(work_s), card.spin_kernel(0)

    def run():
        if ours_too:
            brief()
        with other:
            spin()
        if kind == "waited_for":
            other.synchronize()

    row = measure(card, "hot", run)
    assert row["timer"] == "wall"
    assert row["median_s"] >= work_s
    assert not ours_too or "launches nothing" not in row["message"]
    assert measure(card, "hot", brief)["timer"] == "hot"


def test_a_copy_on_another_stream_is_not_missed(card, timer):
    xp, brief = card.device.xp, card.spin_kernel(0)
    other, source = xp.cuda.Stream(non_blocking=True), xp.cuda.alloc_pinned_memory(2**24)
    target = xp.empty(2**24, np.uint8)
    row = measure(card, timer, lambda: (brief(), target.data.copy_from_host_async(source.ptr, 2**24, other)))
    assert "another stream" in row["message"]


def test_a_stream_that_is_joined_is_timed_on_the_device(card, timer):
    cuda, spin = card.device.xp.cuda, card.spin_kernel(WORK_S)
    ours, other = cuda.get_current_stream(), cuda.Stream(non_blocking=True)

    def run():
        other.wait_event(ours.record())
        with other:
            spin()
        ours.wait_event(other.record())

    row = measure(card, timer, run)
    assert row["timer"] == timer
    assert row["median_s"] >= WORK_S


def test_a_run_that_launches_nothing(card, timer):
    row = measure(card, timer, lambda: time.sleep(0.002))
    assert row["timer"] == "wall"
    assert row["median_s"] >= 0.002


def test_a_slow_host_is_not_taken_for_another_stream(card, timer):
    spin = card.spin_kernel(WORK_S)
    row = measure(card, timer, lambda: (time.sleep(0.02), spin()))
    assert (row["timer"], "launch_bound" in row["warnings"]) == (timer, True)
    assert WORK_S <= row["median_s"] < 1.1 * WORK_S


def test_a_run_that_allocates(card, timer):
    x = card.device.xp.arange(10**6, dtype=np.float64)
    row = card.measure(
        sweep.Case(lambda: (x + 1) * 2, expected=(x.get() + 1) * 2), timer, QUICK, verify="each"
    )
    assert (row["timer"], row["verified"]) == (timer, True)


def test_a_run_that_uploads(card, timer):
    host, xp = np.arange(1000.0), card.device.xp
    assert measure(card, timer, lambda: xp.asarray(host * 2) + 1, expected=host * 2 + 1)["verified"]


def test_a_library_call(card, timer):
    a = card.device.xp.ones((256, 256))
    assert measure(card, timer, lambda: a @ a, expected=256.0)["verified"]


def test_a_reset_precedes_every_run_and_is_not_timed(card, timer):
    x, spin, slow = card.device.xp.zeros(10), card.spin_kernel(WORK_S), card.spin_kernel(5 * WORK_S)
    row = measure(
        card, timer, lambda: (spin(), x.__iadd__(1)), reset=lambda: (slow(), x.fill(0)), output=x, expected=1
    )
    assert (row["timer"], row["verified"]) == (timer, True)
    assert WORK_S <= row["median_s"] < 1.2 * WORK_S


def test_more_launches_than_a_stream_can_queue(card, timer):
    spin = card.spin_kernel(5e-6)
    row = measure(card, timer, lambda: [spin() for _ in range(2000)])
    assert row["timer"] == timer
    assert 0.01 <= row["median_s"] < 0.02


@pytest.mark.parametrize("n", [10, 10**6])
def test_a_kernel_that_writes_nothing_is_wrong(card, n):
    right = card.device.xp.arange(n)
    with pytest.raises(WrongOutputError):
        measure(card, "hot", card.spin_kernel(0), output=right, expected=np.arange(n))


def test_data_in_the_cache_is_flagged_and_cold_is_slower(card):
    x = card.device.xp.ones(card.device.properties.l2_bytes // 32)
    hot, cold = (measure(card, timer, x.sum, bytes_processed=x.nbytes) for timer in ("hot", "cold"))
    assert ("cache_resident" in hot["warnings"], "cache_resident" in cold["warnings"]) == (True, False)
    assert cold["median_s"] > hot["median_s"]
    assert "launch_bound" in measure(card, "hot", card.spin_kernel(0))["warnings"]


def test_the_clock_probe_agrees_with_nvml(card):
    row = measure(card, "hot", card.spin_kernel(WORK_S))
    assert card.backend.event_timer.clock_hz() == pytest.approx(row["sm_clock_mhz"] * 1e6, rel=0.05)


def test_a_uuid_cut_short_is_read_from_the_driver(card):
    from sweep.device.cuda import card_uuid

    assert card_uuid(b"") == card.backend.uuid


@pytest.mark.parametrize("past", ["cold points", "a graph that never ran", "resets of L2"])
def test_the_gap_between_kernels_does_not_depend_on_earlier_points(card, past):
    spin, event_timer = card.spin_kernel(0), card.backend.event_timer
    # Another process on the card puts its scheduler back as it was at the start.
    subprocess.run([sys.executable, "-c", "import cupy; cupy.cuda.Memory(1)"], check=True)
    at_first = card.measure(sweep.Case(spin))["median_s"]
    if past == "cold points":
        card.measure(sweep.Case(spin), "cold")
    elif past == "a graph that never ran":
        event_timer.capture(spin, 200, event_timer.graph_memory()).upload()
    else:
        for _ in range(10):
            driver.call("cuCtxResetPersistingL2Cache")
    assert card.measure(sweep.Case(spin))["median_s"] == pytest.approx(at_first, abs=0.08e-6)
