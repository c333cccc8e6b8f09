"""One setting of a task's axes, and how it is to be measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sweep.model.hashing import short_hash
from sweep.model.identity import point_id

Value = int | float | bool | str | None
Setting = tuple[int, ...]  # for each axis, the index of its value among the candidates


@dataclass(frozen=True)
class Method:
    """The settings that shape a measurement. Many points hold the same one."""

    stop: Mapping[str, Any]  # the rule's `name` and its settings
    verify: str
    seed: int
    repeats: int
    timeout: float
    energy_time: float = 0.0

    @cached_property
    def settings_hash(self) -> str:
        """Name what can change a row. More repeats or a longer timeout leave finished rows valid."""
        # A setting that format 1 lacks counts only when it is used, so that those runs still resume.
        return short_hash([self.stop, self.verify, self.seed, *filter(None, [self.energy_time])])

    @cached_property
    def stop_rule(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.stop.items() if key != "name")
        return f"{self.stop['name']}({settings})"


@dataclass(frozen=True, slots=True)
class Baseline:
    """The point that another is timed against."""

    point: "Point"
    label: str  # what it differs by, as in "impl=cublas" or "task=old.py"
    source_hash: str


@dataclass(frozen=True, slots=True)
class Point:
    task: str
    axes: Mapping[str, Value]
    timer: str
    method: Method
    variant: str | None = None  # a label that tells it from points of its grid with another method
    baseline: Baseline | None = None
    id: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", point_id(self.task, self.axes, self.timer))

    @property
    def settings_hash(self) -> str:
        if self.baseline is None:
            return self.method.settings_hash
        return short_hash([self.method.settings_hash, self.baseline.point.id, self.baseline.source_hash])

    def __str__(self) -> str:
        settings = (f"{name}={value}" for name, value in self.axes.items())
        return " ".join([self.task, *settings, f"timer={self.timer}", self.variant or ""]).rstrip()
