"""The entry point of `measure/` on bare cases, with no worker, task file, input cache or folder."""

import itertools
import math
import time
from contextlib import closing

import numpy as np
import pytest

import sweep
from sweep.device.backend import Backend
from sweep.measure import benchmark, measurement
from sweep.measure.benchmark import Benchmark
from sweep.measure.check.outputs import WrongOutputError
from sweep.measure.side import Side
from sweep.measure.stop import Count, Precision
from sweep.measure.timer_choice import FailedCaptureError, Fallback
from sweep.measure.timers import WallTimer

RULE = Count(warmups=1, samples=6, batch=1)


@pytest.fixture
def backend():
    with closing(Backend()) as backend:
        backend.open()
        yield backend


def takes(seconds):
    return sweep.Case(int, measure=lambda count: seconds)


def test_a_bare_case_is_timed_and_checked(backend):
    (row,) = Benchmark([Side(sweep.Case(np.ones(3).sum, expected=3), backend, RULE)]).run()
    assert (row["status"], row["verified"], row["timer"]) == ("ok", True, "wall")
    assert (row["stop_reason"], row["iterations"], "speedup" in row) == ("count", 6, False)


def test_a_bare_pair_is_interleaved_and_gives_the_speedup(backend):
    fast, slow = (Side(takes(seconds), backend, RULE) for seconds in (1e-4, 3e-4))
    row, baseline = Benchmark([fast, slow], baseline=slow).run()
    assert (row["stop_reason"], row["warnings"], row["baseline_s"]) == ("paired", [], 3e-4)
    assert row["speedup_low"] < row["speedup"] == pytest.approx(3)
    assert baseline["speedup"] == 1


@pytest.mark.parametrize(
    ("rival_s", "placements"), [([1.1], 6), ([1.0], 6), ([1.04, 1.04, 0.97, 0.97], 16)], ids=str
)
def test_a_play_off_goes_on_only_while_a_rival_may_be_faster(backend, rival_s, placements):
    set_ups = []

    def rival():
        set_ups.append(rival_s[len(set_ups) % len(rival_s)])
        return takes(1e-4 * set_ups[-1])

    sides = [Side(case, backend, RULE) for case in (takes(2e-4), takes(1e-4), rival)]
    rows = Benchmark(sides, baseline=sides[0], checked_runs=1).run()
    assert (len(set_ups), rows[1]["speedup"]) == (placements, pytest.approx(2))


@pytest.mark.parametrize(
    ("case", "error"),
    [(sweep.Case(lambda: 1 / 0), ZeroDivisionError), (sweep.Case(int, expected=1), WrongOutputError)],
)
def test_an_exception_reaches_the_caller(backend, case, error):
    with pytest.raises(error):
        Benchmark([Side(takes(1e-4), backend, RULE), Side(case, backend, RULE)]).run()


@pytest.mark.parametrize("count", [1, 2])
def test_a_failed_capture_is_retried_and_all_sides_use_its_fallback(backend, monkeypatch, count):
    cases = [sweep.Case(int), sweep.Case(float)][:count]

    class CapturingTimer(WallTimer):
        name = "hot"

    def choose_timer(requested, wall, first_run_s, known, checks):
        if known:
            return wall, known
        if wall.case is cases[0]:
            raise FailedCaptureError(Fallback("wall", "run synchronises"))
        return CapturingTimer(wall.case, backend, wall.clock), None

    monkeypatch.setattr(measurement, "choose_timer", choose_timer)
    rows = Benchmark([Side(case, backend, RULE) for case in cases]).run()
    assert [(row["timer"], "wall_fallback" in row["warnings"]) for row in rows] == [("wall", True)] * count
    assert ("in one of the points timed together" in rows[-1]["message"]) == (count == 2)


def test_a_search_drops_a_slow_side_after_three_samples(backend):
    (row,) = Benchmark([Side(takes(1e-3), backend, RULE)], slow_above_s=1e-4).run()
    assert (row["stop_reason"], row["iterations"], row["warnings"]) == ("dropped", 3, ["dropped"])


def test_a_lone_side_starts_again_under_the_sustained_rule_at_the_power_limit(backend, monkeypatch):
    calls, is_limited = itertools.count(), []

    def measure(count):
        time.sleep(1e-3)
        is_limited.append(next(calls) > 8)
        return 2e-3 if is_limited[-1] else 1e-3

    monkeypatch.setattr(measurement.Measurement, "is_power_limited", property(lambda self: is_limited[-1]))
    rule = Precision(tolerance=0.01, min_samples=50, min_time=0.0, max_time=0.4, warmup_time=0.0)
    (row,) = Benchmark([Side(sweep.Case(int, measure=measure), backend, rule)]).run()
    assert (row["stop_reason"], row["min_s"]) == ("sustained", pytest.approx(2e-3))
    assert row["ci_low_s"] < 0.985 * 2e-3 < 1.015 * 2e-3 < row["ci_high_s"]


def test_a_high_power_side_runs_on_while_its_clock_is_low_until_the_limit_is_reported(backend, monkeypatch):
    clocks = iter([2e9])
    reports = itertools.chain([False] * 3, itertools.repeat(True))
    state = {"is_limited": False}

    def clock_hz(self):
        state["is_limited"] = next(reports)
        return next(clocks, 1.8e9)

    monkeypatch.setattr(measurement.Measurement, "may_hit_power_limit", lambda self: True)
    monkeypatch.setattr(measurement.Measurement, "clock_hz", clock_hz)
    monkeypatch.setattr(measurement.Measurement, "is_power_limited", property(lambda _: state["is_limited"]))
    rule = Precision(tolerance=0.01, min_samples=6, min_time=0.0, max_time=0.04, warmup_time=0.0)
    (row,) = Benchmark([Side(takes(1e-3), backend, rule)]).run()
    assert row["stop_reason"] == "sustained"


@pytest.fixture
def limited_sides(backend, monkeypatch):
    """Make sides that reach the power limit at that batch, and a list of the sides that ran from then on."""
    monkeypatch.setattr(benchmark, "SUSTAINED_PAIR_S", (0, 0.03))
    monkeypatch.setattr(benchmark, "SUSTAINED_PLAY_OFF_S", (0, 0.1))

    def make(times, limited_from=0):
        batches, turns = itertools.count(), []

        def side(seconds):
            def measure(count):
                if next(batches) >= limited_from and turns[-1:] != [seconds]:
                    turns.append(seconds)
                time.sleep(5e-4)
                return seconds

            return Side(sweep.Case(int, measure=measure), backend, RULE)

        monkeypatch.setattr(measurement.Measurement, "is_power_limited", property(lambda _: bool(turns)))
        return [side(seconds) for seconds in times], turns

    return make


@pytest.mark.parametrize("limited_from", [0, 8, 60])
def test_a_pair_stops_alternating_whenever_it_reaches_the_power_limit(limited_sides, limited_from):
    sides, turns = limited_sides([1e-3, 2e-3], limited_from)
    row, baseline = Benchmark(sides, baseline=sides[1]).run()
    assert len(turns) <= 5
    assert (row["stop_reason"], baseline["stop_reason"], row["warnings"]) == ("sustained", "sustained", [])
    assert (row["speedup"], row["baseline_s"]) == pytest.approx((2, 2e-3))
    assert row["speedup_low"] < 2 / 1.015


def test_a_play_off_for_another_objective_drops_no_side(limited_sides):
    sides, _ = limited_sides([1e-3, 2e-3])
    rows = Benchmark(sides, baseline=sides[0], slow_above_s=math.inf, checked_runs=1).run()
    assert [row["stop_reason"] for row in rows] == ["sustained", "sustained"]


@pytest.mark.parametrize(("atol", "code"), [(9, "weak_check"), (0, "doubtful_baseline")])
def test_a_weak_check_of_both_sides_is_reported_once(backend, atol, code):
    cases = [sweep.Case(lambda: 1.0, measure=lambda count: 1e-3, expected=1.0, atol=one) for one in (atol, 9)]
    sides = [Side(case, backend, RULE) for case in cases]
    assert Benchmark(sides, baseline=sides[1]).run()[0]["warnings"] == [code]


def test_a_play_off_at_the_power_limit_drops_slow_sides_but_not_its_baseline(limited_sides):
    sides, _ = limited_sides([1.01e-3, 2e-3, 1e-3, 1.012e-3, 4e-3])
    rows = Benchmark(sides, baseline=sides[-1], checked_runs=1).run()
    assert [row["stop_reason"] == "dropped" for row in rows] == [False, True, False, False, False]
    assert [row["speedup"] for row in rows] == pytest.approx([4 / 1.01, 2, 4, 4 / 1.012, 1])
