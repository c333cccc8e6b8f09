"""Test the readings of various GPUs and drivers, through the real pynvml with some queries replaced."""

import pynvml
import pytest

from sweep.device.monitoring import nvml


@pytest.fixture
def monitor_with(monkeypatch):
    """Return a factory of monitors with fixed answers. Other queries raise, as NVML knows no such GPU."""

    def make(**answers):
        monkeypatch.setattr(nvml, "_library", lambda: pynvml)
        for query, answer in {"HandleByUUID": object(), **answers}.items():
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{query}", lambda *_, answer=answer: answer)
        return nvml.GpuMonitor("GPU-0")

    return make


def power_samples(watts):
    """Return NVML's answer for these power samples, taken 20 ms apart."""
    return 1, [
        pynvml.c_nvmlSample_t(10**15 + 20_000 * index, pynvml.c_nvmlValue_t(uiVal=1000 * value))
        for index, value in enumerate(watts)
    ]


@pytest.mark.parametrize(("capability", "watts"), [((7, 0), 300), ((8, 0), 300), ((8, 6), 70), ((9, 0), 70)])
def test_power_is_a_mean_over_a_second_on_every_gpu(monitor_with, capability, watts):
    samples = power_samples([60] * 50 + [200, 400] * 25)
    assert (
        monitor_with(CudaComputeCapability=capability, PowerUsage=70_000, Samples=samples).power_w() == watts
    )


@pytest.mark.parametrize("answers", [{}, {"Samples": power_samples([300] * 10)}])
def test_an_instant_reading_is_never_given_as_the_mean(monitor_with, answers):
    assert monitor_with(CudaComputeCapability=(8, 0), PowerUsage=70_000, **answers).power_w() is None


def test_an_older_driver_or_pynvml_still_reports_the_power_limit(monitor_with, monkeypatch):
    monkeypatch.delattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons")
    assert monitor_with(CurrentClocksThrottleReasons=4).is_power_limited()
