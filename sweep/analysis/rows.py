"""Reads a table of results as Python lists, and resolves the name of the column to minimise."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import pyarrow as pa

from sweep.analysis.gpu_speeds import GpuSpeeds, repeated_points
from sweep.analysis.problems import ProblemIndex
from sweep.errors import UsageError, suggest
from sweep.model.columns import COLUMNS_BY_KEY
from sweep.model.units import as_text, printable
from sweep.results import schema
from sweep.results.calibration import reference_points
from sweep.results.current import shared_values
from sweep.space.constraint import Constraint

CPU = "CPU"
UNKNOWN_GPU = "unknown GPU"

TIME = "median_s"
BASELINE = "sweep.baseline"
SPEEDUP = "sweep.speedup"
FLOP_RATE = "sweep.flops_per_second"
ENERGY = "sweep.energy_j"
MAX_ERROR = "sweep.max_error"
RATES = (FLOP_RATE, "bytes_per_second", "items_per_second", "peak_fraction")

_HIGHER_IS_FASTER = (*RATES, SPEEDUP, f"{SPEEDUP}_low", f"{SPEEDUP}_high")


class Rows(dict[str, list[Any]]):
    """A table's columns as lists, converted on first use. Built-in columns are looked up by their keys.

    A timestamp is a count of microseconds, since a datetime would need a time-zone database.
    """

    def __init__(self, table: pa.Table) -> None:
        self.table = schema.with_keys(table)
        self.axes = schema.axis_names(table)
        self.metrics = schema.metric_names(table)
        self.defaults = schema.axis_defaults(table)
        self.tuning_axes = schema.tuning_axes(table)
        self._objectives: dict[str | None, str] = {None: TIME}
        self.commands = schema.run_commands(table)

    def __missing__(self, key: str) -> list[Any]:
        if not self.has(key):
            self[key] = self._nulls
        elif pa.types.is_timestamp((column := self.table[key]).type):
            self[key] = [time for chunk in column.chunks for time in chunk.view(pa.int64()).to_pylist()]
        elif pa.types.is_string(column.type):
            self[key] = shared_values(column)
        elif column.type == schema.ARROW_TYPES["texts"]:
            self[key] = _interned_lists(column)
        else:
            self[key] = column.to_pylist()
        return self[key]

    @cached_property
    def _nulls(self) -> list[Any]:
        return [None] * len(self.table)

    def has(self, key: str) -> bool:
        """Return whether any row has a value in this column."""
        return key in self.table.column_names and self.table[key].null_count < len(self.table)

    def objective(self, word: str | None) -> str:
        """Return the key of the column that a stored `tune.by` names, and convert its values to numbers."""
        if word not in self._objectives:
            try:
                key = column_key(str(word), [*self.axes, *self.metrics])
            except UsageError:  # no row has that metric, so no setting can win
                key = str(word)
            self._objectives[word] = key
            self.restore_numbers(key)
        return self._objectives[word]

    def restore_numbers(self, key: str) -> None:
        """Convert a metric's values back to numbers, where one text value made the whole column text."""
        if key in self.metrics:
            self[key] = [value if (number := as_number(value)) is None else number for value in self[key]]

    @cached_property
    def sample_counts(self) -> list[int]:
        if self.has(schema.SAMPLE_COUNT):
            return self[schema.SAMPLE_COUNT]
        offsets = (chunk.offsets.to_pylist() for chunk in self.table["samples_s"].chunks if len(chunk))
        return [end - start for of_chunk in offsets for start, end in pairwise(of_chunk)]

    @cached_property
    def gpus(self) -> list[str]:
        """Return each row's GPU name. A crashed row without one gets the name of its run's GPU, if that is unique."""
        locations = list(zip(self["run"], self["device"], self["pinned_to"], strict=True))
        seen = defaultdict(set)
        for location, name in zip(locations, self["gpu_name"], strict=True):
            if name:
                seen[location].add(name)
        only = {location: names.pop() for location, names in seen.items() if len(names) == 1}
        return [
            CPU if location[1] == "cpu" else name or only.get(location, UNKNOWN_GPU)
            for location, name in zip(locations, self["gpu_name"], strict=True)
        ]

    @cached_property
    def gpu_speeds(self) -> GpuSpeeds:
        """Return how the GPUs differ, according to the calibration and the repeats."""
        return GpuSpeeds([*reference_points(self.table), *repeated_points(self, self.sample_counts)])

    @cached_property
    def constraints(self) -> dict[tuple[str, str], list[Constraint]]:
        """Return the constraints of each run and task. Runs before format 3 have none."""
        return {
            (run, task): list(map(Constraint.from_json, stored))
            for run, by_task in schema.read_metadata(self.table, "constraints", {}).items()
            for task, stored in by_task.items()
        }

    @cached_property
    def problem_index(self) -> ProblemIndex:
        return ProblemIndex(self)


def _interned_lists(column: pa.ChunkedArray) -> list[list[str] | None]:
    """Convert a column of lists so that equal lists are one object, which saves memory in a large run."""
    distinct: dict[tuple[str, ...], list[str]] = {}
    blocks = (column.slice(start, 1000).to_pylist() for start in range(0, len(column), 1000))
    return [
        None if one is None else distinct.setdefault(tuple(one), one) for block in blocks for one in block
    ]


def as_number(value: object) -> float | None:
    """Return `value` as a finite number, parsing the stored text of one. Return None for any other value."""
    if isinstance(value, str):
        with suppress(ValueError):
            number = int(value) if value.removeprefix("-").isdigit() else float(value)
            value = number if as_text(number) == value else value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if isinstance(value, int) or math.isfinite(value) else None


def column_key(word: str, user_names: Iterable[str]) -> str:
    """Return the key of the column to minimise that `word` names. A user's axis or metric takes precedence.

    Raise UsageError if it names no numeric column, or one in which higher is faster.
    """
    numeric = [column for column in COLUMNS_BY_KEY.values() if column.kind in ("int", "float")]
    keys = {
        **{name: column.key for column in numeric for name in (column.heading, column.key, column.name)},
        **{name: name for name in user_names},
    }
    folded = {name.casefold(): key for name, key in keys.items()}
    if not (key := keys.get(word) or folded.get(word.casefold())):
        remedy = suggest(word, keys, "name a metric of the task, or a column such as median_s or energy_j")
        raise UsageError(f"no numeric column is named '{printable(word)}'; {remedy}")
    if key in _HIGHER_IS_FASTER:
        raise UsageError(
            f"the lowest value wins, so '{printable(word)}' would choose the slowest setting; "
            "leave it out to rank by time"
        )
    return key
