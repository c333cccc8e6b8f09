"""The budget of a search, as a number of settings or as time."""

import itertools
import math
import random
from collections.abc import Sequence

from sweep.clock import clock
from sweep.config.settings import TuneSettings
from sweep.errors import UsageError
from sweep.model.columns import Row
from sweep.space.problem import Problem
from sweep.space.product import MAX_POINTS

MAX_GAP_S = 20.0  # a longer gap between two rows is a break between runs, and not compile time


def max_settings(problem: Problem, tune: TuneSettings, tried: int = 0) -> float:
    """Return how many settings the search may try. With a time budget, that is infinite until all are tried."""
    if tune.seconds is not None:
        is_exhausted = tried and len(problem.space.sample(tried + 1, random.Random(0))) <= tried
        return tried if is_exhausted else math.inf
    count = len(problem.space.sample(int(min(tune.count or math.inf, MAX_POINTS + 1)), random.Random(0)))
    if count > MAX_POINTS:
        raise UsageError(
            f"tune.budget covers more than {MAX_POINTS:,} settings of {problem}; give a smaller count, or a time"
        )
    return count


class BudgetClock:
    """Measures the wall time spent on a problem since its first job, including earlier runs."""

    def __init__(self, stored: Sequence[Row]) -> None:
        spans = sorted(
            (row["started_at"].timestamp(), row["elapsed_s"]) for row in stored if row["started_at"]
        )
        self._earlier_s = sum(
            next_start - start if next_start - start < elapsed_s + MAX_GAP_S else elapsed_s
            for (start, elapsed_s), (next_start, _) in itertools.pairwise([*spans, (math.inf, 0)])
        )
        self._began: float | None = None

    def start(self) -> None:
        """Start the clock, unless it is already running."""
        self._began = self._began or clock.monotonic()

    @property
    def spent_s(self) -> float:
        return float(self._earlier_s + (clock.monotonic() - self._began if self._began else 0))
