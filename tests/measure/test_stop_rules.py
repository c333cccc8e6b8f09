"""The stop rules and the sampler, on a fake clock."""

import itertools
import random
import statistics
from types import SimpleNamespace

import pytest

from harness import stop_rule
from sweep.measure.sampling import MAX_BATCH, MAX_RETAKE_S, Sampler, Timing
from sweep.measure.statistics import has_drift, is_lumpy, relative_width
from sweep.measure.stop import Sustained


class FakeTimer:
    """A fake timer and clock.

    `duration(now)` is one run's time. `untimed_s` passes with each run, as for a reset or a flush.
    """

    def __init__(self, duration, untimed_s=0.0, noise=0.0, throttled=lambda now: False):
        self.now, self.batches = 0.0, []
        self._duration, self._untimed_s, self._noise, self._throttled = duration, untimed_s, noise, throttled
        self._random = random.Random(1)

    def time_batch(self, batch):
        seconds = self._duration(self.now) * self._random.lognormvariate(0, self._noise)
        timing = Timing(seconds, batch * (seconds + self._untimed_s), self._throttled(self.now))
        self.now += timing.spent_s + 1e-5
        self.batches.append(batch)
        return timing

    def run(self, rule=None, shortest_sample_s=0.0, gpu_was_busy=False):
        sampler = Sampler(self.time_batch, rule or stop_rule(), lambda: self.now, shortest_sample_s)
        sampler.warm_up(gpu_was_busy)
        while not sampler.stop_reason:
            sampler.sample()
        return SimpleNamespace(
            seconds=sampler.log.samples, batches=sampler.log.batches, stop_reason=sampler.stop_reason
        )


def test_a_steady_kernel_on_a_busy_gpu_stops_at_min_time():
    timer = FakeTimer(lambda now: 100e-6, noise=0.001)
    samples = timer.run(shortest_sample_s=3e-3, gpu_was_busy=True)
    assert (samples.stop_reason, set(samples.batches)) == ("precise", {30})
    assert len(samples.seconds) >= 10
    assert 0.04 <= 30 * sum(samples.seconds) < timer.now < 0.07


def test_moderate_noise_is_sampled_until_it_is_precise():
    samples = FakeTimer(lambda now: 1e-3, noise=0.025).run()
    assert samples.stop_reason == "precise"
    assert len(samples.seconds) > 60
    assert relative_width(samples.seconds) <= 0.005


def test_steady_noise_ends_long_before_the_cap():
    timer = FakeTimer(lambda now: 1e-3, noise=0.3)
    assert timer.run().stop_reason == "noisy"
    assert timer.now < 0.5


@pytest.mark.parametrize("seconds", [2e-6, 1e-3, 0.03])
@pytest.mark.parametrize("slowdown", [1.02, 2, 10])
def test_a_slow_first_150_ms_does_not_bias_the_result(seconds, slowdown):
    samples = FakeTimer(lambda now: seconds * (slowdown if now < 0.15 else 1)).run()
    assert max(samples.seconds) == seconds


def test_warmup_goes_on_while_the_times_still_fall():
    samples = FakeTimer(lambda now: 1e-2 * max(1, 4 - 6 * now)).run(gpu_was_busy=True)
    assert max(samples.seconds) == 1e-2


def test_the_cap_counts_resets_and_flushes():
    timer = FakeTimer(lambda now: 1e-6, untimed_s=0.25)
    samples = timer.run()
    assert (samples.stop_reason, set(samples.batches)) == ("max_time", {1})
    assert 2 <= timer.now < 2.3


def test_a_run_longer_than_the_cap_still_gets_three_samples():
    timer = FakeTimer(lambda now: 4.0)
    seconds = timer.run().seconds
    assert (len(seconds), stop_rule().is_noisy(seconds)) == (3, True)
    assert len(timer.batches) == 4


def test_zero_times_end_with_a_bounded_batch():
    samples = FakeTimer(lambda now: 0.0).run()
    assert (samples.stop_reason, set(samples.seconds), max(samples.batches)) == (
        "precise",
        {0.0},
        MAX_BATCH,
    )


def test_throttled_samples_are_taken_again():
    def is_slow(now):
        return 0.21 < now < 0.35

    samples = FakeTimer(lambda now: 2e-3 if is_slow(now) else 1e-3, throttled=is_slow).run()
    assert set(samples.seconds) == {1e-3}


def test_a_gpu_that_stays_throttled_is_measured_as_it_is():
    timer = FakeTimer(lambda now: 1e-3, throttled=lambda now: True)
    assert timer.run().stop_reason == "precise"
    assert MAX_RETAKE_S < timer.now < 1


def test_a_gpu_that_heats_up_shows_drift():
    assert has_drift(
        FakeTimer(lambda now: 1e-3 * (1 + now), noise=0.002).run(stop_rule("time")).seconds, 0.01
    )
    assert not has_drift(FakeTimer(lambda now: 1e-3, noise=0.05).run(stop_rule("time")).seconds, 0.01)


@pytest.mark.parametrize(("seconds", "count"), [(0.5, 10), (0.01, 100)])
def test_llvms_rule_is_two_warmups_then_ten_samples_and_a_second(seconds, count):
    timer = FakeTimer(lambda now: seconds)
    samples = timer.run(stop_rule("llvm"))
    assert (len(samples.seconds), samples.stop_reason, timer.batches) == (count, "time", [1] * (2 + count))


def test_rocprims_rule_is_five_warmups_then_batches_of_ten():
    timer = FakeTimer(lambda now: 1e-6)
    assert len(timer.run(stop_rule("rocprim"), shortest_sample_s=1).seconds) == 10
    assert timer.batches == [10] * 15


def test_count_scales_its_batch_to_what_the_timer_needs():
    samples = FakeTimer(lambda now: 2**-20).run(stop_rule("count", samples=5), shortest_sample_s=2**-8)
    assert samples.batches == [4096] * 5


def test_converge_grows_its_batch_and_stops_when_the_mean_holds():
    samples = FakeTimer(lambda now: 1e-6).run(stop_rule("converge"))
    assert (samples.batches, samples.stop_reason) == ([1, 2, 3, 5], "converged")
    moving = iter([1, 1, 1, 2, 1.2, 1.4, 1.34, 1.34])
    samples = FakeTimer(lambda now: next(moving) * 1e-6).run(stop_rule("converge"))
    assert samples.batches == [1, 2, 3, 5, 7, 10, 14]
    assert statistics.fmean(samples.seconds, samples.batches) == pytest.approx(1.37e-6, rel=0.01)


@pytest.mark.parametrize(
    ("seconds", "settings", "reason"),
    [(1e-9, {}, "max_iterations"), (1e-9, {"growth": 1}, "max_samples"), (1e-3, {}, "max_time")],
)
def test_converge_has_three_caps(seconds, settings, reason):
    samples = FakeTimer(lambda now: seconds, noise=0.5).run(
        stop_rule("converge", tolerance=1e-12, **settings)
    )
    assert samples.stop_reason == reason
    assert len(samples.seconds) <= 1000
    assert sum(samples.batches) <= 10**7


def test_a_recurring_cost_is_sampled_until_it_shows():
    runs = itertools.count(1)

    def time_batch(batch):
        spent_s = sum(100e-6 if next(runs) % 200 else 40e-3 for _ in range(batch))
        timer.now += spent_s
        return Timing(spent_s / batch, spent_s)

    timer = FakeTimer(None)
    timer.time_batch = time_batch
    seconds = timer.run().seconds
    assert is_lumpy(seconds)
    assert statistics.fmean(seconds) == pytest.approx(300e-6, rel=0.1)
    assert not is_lumpy([1.0] * 30 + [100.0])


def sustain(timer, rule):
    """Return the median, the interval and the stop reason that a sustained rule gives."""
    sampler = Sampler(timer.time_batch, rule, lambda: timer.now)
    sampler.warm_up()
    while not sampler.stop_reason:
        sampler.sample()
    log = rule.aggregate(sampler.log)
    return statistics.median(log.samples), tuple(rule.interval_columns(log).values()), sampler.stop_reason


@pytest.mark.parametrize("phase", [0, 0.3, 0.6, 0.9])
def test_the_sustained_rule_gives_the_rate_over_a_second_wherever_the_clock_dips(phase):
    timer = FakeTimer(lambda now: 2e-3 if (now + phase) % 1 < 0.25 else 1e-3)
    assert sustain(timer, stop_rule().sustained())[0] == pytest.approx(1 / 875, rel=0.015)
    assert timer.now < 1.5


@pytest.mark.parametrize("max_time", [2, 0.5])
def test_the_sustained_interval_covers_the_long_run_time_when_the_clock_dips_at_random(max_time):
    generator, covered = random.Random(0), 0
    for _ in range(100):
        # As on an H100, a tenth of each second is up to a fifth slower.
        dips = [(generator.randrange(10), generator.uniform(0, 0.2)) for _ in range(3)]

        def duration(now, dips=dips):
            tenth, depth = dips[int(now)]
            return 1e-3 * (1 + depth * (int(10 * now) % 10 == tenth))

        _, (low, high), _ = sustain(FakeTimer(duration), stop_rule(max_time=max_time).sustained())
        covered += low < 1.009e-3 < high < 1.2 * low
    assert covered >= 90


@pytest.mark.parametrize(
    ("duration", "stop_reason", "ends_by_s"),
    [
        (lambda now: 1.1e-3, "dropped", 0.25),
        (lambda now: 1.03e-3, "dropped", 0.4),
        (lambda now: 1.01e-3, "sustained", 1.25),
        (lambda now: 1.035e-3 if now < 0.3 else 0.98e-3, "sustained", 1.25),
    ],
)
def test_a_sustained_side_is_dropped_once_a_slow_start_cannot_explain_its_time(
    duration, stop_reason, ends_by_s
):
    timer = FakeTimer(duration)
    median, _, reason = sustain(timer, Sustained(0.1, 1.08, drop_above_s=1e-3))
    assert (reason, timer.now < ends_by_s) == (stop_reason, True)
    assert median == pytest.approx(duration(1), rel=0.015)


@pytest.mark.parametrize(("seconds", "is_kept"), [(1e-4, True), (3e-4, False)])
def test_warmup_gives_up_on_a_clearly_slow_case(seconds, is_kept):
    timer = FakeTimer(lambda now: seconds)
    Sampler(timer.time_batch, stop_rule(), lambda: timer.now).warm_up(slow_above_s=2e-4)
    assert (timer.now >= 0.2) == is_kept


def kept_from_warmup(timer, rule=None, **warm_up):
    sampler = Sampler(timer.time_batch, rule or stop_rule(), lambda: timer.now, 3e-3)
    sampler.keep(sampler.warm_up(gpu_was_busy=True, **warm_up))
    return sampler


def test_the_timings_that_show_a_stable_time_are_the_first_samples():
    log = kept_from_warmup(FakeTimer(lambda now: 1e-3 * max(1, 4 - 60 * now))).log
    assert (log.samples, log.batches) == ([1e-3] * 3, [3] * 3)
    assert log.phase_s == pytest.approx(9e-3, rel=0.01)


def test_the_timings_that_show_a_slow_case_are_all_its_samples():
    timer = FakeTimer(lambda now: 1e-3)
    assert kept_from_warmup(timer, slow_above_s=5e-4).is_clearly_slower(5e-4)
    assert timer.batches == [1, 3, 3, 3]


@pytest.mark.parametrize(
    ("timer", "rule"),
    [
        (FakeTimer(lambda now: 1e-3, throttled=lambda now: True), stop_rule()),
        (FakeTimer(lambda now: 0.1 / (1 + now)), stop_rule()),
        (FakeTimer(lambda now: 1e-3), stop_rule("rocprim")),
    ],
)
def test_no_invalid_unstable_or_fixed_warmup_is_a_sample(timer, rule):
    assert kept_from_warmup(timer, rule).log.samples == []
