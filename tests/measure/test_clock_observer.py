"""Which measurements get the warning `power_limited`, given NVML's readings over time."""

from types import SimpleNamespace

import pytest

from sweep.device.monitoring.nvml import POWER_LIMIT
from sweep.measure.observers import clocks


@pytest.mark.parametrize(
    ("limited_ms", "total_ms", "warnings"),
    [
        (range(0), 1700, []),
        (range(1700), 1700, ["power_limited"]),
        (range(150), 1700, []),  # the other side of a pair had lowered the clock
        (range(150), 400, ["power_limited"]),
        (range(1000, 1200), 3000, ["power_limited"]),
    ],
)
def test_a_low_clock_counts_unless_the_case_only_started_with_it(monkeypatch, limited_ms, total_ms, warnings):
    now = SimpleNamespace(ms=0)
    monkeypatch.setattr(clocks, "clock", SimpleNamespace(perf_counter=lambda: 100 + now.ms / 1000))
    monitor = SimpleNamespace(
        top_clock_hz=2e9,
        slowdown_reasons=lambda: {POWER_LIMIT} if now.ms in limited_ms else set(),
        sm_clock_hz=lambda: 1.7e9 if now.ms in limited_ms else 2e9,
        readings=dict,
        power_w=lambda: None,
    )
    observer, timer, row = (
        clocks.ClockObserver(monitor),
        SimpleNamespace(uses_device_clock=False),
        {"warnings": []},
    )
    observer.before(timer)
    for now.ms in range(0, total_ms, 20):
        observer.invalidates_sample(timer)
    observer.after(timer, row)
    assert row["warnings"] == warnings
