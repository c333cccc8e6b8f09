"""Stop rules: when the warmup ends, how many runs a sample holds, and when there are enough samples.

Each rule's parameters and their defaults are in conf/stop/.
"""

import abc
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from sweep.measure.statistics import (
    MAX_STORED_SAMPLES,
    MIN_SAMPLES_FOR_INTERVAL,
    SUSTAINED_NOISE,
    mean_exceeds_median,
    relative_width,
)
from sweep.model.columns import Row

AUTO_BATCH = 0  # as a batch size: as many runs as make a sample long enough to time


@dataclass
class SampleLog:
    """The timings of a warmup or of the sampling. Its two durations are wall time, with resets and flushes."""

    samples: list[float] = field(default_factory=list)  # seconds for one run
    batches: list[int] = field(default_factory=list)  # the runs in each sample
    phase_s: float = 0.0  # spent on these samples
    total_s: float = 0.0  # since the warmup began


class StopRule(abc.ABC):
    """Decides when the warmup ends, how large each batch is, and when the sampling ends."""

    max_sample_s: ClassVar[float] = math.inf  # a limit on the length that a timer asks of a batch

    def is_noisy(self, samples: Sequence[float]) -> bool:
        """Return whether the median's confidence interval is wide enough for a `noisy` warning."""
        return relative_width(samples) > 0.05

    @property
    def sample_s(self) -> float:
        """The shortest time that a scaled batch should take, even if the timer needs less."""
        return 0.0

    @property
    def rounds_s(self) -> float:
        """The time that each interleaved side may take before no further round is started."""
        return 3.0

    def sustained(self) -> "StopRule":
        """Return the rule for a kernel at the power limit. A rule that copies another benchmark returns itself."""
        return self

    def burst(self) -> "StopRule":
        """Return the rule that ranks a high-power kernel quickly, before the power limit lowers the clock."""
        return self

    def aggregate(self, log: SampleLog) -> SampleLog:
        """Return the samples that the row reports, given those that were taken."""
        return log

    def interval_columns(self, log: SampleLog) -> Row:
        """Return the interval of the aggregated samples, if the one for independent samples does not hold."""
        return {}

    def stable_sample_count(self, warmup: SampleLog) -> int:
        """Return how many of a warmup's last timings are stable enough to be kept as samples."""
        return 0

    @abc.abstractmethod
    def is_warm(self, warmup: SampleLog, gpu_was_busy: bool) -> bool:
        """Return whether the warmup is over."""

    @abc.abstractmethod
    def next_batch(self, log: SampleLog) -> int:
        """Return the number of runs in the next sample, or AUTO_BATCH."""

    @abc.abstractmethod
    def stop_reason(self, log: SampleLog) -> str | None:
        """Return why the sampling should end now, or None if it should go on."""


@dataclass(frozen=True)
class Precision(StopRule):
    """Samples until the median's confidence interval is within `tolerance`, or until `max_time`."""

    tolerance: float
    min_samples: int
    min_time: float
    max_time: float
    warmup_time: float

    STABLE_WITHIN = 0.01
    MIN_SAMPLES_AT_MAX_TIME = 3
    MIN_SAMPLES_FOR_NOISE = 40
    OUTLIER_SEARCH_S = 0.5

    def is_noisy(self, samples: Sequence[float]) -> bool:
        return len(samples) < MIN_SAMPLES_FOR_INTERVAL or relative_width(samples) > self.tolerance

    @property
    def sample_s(self) -> float:
        return max(1e-3, 2 * self.min_time / MAX_STORED_SAMPLES)

    def sustained(self) -> StopRule:
        scale = min(self.max_time / 2, 1.0)
        return Sustained(0.32 * scale, max(1.15 * scale, self.min_time), window_s=scale)

    def burst(self) -> StopRule:
        tolerance = max(self.tolerance, 0.02)
        return Burst(tolerance, MIN_SAMPLES_FOR_INTERVAL, 0.0, self.max_time, 0.0)

    def is_warm(self, warmup: SampleLog, gpu_was_busy: bool) -> bool:
        """Return whether the times have stopped falling.

        An idle GPU always gets `warmup_time`, since a slow start looks as steady as the final speed.
        """
        if warmup.phase_s >= self.max_time / 2:
            return True
        return (gpu_was_busy or warmup.phase_s >= self.warmup_time) and bool(self.stable_sample_count(warmup))

    def stable_sample_count(self, warmup: SampleLog) -> int:
        times = warmup.samples
        if len(times) < 4 or min(times[-2:]) < min(times[-4:-2]) * (1 - self.STABLE_WITHIN):
            return 0
        return 2 if min(times[-2:]) < times[-3] * (1 - self.STABLE_WITHIN) else 3

    def next_batch(self, log: SampleLog) -> int:
        return AUTO_BATCH

    def stop_reason(self, log: SampleLog) -> str | None:
        count = len(log.samples)
        # One slow sample may be chance, or the first of a cost that recurs.
        is_enough = log.phase_s >= self.min_time and (
            log.phase_s >= self.OUTLIER_SEARCH_S or not mean_exceeds_median(log.samples)
        )
        if count >= max(self.min_samples, MIN_SAMPLES_FOR_INTERVAL) and is_enough:
            width = relative_width(log.samples)
            if width <= self.tolerance:
                return "precise"
            # The interval narrows with the square root of the count; stop if `max_time` is too short for that.
            needed_s = log.phase_s * (width / self.tolerance) ** 2
            if count >= self.MIN_SAMPLES_FOR_NOISE and needed_s > self.max_time:
                return "noisy"
        if log.total_s >= self.max_time and count >= min(self.MIN_SAMPLES_AT_MAX_TIME, self.min_samples):
            return "max_time"
        return None


class Burst(Precision):
    """Ranks a high-power kernel with short samples, so that a search seldom has to wait for the clock to recover."""

    max_sample_s = 1e-3


@dataclass(frozen=True)
class Quick(Precision):
    """The rule of `sweep.bench`: like `Precision`, but noise alone does not prolong the sampling."""

    @property
    def rounds_s(self) -> float:
        return 0.1

    def stop_reason(self, log: SampleLog) -> str | None:
        has_enough = len(log.samples) >= self.min_samples and log.phase_s >= self.min_time
        is_over = has_enough and not mean_exceeds_median(log.samples)
        return super().stop_reason(log) or ("noisy" if is_over else None)


@dataclass(frozen=True)
class Sustained(StopRule):
    """Samples a kernel at the power limit, which caps the mean power over one second.

    Within that second the clock swings by up to a fifth, and its median depends on what ran before. The mean does
    not, so each sample is the mean over a sliding window. A kernel that cannot be faster than `drop_above_s` is
    dropped early.
    """

    warmup_time: float
    min_time: float
    window_s: float = 1.0
    drop_above_s: float = math.inf

    # The mean over a fraction f of a second reads up to 5% too fast, or about 1% / f too slow.
    PARTIAL_WINDOW_NOISE, PARTIAL_WINDOW_EXCESS = 0.08, 0.01

    def is_warm(self, warmup: SampleLog, gpu_was_busy: bool) -> bool:
        return warmup.phase_s >= self.warmup_time

    def next_batch(self, log: SampleLog) -> int:
        return AUTO_BATCH

    @property
    def sample_s(self) -> float:
        return self.window_s / 100  # long, since the pause after each sample saves power

    def stop_reason(self, log: SampleLog) -> str | None:
        if len(log.samples) < Precision.MIN_SAMPLES_AT_MAX_TIME or log.phase_s <= 0:
            return None
        if log.phase_s >= self.min_time:
            return "sustained"
        margin = max(self.PARTIAL_WINDOW_EXCESS * (1 / log.phase_s - 1), SUSTAINED_NOISE)
        limit_s = self.drop_above_s * (1 + margin)
        return "dropped" if limit_s < math.inf and statistics.fmean(log.samples) > limit_s else None

    def aggregate(self, log: SampleLog) -> SampleLog:
        count = len(log.samples)
        width = max(min(int(count * self.window_s / log.phase_s), count - 1), 1)
        return replace(log, samples=np.convolve(log.samples, np.full(width, 1 / width), "valid").tolist())

    def interval_columns(self, log: SampleLog) -> Row:
        """Return an interval for the long-run time. The windows overlap, so their spread alone is too narrow."""
        median = statistics.median(log.samples)
        missing_share = 1 - min(self.window_s, log.phase_s, 1.0)
        noise_s = median * (SUSTAINED_NOISE + self.PARTIAL_WINDOW_NOISE * missing_share)
        return {
            "ci_low_s": max(median - math.hypot(noise_s, median - min(log.samples)), 0.0),
            "ci_high_s": median + math.hypot(noise_s, max(log.samples) - median),
        }


@dataclass(frozen=True)
class _FixedWarmups(StopRule):
    """A rule whose warmup is a fixed number of batches."""

    warmups: int

    def is_warm(self, warmup: SampleLog, gpu_was_busy: bool) -> bool:
        return len(warmup.samples) >= self.warmups


@dataclass(frozen=True)
class Time(_FixedWarmups):
    """Samples until both `min_samples` and `min_time` are reached."""

    min_samples: int
    min_time: float
    batch: int

    @property
    def sample_s(self) -> float:
        return 2 * self.min_time / MAX_STORED_SAMPLES

    def next_batch(self, log: SampleLog) -> int:
        return self.batch

    def stop_reason(self, log: SampleLog) -> str | None:
        enough = len(log.samples) >= self.min_samples and log.phase_s >= self.min_time
        return "time" if enough else None


@dataclass(frozen=True)
class Count(_FixedWarmups):
    """Takes a fixed number of samples."""

    samples: int
    batch: int

    def next_batch(self, log: SampleLog) -> int:
        return self.batch

    def stop_reason(self, log: SampleLog) -> str | None:
        return "count" if len(log.samples) >= self.samples else None


@dataclass(frozen=True)
class Converge(_FixedWarmups):
    """Grows the batch with each sample until the running mean changes by less than `tolerance`."""

    tolerance: float
    growth: float
    min_samples: int
    max_samples: int
    max_iterations: int
    max_time: float

    def next_batch(self, log: SampleLog) -> int:
        if not log.batches:
            return 1
        grown = math.ceil(round(log.batches[-1] * self.growth, 9))
        return min(grown, self.max_iterations - sum(log.batches))

    def stop_reason(self, log: SampleLog) -> str | None:
        samples, batches = log.samples, log.batches
        if len(samples) >= max(self.min_samples, 2):
            before, now = _running_mean(samples[:-1], batches[:-1]), _running_mean(samples, batches)
            if now == before or abs(now - before) < self.tolerance * before:
                return "converged"
        if len(samples) >= self.max_samples:
            return "max_samples"
        if sum(batches) >= self.max_iterations:
            return "max_iterations"
        return "max_time" if log.phase_s >= self.max_time else None


def _running_mean(samples: list[float], batches: list[int]) -> float:
    return sum(seconds * runs for seconds, runs in zip(samples, batches, strict=True)) / sum(batches)


STOP_RULES: dict[str, Any] = {"precision": Precision, "time": Time, "count": Count, "converge": Converge}


def make_stop_rule(config: Mapping[str, Any]) -> StopRule:
    """Return the rule that `config["name"]` names, with the other entries as its parameters."""
    parameters = dict(config)
    rule: StopRule = STOP_RULES[parameters.pop("name")](**parameters)
    return rule
