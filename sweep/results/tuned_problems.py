"""Store which problems a run has tuned, each with its tuned axes and objective."""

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
    """The stored record of one search: its task, tuned axes (`over`), objective (`by`) and fixed values."""

    task: str
    over: tuple[str, ...]
    by: str | None  # `tune.by` as it was typed
    play_off: str = PLAY_OFF  # the `settings_variant` of its finalists
    # The other axes, and the timer, device and GPU. Format 2 kept one record for all of a task's problems.
    fixed: Labels | None = None
    slowdowns: tuple[tuple[str, float], ...] = ()  # by GPU UUID; the finalists were chosen with these

    @property
    def key(self) -> tuple[str, Labels | None]:
        return self.task, self.fixed

    def to_metadata(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_metadata(cls, stored: Mapping[str, Any]) -> "TunedProblem":
        fixed = None if stored["fixed"] is None else tuple(map(tuple, stored["fixed"]))
        slowdowns = tuple(map(tuple, stored.get("slowdowns", ())))
        return cls(stored["task"], tuple(stored["over"]), stored["by"], stored["play_off"], fixed, slowdowns)


def as_labels(values: Mapping[str, Any]) -> Labels:
    """Return sorted (name, text) pairs, which compare equal across column types. Nulls (absent axes) are dropped."""
    return tuple(sorted((name, as_text(value)) for name, value in values.items() if value is not None))


def format_2_problems(table: pa.Table) -> list[TunedProblem]:
    """Read the tuned problems from format 2's metadata, which records only each task's latest search."""
    axes = schema.tuning_axes(table)
    tuned_by = schema.read_metadata(table, "tuned_by", {})
    return [TunedProblem(task, tuple(axes[task]), by) for task, by in tuned_by.items() if task in axes]


def play_off_over(axes: tuple[str, ...]) -> str:
    """Return a play-off's variant label with its axes, to tell it from a search over other axes."""
    return f"{PLAY_OFF} over {','.join(axes)}"


def is_play_off(variant: str | None) -> bool:
    """Return whether a `settings_variant` is that of a play-off between finalists."""
    return variant is not None and variant.startswith(PLAY_OFF)


def is_retimed(variant: str | None) -> bool:
    """Return whether a `settings_variant` marks a setting that a search timed again, interleaved with others."""
    return variant == AGAINST_BASELINE or is_play_off(variant)
