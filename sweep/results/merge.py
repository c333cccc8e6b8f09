"""From run folders to one table: the current row of each point, in grid order."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from sweep.errors import UsageError
from sweep.model.identity import RowKey
from sweep.results import schema
from sweep.results.combine import reorder, stack
from sweep.results.files import UNFINISHED_SUFFIX, ForeignFileError, read_arrow, read_results

PARTS = "parts"
RESULTS = "results.arrow"
REPORT = "report.html"
PLAN = "plan.arrow"

log = logging.getLogger(__name__)


def load_runs(runs: Sequence[str | os.PathLike[str]]) -> pa.Table:
    """Run folders, finished or not, or merged Arrow files. The `run` column says where each row is from."""
    paths = list(dict.fromkeys(_locate(run) for run in runs))
    if not paths:
        raise UsageError("no run was named; give one or more run folders")
    tables = [_read_run(path) for path in paths]
    names = [table["run"].unique().to_pylist() for table in tables]
    uses = Counter(name for in_table in names for name in in_table)
    for index, path in enumerate(paths):
        if any(uses[name] > 1 for name in names[index]):
            renamed = {name: str(path if len(names[index]) == 1 else path / name) for name in names[index]}
            tables[index] = _rename_runs(tables[index], renamed)
    return stack(tables)


def merge_parts(folder: Path, passed_over: set[str] | None = None) -> pa.Table:
    """The folder's current rows. Superseded rows stay in `parts/` only.

    `passed_over` collects the names of unreadable parts; those in it already are not warned of again.
    """
    plan = read_plan(folder)
    parts = _read_parts(folder / PARTS, set() if passed_over is None else passed_over)
    rows = reorder(parts, lambda rows: _current_rows(rows, plan["point_id"].to_pylist()))
    name = os.fsencode(folder.resolve().name).decode(errors="replace")
    rows = rows.set_column(rows.schema.get_field_index("run"), "run", pa.repeat(name, len(rows)))
    return schema.annotate(
        rows,
        defaults=schema.axis_defaults(plan),
        tuning=schema.tuning_axes(plan),
        commands={name: plan_commands(plan)},
    )


def read_plan(folder: Path) -> pa.Table:
    """The point ids in grid order. Rows do not depend on it: without one they keep the order they ran in."""
    try:
        return read_arrow(folder / PLAN).select(["point_id"])
    except (OSError, KeyError, pa.ArrowException):
        return pa.table({"point_id": pa.array([], pa.string())})


def part_number(name: str) -> int:
    """Zero for a name that sweep does not give."""
    return int(name.removesuffix(".arrow")) if re.fullmatch(r"[0-9]{9,}\.arrow", name) else 0


def plan_commands(plan: pa.Table) -> list[str]:
    return schema.run_commands(plan).get("", [])


def _locate(run: str | os.PathLike[str]) -> Path:
    path = Path(run).expanduser().resolve()
    if not path.exists():
        raise UsageError(f"{run} does not exist; name a run's folder or its {RESULTS}")
    return path


def _read_run(path: Path) -> pa.Table:
    try:
        if (path / PARTS).is_dir():
            table = merge_parts(path)
            if not len(table) and (path / RESULTS).is_file():
                table = read_results(path / RESULTS)
        elif path.is_dir() and not (path / RESULTS).is_file():
            raise UsageError(f"{path} is not a run: it has no {PARTS}/ or {RESULTS}; name a run's folder")
        else:
            table = read_results(path / RESULTS if path.is_dir() else path)
    except ForeignFileError as error:
        raise UsageError(f"{error}; name a run's folder or its {RESULTS}") from error
    if not len(table):
        raise UsageError(f"{path} holds no results yet; run the sweep with out= naming it")
    return table


def _rename_runs(table: pa.Table, names: dict[str, str]) -> pa.Table:
    column = pa.array([names[name] for name in table["run"].to_pylist()], pa.string())
    commands = {names.get(name, name): typed for name, typed in schema.run_commands(table).items()}
    renamed = table.set_column(table.schema.get_field_index("run"), "run", column)
    return schema.annotate(renamed, commands=commands)


def _read_parts(parts: Path, passed_over: set[str]) -> list[pa.Table]:
    """Oldest first. A live driver may roll parts up meanwhile, so look until no new name appears."""
    tables: dict[str, pa.Table | None] = {}
    vanished = True
    while vanished:
        vanished = False
        for path in parts.iterdir() if parts.is_dir() else ():
            if path.name in tables or path.name.endswith(UNFINISHED_SUFFIX):
                continue
            tables[path.name] = None
            try:
                tables[path.name] = read_results(path)
            except FileNotFoundError:
                vanished = True
            except ForeignFileError as error:
                if path.name not in passed_over:
                    passed_over.add(path.name)
                    log.warning("%s; passing over it", error)
    # A file that was copied in under another name counts as old, or it would hide every later row.
    names = sorted(tables, key=lambda name: (part_number(name), name))
    return [table for name in names if (table := tables[name]) is not None]


def _current_rows(rows: pa.Table, grid_order: list[str]) -> list[int]:
    """The last row of each point and repeat, among those with the source and settings last used for it."""
    names = (*RowKey._fields, "settings_variant")
    last_used: dict[tuple[str, str, str, str], tuple[str, str]] = {}
    kept: dict[tuple[str, str, str, str, int], int] = {}
    records = list(zip(*(rows[name].to_pylist() for name in names), strict=True))
    for index in reversed(range(len(records))):
        point_id, device, pinned_to, repeat, source, settings, variant = records[index]
        slot = (point_id, device, pinned_to or "", variant or "")
        if last_used.setdefault(slot, (source, settings)) == (source, settings):
            kept.setdefault((*slot, repeat), index)
    position = {point_id: index for index, point_id in enumerate(grid_order)}
    for point_id, *_ in records:
        position.setdefault(point_id, len(position))
    return [kept[key] for key in sorted(kept, key=lambda key: (position[key[0]], key))]
