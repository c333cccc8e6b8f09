"""A point keeps its time when an optional reading fails."""

import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

import sweep
from harness import stop_rule
from sweep.device.backend import Backend
from sweep.device.monitoring.occupancy import KernelLaunch
from sweep.device.timing.tracer import CuptiError, Tracer
from sweep.measure.observers.kernels import KernelObserver
from sweep.measure.timer_choice import FailedCaptureError, Fallback, choose_timer
from sweep.measure.timers import WallTimer

UNCAPTURABLE = Fallback("trace", "run synchronises")


def fail(*_):
    raise OSError("not supported")


@pytest.mark.parametrize("step", ["before", "invalidates_sample", "after"])
def test_an_observer_that_raises_costs_only_its_columns(cpu, monkeypatch, step):
    monkeypatch.setattr(KernelObserver, step, fail)
    row = cpu.measure(sweep.Case(lambda: np.arange(1, 9), expected=np.arange(1, 9)), rule=stop_rule("count"))
    assert (row["status"], row["verified"], row["median_s"] > 0) == ("ok", True, True)
    assert "the kernel facts could not be read (OSError: not supported)" in row["message"]


def test_a_run_that_breaks_under_an_observer_still_fails(cpu, monkeypatch):
    steps = [int]
    monkeypatch.setattr(
        KernelObserver, "after", lambda self, timer, row: (steps.append(fail), timer.time_batch(1))
    )
    with pytest.raises(OSError, match="not supported"):
        cpu.measure(sweep.Case(lambda: steps[-1]()), rule=stop_rule("count"))


def launch(name, registers, seconds):
    return KernelLaunch(name, 1, 32, registers, 0, 0, seconds)


@pytest.mark.parametrize(
    ("launches", "registers"),
    [
        ([launch("a", 10, 2), launch("a", 10, 2), launch("b", 20, 3)], 10),
        ([launch(None, 10, 2), launch(None, 10, 2), launch(None, 20, 3)], 10),
        ([launch("a", 10, None)] * 2, 10),
        ([launch("a", 10, None), launch("b", 20, None)], None),
        ([launch("a", 10, 1), None], None),
    ],
)
def test_the_main_kernel_is_never_guessed(launches, registers):
    kernels = KernelObserver()
    kernels.before(SimpleNamespace(kernels=lambda: launches))
    assert (kernels.main and kernels.main.registers) == registers


@pytest.mark.parametrize(
    ("launches", "names", "times"),
    [
        ([launch("b", 20, 3), launch("a", 10, 2), launch("a", 10, 2)], ["a", "b"], [4, 3]),
        ([launch("a", 10, None)], ["a"], None),
        ([launch("a", 10, None), launch("b", 20, None)], None, None),
        ([launch("a", 10, 1), launch(None, 20, 3)], None, None),
        ([launch("a", 10, 1), None], None, None),
    ],
)
def test_the_list_of_kernels_is_whole_and_in_order_or_null(launches, names, times):
    kernels, row = KernelObserver(), {"median_s": 7}
    timer = SimpleNamespace(kernels=lambda: launches, backend=Backend())
    kernels.before(timer)
    kernels.after(timer, row)
    assert (row.get("kernel_names"), row.get("kernel_times_s")) == (names, times)


class FakeCupti:
    """A fake CUPTI module that reports one memory copy for each trace."""

    ActivityKind = SimpleNamespace(CONCURRENT_KERNEL=0, MEMCPY=1, MEMCPY2=2, MEMSET=3)
    record = SimpleNamespace(kind=1, start=1000, end=3000)
    activity_enable = activity_disable = finalize = staticmethod(lambda *_: None)

    def activity_register_callbacks(self, request, receive):
        self.receive = receive

    def activity_flush_all(self, flag):
        self.receive([self.record])


@pytest.fixture
def cupti(monkeypatch):
    made = FakeCupti()
    monkeypatch.setitem(sys.modules, "cupti", SimpleNamespace(cupti=made))
    return made


def choose(requested, known):
    backend = Backend()
    backend.kind, backend.tracer, backend.event_timer = "cuda", Tracer(), object()
    return choose_timer(requested, WallTimer(sweep.Case(int), backend, time.perf_counter), 1e-3, known, None)


@pytest.mark.parametrize(
    "broken",
    ["ActivityKind", "activity_register_callbacks", "activity_enable", "activity_flush_all", "record"],
)
def test_an_unusable_cupti_leads_to_wall_unless_trace_was_asked_for(cupti, broken):
    setattr(cupti, broken, fail)
    cupti.finalize = fail
    timer, fallback = choose("hot", UNCAPTURABLE)
    assert (timer.name, fallback.timer) == ("wall", "wall")
    assert fallback.reason.startswith("run synchronises, and CUPTI cannot be used")
    with pytest.raises(CuptiError, match="use another timer"):
        choose("trace", None)


def test_a_cupti_that_fails_during_sampling_has_the_point_timed_again_by_wall(cupti):
    timer, _ = choose("hot", UNCAPTURABLE)
    assert (timer.name, timer.time_batch(1).seconds) == ("trace", 2e-6)
    cupti.activity_enable = fail
    with pytest.raises(FailedCaptureError) as raised:
        timer.time_batch(1)
    assert choose("hot", raised.value.fallback)[0].name == "wall"


def test_a_cupti_whose_import_raises_leads_to_wall(tmp_path, monkeypatch):
    (tmp_path / "cupti.py").write_text("raise OSError('libcupti.so.12 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupti", raising=False)
    timer, fallback = choose("hot", UNCAPTURABLE)
    assert (timer.name, "libcupti.so.12" in fallback.reason) == ("wall", True)
