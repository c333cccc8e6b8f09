"""The stored record of each problem that a run has searched, with its own tuning axes and objective."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from sweep.model.units import as_text
from sweep.results import schema

# The `settings_variant` of a search's finalists, and of its winner when timed against the user's baseline.
PLAY_OFF = "play-off"
AGAINST_BASELINE = "baseline"

Labels = tuple[tuple[str, str], ...]  # names in order, with their values as text


@dataclass(frozen=True)
class TunedProblem:
    task: str
    over: tuple[str, ...]
    by: str | None  # `tune.by` as it was typed
    play_off: str = PLAY_OFF  # the `settings_variant` of its finalists
    # The other axes, and the timer, device and GPU. Format 2 kept one record for all of a task's problems.
    fixed: Labels | None = None

    @property
    def key(self) -> tuple[str, Labels | None]:
        return self.task, self.fixed

    def to_metadata(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_metadata(cls, note: Mapping[str, Any]) -> "TunedProblem":
        fixed = None if note["fixed"] is None else tuple(map(tuple, note["fixed"]))
        return cls(note["task"], tuple(note["over"]), note["by"], note["play_off"], fixed)


def as_labels(values: Mapping[str, Any]) -> Labels:
    """Spell values so that they match whatever type their columns take. A null is an axis that is absent."""
    return tuple(sorted((name, as_text(value)) for name, value in values.items() if value is not None))


def format_2_problems(table: pa.Table) -> list[TunedProblem]:
    """Read format 2's notes, which hold the axes and the objective of each task's latest search."""
    axes = schema.tuning_axes(table)
    tuned_by = schema.read_metadata(table, "tuned_by", {})
    return [TunedProblem(task, tuple(axes[task]), by) for task, by in tuned_by.items() if task in axes]


def play_off_over(axes: tuple[str, ...]) -> str:
    """Name the variant of a play-off whose points may also be finalists of a search over other axes."""
    return f"{PLAY_OFF} over {','.join(axes)}"


def is_play_off(variant: str | None) -> bool:
    return variant is not None and variant.startswith(PLAY_OFF)


def is_retimed(variant: str | None) -> bool:
    """Whether a search timed the setting a second time, in alternation with others."""
    return variant == AGAINST_BASELINE or is_play_off(variant)
