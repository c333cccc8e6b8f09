"""One setting of a task's axes, and how it is to be measured."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

from sweep.axes import Value


def digest(value: object) -> str:
    """A short name for JSON-like data, the same in every process and release."""
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Method:
    """The settings that shape a measurement. Many points hold the same one."""

    stop: Mapping[str, Any]  # the rule's `name` and its settings
    verify: str
    seed: int
    repeats: int
    timeout: float

    @cached_property
    def settings_hash(self) -> str:
        """Covers what can change a row; more repeats or a longer timeout leave finished rows valid."""
        return digest([self.stop, self.verify, self.seed])

    @cached_property
    def stop_rule(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.stop.items() if key != "name")
        return f"{self.stop['name']}({settings})"


class Request(TypedDict):
    """A point as a worker gets it: plain data, which needs none of our classes on the way."""

    task: str
    axes: dict[str, Value]
    timer: str
    stop: dict[str, Any]
    verify: str
    seed: int
    repeat: int


@dataclass(frozen=True, slots=True)
class Point:
    id: str
    task: str
    axes: Mapping[str, Value]
    timer: str
    method: Method
    variant: str | None = None  # tells apart points that differ only in their method

    def request(self, repeat: int) -> Request:
        method = self.method
        return Request(
            task=self.task,
            axes=dict(self.axes),
            timer=self.timer,
            stop=dict(method.stop),
            verify=method.verify,
            seed=method.seed,
            repeat=repeat,
        )

    def __str__(self) -> str:
        settings = (f"{name}={value}" for name, value in self.axes.items())
        return " ".join([self.task, *settings, f"timer={self.timer}", self.variant or ""]).rstrip()
