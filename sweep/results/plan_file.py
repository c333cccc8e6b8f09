"""Read and write `plan.arrow`, which lists the points that a run is to measure, in order.

A run's rows can be opened without this file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.identity import GIT, RowKey, commit_source_hash, format_1_id
from sweep.model.point import Point
from sweep.model.status import FAILED_STATUSES
from sweep.results import calibration, schema
from sweep.results.current import RowIndex, row_stamps
from sweep.results.files import read_arrow, write_arrow
from sweep.results.tuned_problems import TunedProblem, format_2_problems

PLAN_FILE = "plan.arrow"
_SCHEMA = pa.schema(
    {
        "point_id": pa.string(),
        "settings_hash": pa.string(),
        "task": pa.string(),
        "repeats": pa.int64(),
        "commit": pa.string(),
    }
)
_BY_TASK = (*schema.METADATA_BY_TASK, "specs", "constraints")


@dataclass(frozen=True)
class Goal:
    """The device, GPU groups and task sources for which the latest command is to measure its points."""

    device: str
    # The GPU groups, under their stored name. None means every GPU model or GPU that the run has seen.
    lanes: list[str | None] | None
    source_hashes: dict[str, str]  # by task
    outdated: list[str]  # the stamps of rows whose dependencies have since changed
    is_search: bool


class PlanFile:
    """A run's `plan.arrow`. A missing or damaged file is read as an empty plan."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / PLAN_FILE
        try:
            self._table = read_arrow(self._path)
        except (OSError, pa.ArrowException):
            self._table = _SCHEMA.empty_table()
        for column in _SCHEMA:  # format 1 has only the ids, and format 2 has no commits
            if column.name not in self._table.column_names:
                self._table = self._table.append_column(column, pa.nulls(len(self._table), column.type))
        self._goal: dict[str, Any] = schema.read_metadata(self._table, "goal", {})

    @property
    def order(self) -> list[tuple[str, str | None]]:
        """Return the id and the settings hash of each planned point, in grid order."""
        return list(zip(*self._table.select(["point_id", "settings_hash"]).to_pydict().values(), strict=True))

    @property
    def commands(self) -> list[str]:
        """Return the commands that filled this run, oldest first."""
        return schema.run_commands(self._table).get("", [])

    @property
    def outdated(self) -> set[str]:
        """Return the stamps of the rows whose dependencies have changed."""
        return set(self._goal.get("outdated", ()))

    @property
    def is_search(self) -> bool:
        return bool(self._goal.get("is_search"))

    @property
    def problems(self) -> list[TunedProblem]:
        """Return the problems that this run has tuned."""
        stored = schema.read_metadata(self._table, "problems", None)
        return (
            format_2_problems(self._table)
            if stored is None
            else list(map(TunedProblem.from_metadata, stored))
        )

    def record(self, points: Sequence[Point], goal: Goal, command: str, **by_task: Mapping[str, Any]) -> None:
        """Store a new plan. Points that are only in earlier grids stay in front, with zero repeats planned."""
        earlier_ids = {point_id for point_id, _ in self.order}
        planned: list[tuple[object, ...]] = []
        for point in points:
            commit = point.commit and point.commit.hash
            planned.append((point.id, point.settings_hash, point.task, point.method.repeats, commit))
            if point.variant and (old_id := format_1_id(point.id, point.variant)) in earlier_ids:
                planned.append((old_id, None, None, 0, None))
        planned_ids = {entry[0] for entry in planned}
        entries = [
            *((*earlier, None, 0, None) for earlier in self.order if earlier[0] not in planned_ids),
            *planned,
        ]
        columns = {
            name: [entry[position] for entry in entries] for position, name in enumerate(_SCHEMA.names)
        }
        last_sources = self._goal.get("source_hashes", {}) | goal.source_hashes  # of earlier tasks too
        # A task is named by its file while another has its function's name, so one file may have had two names.
        names = {spec: name for name, spec in by_task["specs"].items() if name in goal.source_hashes}
        for name, spec in schema.read_metadata(self._table, "specs", {}).items():
            if spec in names and name not in goal.source_hashes:
                last_sources[name] = goal.source_hashes[names[spec]]
        self._goal = asdict(goal) | {"source_hashes": last_sources}
        self._table = schema.with_metadata(
            pa.table(columns, _SCHEMA),
            commands={"": [*(typed for typed in self.commands if typed != command), command]},
            goal=self._goal,
            calibration=schema.read_metadata(self._table, "calibration", []),
            problems=[problem.to_metadata() for problem in self.problems],
            **{name: schema.read_metadata(self._table, name, {}) | dict(by_task[name]) for name in _BY_TASK},
        )
        write_arrow(self._table, self._path)

    def record_gpu_groups(self, gpu_groups: list[str | None]) -> None:
        """Limit the goal to the GPU groups that the command really found, and store it."""
        self._goal["lanes"] = gpu_groups
        self._save(goal=self._goal)

    def record_problems(self, problems: Sequence[TunedProblem]) -> None:
        """Store the list of tuned problems."""
        self._save(problems=[problem.to_metadata() for problem in problems])

    def record_calibration(self, points: Sequence[calibration.ReferencePoint]) -> None:
        """Store the reference points that have been timed on several GPUs."""
        self._save(calibration=[point.to_metadata() for point in points if len(point.timings) > 1])

    def _save(self, **metadata: Any) -> None:
        self._table = schema.with_metadata(self._table, **metadata)
        write_arrow(self._table, self._path)

    def annotate(self, rows: pa.Table, run: str) -> pa.Table:
        """Add the plan's metadata to a run's current rows, and give stale rows the warning `outdated`."""
        measured = rows.select([*RowKey._fields, "settings_variant"])
        if outdated := self.outdated:
            is_outdated = pc.is_in(row_stamps(rows), pa.array(outdated))
            measured = measured.filter(pc.invert(is_outdated))
            rows = _marked_outdated(rows, is_outdated.to_pylist())
        sources = self._goal.get("source_hashes", {})
        origins = zip(
            *schema.with_keys(rows).select(["task", "source_hash", GIT]).to_pydict().values(), strict=True
        )
        rows = _marked_outdated(
            rows,
            [
                not commit and source not in (None, sources.get(task, source))
                for task, source, commit in origins
            ],
        )
        problems = [problem.to_metadata() for problem in self.problems]
        return schema.with_metadata(
            rows,
            problems={run: problems} if self._goal else {},
            grid_failures={run: self._grid_failures(rows)} if problems else {},
            defaults=schema.axis_defaults(self._table),
            tuning=schema.tuning_axes(self._table),
            tuned_by=schema.read_metadata(self._table, "tuned_by", {}),
            commits=schema.commits(self._table),
            commands={run: self.commands},
            calibration={run: schema.read_metadata(self._table, "calibration", [])},
            specs={run: schema.read_metadata(self._table, "specs", {})},
            constraints={run: schema.read_metadata(self._table, "constraints", {})},
            unreached=self._count_unmeasured(measured),
        )

    def _grid_failures(self, rows: pa.Table) -> list[str]:
        """Return the ids of the failed points of a plain grid. A search's points are not in the plan."""
        failed = rows["point_id"].filter(pc.is_in(rows["status"], pa.array(list(map(str, FAILED_STATUSES)))))
        return sorted(set(failed.to_pylist()).intersection(self._table["point_id"].to_pylist()))

    def _count_unmeasured(self, rows: pa.Table) -> int:
        """Count the planned rows (each point, GPU group and repeat) that `rows` lacks."""
        if not (goal := self._goal):
            return 0
        measured, gpu_groups = RowIndex(rows), goal["lanes"]
        if gpu_groups is None:
            gpu_groups = rows["pinned_to"].drop_null().unique().to_pylist() or ["any"]
        entries = zip(*self._table.select(_SCHEMA.names).to_pydict().values(), strict=True)
        return sum(
            measured.find(
                RowKey(
                    point_id,
                    goal["device"],
                    gpu_group,
                    repeat,
                    commit_source_hash(commit) if commit else goal["source_hashes"][task],
                    settings,
                )
            )
            is None
            for point_id, settings, task, repeats, commit in entries
            for gpu_group in gpu_groups
            for repeat in range(repeats)
        )


def _marked_outdated(rows: pa.Table, is_outdated: Sequence[bool]) -> pa.Table:
    """Return the table with the warning `outdated` added to the flagged rows."""
    if not any(is_outdated):
        return rows
    marked = zip(rows["warnings"].to_pylist(), is_outdated, strict=True)
    warnings = [
        list(dict.fromkeys([*codes, "outdated"])) if is_stale else codes for codes, is_stale in marked
    ]
    return schema.with_column(rows, "warnings", pa.array(warnings, rows["warnings"].type))
