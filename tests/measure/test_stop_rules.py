"""The rules and the sampling loop on a fake clock."""

import itertools
import random
import statistics
from types import SimpleNamespace

import pytest

from harness import stop_rule
from sweep.measure.sampling import MAX_BATCH, RETAKE_FOR_S, Sampler, Timing
from sweep.measure.statistics import has_drift, is_lumpy, relative_width


class Bench:
    """`duration(now)` is one run's time; `untimed_s` passes with each run, as for a reset or a flush."""

    def __init__(self, duration, untimed_s=0.0, noise=0.0, throttled=lambda now: False):
        self.now, self.batches = 0.0, []
        self._duration, self._untimed_s, self._noise, self._throttled = duration, untimed_s, noise, throttled
        self._random = random.Random(1)

    def read(self, batch):
        seconds = self._duration(self.now) * self._random.lognormvariate(0, self._noise)
        reading = Timing(seconds, batch * (seconds + self._untimed_s), self._throttled(self.now))
        self.now += reading.spent_s + 1e-5
        self.batches.append(batch)
        return reading

    def run(self, rule=None, shortest_sample_s=0.0, gpu_was_busy=False):
        sampler = Sampler(self.read, rule or stop_rule(), lambda: self.now, shortest_sample_s)
        sampler.warm_up(gpu_was_busy)
        while not sampler.stop_reason:
            sampler.sample()
        return SimpleNamespace(
            seconds=sampler.log.samples, batches=sampler.log.batches, stop_reason=sampler.stop_reason
        )


def test_a_steady_kernel_on_a_busy_gpu_stops_at_the_floor():
    bench = Bench(lambda now: 100e-6, noise=0.001)
    samples = bench.run(shortest_sample_s=3e-3, gpu_was_busy=True)
    assert (samples.stop_reason, set(samples.batches)) == ("precise", {30})
    assert len(samples.seconds) >= 10
    assert 0.04 <= 30 * sum(samples.seconds) < bench.now < 0.07


def test_moderate_noise_is_sampled_until_it_is_precise():
    samples = Bench(lambda now: 1e-3, noise=0.025).run()
    assert samples.stop_reason == "precise"
    assert len(samples.seconds) > 60
    assert relative_width(samples.seconds) <= 0.005


def test_steady_noise_ends_long_before_the_cap():
    bench = Bench(lambda now: 1e-3, noise=0.3)
    assert bench.run().stop_reason == "noisy"
    assert bench.now < 0.5


@pytest.mark.parametrize("seconds", [2e-6, 1e-3, 0.03])
@pytest.mark.parametrize("slowdown", [1.02, 2, 10])
def test_a_slow_first_150_ms_does_not_bias_the_result(seconds, slowdown):
    samples = Bench(lambda now: seconds * (slowdown if now < 0.15 else 1)).run()
    assert max(samples.seconds) == seconds


def test_warmup_goes_on_while_the_times_still_fall():
    samples = Bench(lambda now: 1e-2 * max(1, 4 - 6 * now)).run(gpu_was_busy=True)
    assert max(samples.seconds) == 1e-2


def test_the_cap_counts_resets_and_flushes():
    bench = Bench(lambda now: 1e-6, untimed_s=0.25)
    samples = bench.run()
    assert (samples.stop_reason, set(samples.batches)) == ("max_time", {1})
    assert 2 <= bench.now < 2.3


def test_a_run_longer_than_the_cap_still_gets_three_samples():
    bench = Bench(lambda now: 4.0)
    seconds = bench.run().seconds
    assert (len(seconds), stop_rule().is_noisy(seconds)) == (3, True)
    assert len(bench.batches) == 4


def test_zero_readings_end_with_a_bounded_batch():
    samples = Bench(lambda now: 0.0).run()
    assert (samples.stop_reason, set(samples.seconds), max(samples.batches)) == (
        "precise",
        {0.0},
        MAX_BATCH,
    )


def test_throttled_samples_are_taken_again():
    def is_slow(now):
        return 0.21 < now < 0.35

    samples = Bench(lambda now: 2e-3 if is_slow(now) else 1e-3, throttled=is_slow).run()
    assert set(samples.seconds) == {1e-3}


def test_a_gpu_that_stays_throttled_is_measured_as_it_is():
    bench = Bench(lambda now: 1e-3, throttled=lambda now: True)
    assert bench.run().stop_reason == "precise"
    assert RETAKE_FOR_S < bench.now < 1


def test_a_gpu_that_heats_up_shows_drift():
    assert has_drift(Bench(lambda now: 1e-3 * (1 + now), noise=0.002).run(stop_rule("time")).seconds, 0.01)
    assert not has_drift(Bench(lambda now: 1e-3, noise=0.05).run(stop_rule("time")).seconds, 0.01)


@pytest.mark.parametrize(("seconds", "count"), [(0.5, 10), (0.01, 100)])
def test_llvms_rule_is_two_warmups_then_ten_samples_and_a_second(seconds, count):
    bench = Bench(lambda now: seconds)
    samples = bench.run(stop_rule("llvm"))
    assert (len(samples.seconds), samples.stop_reason, bench.batches) == (count, "time", [1] * (2 + count))


def test_rocprims_rule_is_five_warmups_then_batches_of_ten():
    bench = Bench(lambda now: 1e-6)
    assert len(bench.run(stop_rule("rocprim"), shortest_sample_s=1).seconds) == 10
    assert bench.batches == [10] * 15


def test_count_scales_its_batch_to_what_the_timer_needs():
    samples = Bench(lambda now: 2**-20).run(stop_rule("count", samples=5), shortest_sample_s=2**-8)
    assert samples.batches == [4096] * 5


def test_converge_grows_its_batch_and_stops_when_the_mean_holds():
    samples = Bench(lambda now: 1e-6).run(stop_rule("converge"))
    assert (samples.batches, samples.stop_reason) == ([1, 2, 3, 5], "converged")
    moving = iter([1, 1, 1, 2, 1.2, 1.4, 1.34, 1.34])
    samples = Bench(lambda now: next(moving) * 1e-6).run(stop_rule("converge"))
    assert samples.batches == [1, 2, 3, 5, 7, 10, 14]
    assert statistics.fmean(samples.seconds, samples.batches) == pytest.approx(1.37e-6, rel=0.01)


@pytest.mark.parametrize(
    ("seconds", "settings", "reason"),
    [(1e-9, {}, "max_iterations"), (1e-9, {"growth": 1}, "max_samples"), (1e-3, {}, "max_time")],
)
def test_converge_has_three_caps(seconds, settings, reason):
    samples = Bench(lambda now: seconds, noise=0.5).run(stop_rule("converge", tolerance=1e-12, **settings))
    assert samples.stop_reason == reason
    assert len(samples.seconds) <= 1000
    assert sum(samples.batches) <= 10**7


def test_a_cost_that_comes_now_and_then_is_sampled_until_it_shows():
    runs = itertools.count(1)

    def read(batch):
        spent_s = sum(100e-6 if next(runs) % 200 else 40e-3 for _ in range(batch))
        bench.now += spent_s
        return Timing(spent_s / batch, spent_s)

    bench = Bench(None)
    bench.read = read
    seconds = bench.run().seconds
    assert is_lumpy(seconds)
    assert statistics.fmean(seconds) == pytest.approx(300e-6, rel=0.1)
    assert not is_lumpy([1.0] * 30 + [100.0])


@pytest.mark.parametrize("phase", [0, 0.3, 0.6, 0.9])
def test_the_sustained_rule_gives_the_rate_over_a_second_wherever_the_clock_dips(phase):
    bench, rule = Bench(lambda now: 2e-3 if (now + phase) % 1 < 0.25 else 1e-3), stop_rule().sustained()
    sampler = Sampler(bench.read, rule, lambda: bench.now)
    sampler.warm_up()
    while not sampler.stop_reason:
        sampler.sample()
    assert statistics.median(rule.aggregate(sampler.log).samples) == pytest.approx(1 / 875, rel=0.015)
    assert bench.now < 1.5


@pytest.mark.parametrize(("seconds", "is_kept"), [(1e-4, True), (3e-4, False)])
def test_warmup_gives_up_on_a_clearly_slow_case(seconds, is_kept):
    bench = Bench(lambda now: seconds)
    Sampler(bench.read, stop_rule(), lambda: bench.now).warm_up(slow_above_s=2e-4)
    assert (bench.now >= 0.2) == is_kept


def kept_from_warmup(bench, rule=None, **warm_up):
    sampler = Sampler(bench.read, rule or stop_rule(), lambda: bench.now, 3e-3)
    sampler.keep(sampler.warm_up(gpu_was_busy=True, **warm_up))
    return sampler


def test_the_readings_that_show_a_settled_time_are_the_first_samples():
    log = kept_from_warmup(Bench(lambda now: 1e-3 * max(1, 4 - 60 * now))).log
    assert (log.samples, log.batches) == ([1e-3] * 3, [3] * 3)
    assert log.phase_s == pytest.approx(9e-3, rel=0.01)


def test_the_readings_that_show_a_slow_case_are_all_its_samples():
    bench = Bench(lambda now: 1e-3)
    assert kept_from_warmup(bench, slow_above_s=5e-4).is_above(5e-4)
    assert bench.batches == [1, 3, 3, 3]


@pytest.mark.parametrize(
    ("bench", "rule"),
    [
        (Bench(lambda now: 1e-3, throttled=lambda now: True), stop_rule()),
        (Bench(lambda now: 0.1 / (1 + now)), stop_rule()),
        (Bench(lambda now: 1e-3), stop_rule("rocprim")),
    ],
)
def test_no_spoiled_unsettled_or_prescribed_warmup_is_a_sample(bench, rule):
    assert kept_from_warmup(bench, rule).log.samples == []
