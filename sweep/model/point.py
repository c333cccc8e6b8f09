"""Define a point: a task with a value for each axis, and how it is to be measured."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sweep.model.autotune import AutotuneOptions
from sweep.model.hashing import short_hash
from sweep.model.identity import point_id
from sweep.model.versions import Commit, Version

Value = int | float | bool | str | None
Setting = tuple[int, ...]  # for each axis, the index of its value among the candidates


@dataclass(frozen=True)
class Method:
    """The config of a measurement: stop rule, verification, seed, repeats and timeout. Points share one."""

    stop: Mapping[str, Any]  # the rule's `name` and its settings
    verify: str
    seed: int
    repeats: int
    timeout: float
    energy_time: float = 0.0
    autotune: AutotuneOptions | None = None  # for a point that tunes a `triton.autotune` kernel

    @cached_property
    def settings_hash(self) -> str:
        """Hash the config that can change a result. More repeats or a longer timeout keep finished rows valid."""
        # An option added after format 1 is hashed only when it is used, so that older runs still resume.
        return short_hash([self.stop, self.verify, self.seed, *filter(None, [self.energy_time])])

    @cached_property
    def stop_rule(self) -> str:
        """Return the stop rule as text, such as `count(warmups=2, samples=5, batch=0)`."""
        settings = ", ".join(f"{key}={value}" for key, value in self.stop.items() if key != "name")
        return f"{self.stop['name']}({settings})"


@dataclass(frozen=True, slots=True)
class Baseline:
    """The point that another is timed against."""

    point: "Point"
    label: str  # how it differs from that point, as in "impl=cublas" or "task=old.py"
    source_hash: str


@dataclass(frozen=True, slots=True)
class Point:
    """One task with a value for each axis, a timer and a method."""

    task: str
    axes: Mapping[str, Value]
    timer: str
    method: Method
    variant: str | None = None  # a label, set if its grid measures the same point with another method too
    baseline: Baseline | None = None
    version: Version | None = None  # set if the run takes the task from several trees, or from a commit
    id: str = field(init=False)

    def __post_init__(self) -> None:
        commit = self.commit.hash if self.commit else None
        object.__setattr__(self, "id", point_id(self.task, self.axes, self.timer, commit))

    @property
    def commit(self) -> Commit | None:
        """The commit that the task is taken from, or None for the working tree."""
        return self.version.commit if self.version else None

    @property
    def series(self) -> Hashable:
        """A key that is the same for this point at every commit."""
        baseline = self.baseline and self.baseline.label
        return self.task, *self.axes.items(), self.timer, self.method.settings_hash, baseline

    @property
    def settings_hash(self) -> str:
        """Hash the method and, if there is a baseline, the baseline's id and source."""
        if self.baseline is None:
            return self.method.settings_hash
        return short_hash([self.method.settings_hash, self.baseline.point.id, self.baseline.source_hash])

    def __str__(self) -> str:
        settings = (f"{name}={value}" for name, value in self.axes.items())
        commit = [f"git={self.commit}"] if self.commit else []
        return " ".join([self.task, *settings, *commit, f"timer={self.timer}", self.variant or ""]).rstrip()
