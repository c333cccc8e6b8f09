"""Maps the rows of a table to the tuned problems that they belong to."""

from collections import defaultdict
from typing import Any, Protocol

import pyarrow as pa

from sweep.model.command_line import CommandLine
from sweep.model.status import Status
from sweep.results import schema
from sweep.results.tuned_problems import (
    PLAY_OFF,
    Labels,
    TunedProblem,
    as_labels,
    format_2_problems,
    is_play_off,
    is_retimed,
)

Axes = tuple[str, ...]


class _Rows(Protocol):
    """The part of `Rows` that the index reads. `Rows` imports this module, so it cannot be imported here."""

    table: pa.Table
    axes: list[str]
    tuning_axes: dict[str, list[str]]
    commands: dict[str, list[str]]

    def __getitem__(self, key: str, /) -> list[Any]: ...


class ProblemIndex:
    """An index from a row to the tuned problems that include it, built from the table's metadata."""

    def __init__(self, rows: _Rows) -> None:
        self._rows = rows
        # By run and task, then by tuning axes, then by the other labels.
        self._problems: dict[tuple[str, str], dict[Axes, dict[Labels | None, TunedProblem]]] = defaultdict(
            dict
        )
        stored = schema.read_metadata(rows.table, "problems", {})
        by_run = {run: list(map(TunedProblem.from_metadata, records)) for run, records in stored.items()}
        for run, problems in (self._format_2_searches(bool(stored)) | by_run).items():
            for problem in problems:
                self._problems[run, problem.task].setdefault(problem.over, {})[problem.fixed] = problem
        finalists = [index for index, variant in enumerate(rows["settings_variant"]) if variant == PLAY_OFF]
        self._played_off = {
            (self._run_and_task(index), over, self._problem_labels(index, over))
            for index in finalists
            for over in self._problems.get(self._run_and_task(index), ())
        }
        self._grid_failures = {
            (run, point_id)
            for run, point_ids in schema.read_metadata(rows.table, "grid_failures", {}).items()
            for point_id in point_ids
        }

    def problems_of(self, index: int) -> list[TunedProblem]:
        """Return the tuned problems that include the row at `index`. Searches over different axes can share a row."""
        rows = self._rows
        search, variant = self._run_and_task(index), rows["settings_variant"][index]
        if search not in self._problems or (variant and not is_retimed(variant)):
            return []
        candidates = [
            (over, self._problem_labels(index, over), known) for over, known in self._problems[search].items()
        ]
        found = [known[labels] for _, labels, known in candidates if labels in known]
        # Format 2 has one record for a whole search. It covers problems with a play-off and rows with no other record.
        found += [
            known[None]
            for over, labels, known in candidates
            if None in known
            and labels not in known
            and (not found or (search, over, labels) in self._played_off)
        ]
        if is_play_off(variant) and rows["status"][index] == Status.OK:  # play-offs are not comparable
            return [problem for problem in found if problem.play_off == variant]
        return found

    def is_grid_failure(self, index: int) -> bool:
        """Return whether the row is a failure that a plain grid, run in a search's folder, asked for."""
        rows = self._rows
        return bool(self._grid_failures) and (
            (rows["run"][index], rows["point_id"][index]) in self._grid_failures
            and not is_retimed(rows["settings_variant"][index])
        )

    def _run_and_task(self, index: int) -> tuple[str, str]:
        return self._rows["run"][index], self._rows["task"][index]

    def _problem_labels(self, index: int, over: Axes) -> Labels:
        """Return the labels that identify a row's problem in a search over the axes `over`."""
        names = (*self._rows.axes, "timer_requested", "device", "pinned_to")
        return as_labels({name: self._rows[name][index] for name in names if name not in over})

    def _format_2_searches(self, has_records: bool) -> dict[str, list[TunedProblem]]:
        """Return the tuned problems of each format 2 run.

        A merged file may not record which runs were searches, so they are recognised by their commands and play-offs.
        """
        rows = self._rows
        problems = format_2_problems(rows.table)
        runs = {
            run
            for run, variant in zip(rows["run"], rows["settings_variant"], strict=True)
            if variant == PLAY_OFF
        }
        runs |= {
            run
            for run, commands in rows.commands.items()
            if any(CommandLine.parse(command).is_search for command in commands)
        }
        if not problems and runs:
            problems = [
                TunedProblem(task, tuple(rows.tuning_axes.get(task, ())), None) for task in set(rows["task"])
            ]
        return dict.fromkeys(runs if runs or has_records else set(rows["run"]), problems)
