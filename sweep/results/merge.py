"""Merge run folders into one table that has the current rows of each point, in grid order."""

import logging
import os
import re
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sweep.errors import UsageError
from sweep.model import units
from sweep.model.hashing import short_hash
from sweep.model.user_path import user_path
from sweep.results import schema
from sweep.results.combine import reorder, stack
from sweep.results.current import current_rows, row_stamps, upgraded_ids
from sweep.results.files import UNFINISHED_FILES, read_results, write_arrow
from sweep.results.ownership import ForeignFileError, is_replaceable, with_column_count
from sweep.results.plan_file import PlanFile

PARTS_FOLDER = "parts"
RESULTS_FILE = "results.arrow"
REPORT_FILE = "report.html"

log = logging.getLogger(__name__)


def load_runs(
    runs: Sequence[str | os.PathLike[str]], restore: bool = False, without: Collection[str] = ()
) -> pa.Table:
    """Load run folders, finished or not, or merged Arrow files as one table.

    The `run` column says where each row is from. The built-in columns whose keys are in `without` are left
    null, to save memory. `restore` is as for `merge_parts`.
    """
    paths = list(dict.fromkeys(_resolve_run_path(run) for run in runs))
    if not paths:
        raise UsageError("no run was named; give one or more run folders")
    tables = [_read_run(path, restore, without) for path in paths]
    names = [table["run"].unique().to_pylist() for table in tables]
    uses = Counter(name for in_table in names for name in in_table)
    for index, path in enumerate(paths):
        if any(uses[name] > 1 for name in names[index]):
            renamed = {name: str(path if len(names[index]) == 1 else path / name) for name in names[index]}
            tables[index] = _rename_runs(tables[index], renamed)
    merged = with_column_count(stack(tables))
    pa.default_memory_pool().release_unused()  # Python's objects cannot use what Arrow's allocator keeps
    return merged


def merge_parts(
    folder: Path, reported_files: set[str] | None = None, restore: bool = False, without: Collection[str] = ()
) -> pa.Table:
    """Return a run's current rows, from its parts and its last merged file.

    Superseded rows stay only in `parts/`. `reported_files` collects the names of damaged files, so that each
    gets one warning. With `restore`, rows that only the merged file holds are written back to `parts/`, so
    that the merged file can be replaced.
    """
    reported_files = set() if reported_files is None else reported_files
    plan, parts = PlanFile(folder), _read_parts(folder / PARTS_FOLDER, reported_files, without)
    new_ids = upgraded_ids(list(parts.values()))
    try:
        lost = _recover_lost_rows(folder, parts, new_ids)
    except ForeignFileError as error:
        lost = None
        log.warning("%s; passing over it", units.printable(str(error)))
        if restore and is_replaceable(folder / RESULTS_FILE):  # it may hold the only copy of some rows
            (folder / RESULTS_FILE).rename(folder / f"damaged-{uuid.uuid4().hex[:8]}-{RESULTS_FILE}")
    if lost:
        name, rows = lost
        parts[name] = schema.without_columns(rows, without)
        if restore:
            write_arrow(rows, folder / PARTS_FOLDER / name)
        if RESULTS_FILE not in reported_files:
            reported_files.add(RESULTS_FILE)
            log.warning(
                "%s lacks %s of the run's %s, and is filled in from there",
                units.printable(str(folder / PARTS_FOLDER)),
                units.count(len(parts[name]), "row"),
                RESULTS_FILE,
            )
    # A file that was copied in under another name counts as old, or it would hide every later row.
    names = sorted(parts, key=lambda name: (part_number(name), name))
    tables = [_replace_ids(parts.pop(name), new_ids) for name in names]
    grid_order = [(new_ids.get(point_id, point_id), settings) for point_id, settings in plan.order]
    variants: list[str | None] = []

    def choose(rows: pa.Table) -> Iterable[int]:
        kept = current_rows(rows, grid_order, plan.outdated, plan.is_search)
        variants.extend(kept.values())
        return kept

    rows = schema.with_column(reorder(tables, choose), "settings_variant", pa.array(variants, pa.string()))
    run = os.fsencode(folder.resolve().name).decode(errors="replace")
    return with_column_count(plan.annotate(schema.with_column(rows, "run", pa.repeat(run, len(rows))), run))


def part_number(name: str) -> int:
    """Return the sequence number in a part's file name, or 0 if sweep did not choose that name."""
    found = re.fullmatch(r"([0-9]{9,})(-restored-[0-9a-f]+)?\.arrow", name)
    return int(found[1]) if found else 0


def _resolve_run_path(run: str | os.PathLike[str]) -> Path:
    path = user_path(run).resolve()
    if not path.exists():
        raise UsageError(f"{run} does not exist; name a run's folder or its {RESULTS_FILE}")
    return path


def _read_run(path: Path, restore: bool, without: Collection[str]) -> pa.Table:
    """Read one run from its folder or its merged file. Raise an error if it has no rows."""
    try:
        if (path / PARTS_FOLDER).is_dir():
            table = merge_parts(path, restore=restore, without=without)
        elif path.is_dir() and not (path / RESULTS_FILE).is_file():
            raise UsageError(
                f"{path} is not a run: it has no {PARTS_FOLDER}/ or {RESULTS_FILE}; name a run's folder"
            )
        else:
            whole = read_results(path / RESULTS_FILE if path.is_dir() else path, mapped=bool(without))
            table = schema.without_columns(whole, without)
    except ForeignFileError as error:
        raise UsageError(f"{error}; name a run's folder or its {RESULTS_FILE}") from error
    if not len(table):
        raise UsageError(f"{path} holds no results yet; run the sweep with out= naming it")
    if unmeasured := schema.unmeasured_rows(table):
        missing = units.count(unmeasured, "row")
        log.warning("%s lacks %s of its latest grid, or has them stale", units.printable(str(path)), missing)
    return table


def _rename_runs(table: pa.Table, names: dict[str, str]) -> pa.Table:
    """Rename runs in the `run` column and in the metadata that is keyed by run."""
    column = pa.array([names[name] for name in table["run"].to_pylist()], pa.string())
    metadata = {
        by_run: {
            names.get(name, name): value for name, value in schema.read_metadata(table, by_run, {}).items()
        }
        for by_run in schema.METADATA_BY_RUN
    }
    return schema.with_metadata(schema.with_column(table, "run", column), **metadata)


def _read_parts(parts: Path, reported_files: set[str], without: Collection[str]) -> dict[str, pa.Table]:
    """Read all the parts, keyed by file name, and skip damaged files with a warning.

    A running driver may combine parts meanwhile, so the folder is listed again whenever a file vanishes.
    """
    tables: dict[str, pa.Table | None] = {}
    vanished = True
    while vanished:
        vanished = False
        for path in parts.iterdir() if parts.is_dir() else ():
            if path.name in tables or path.match(UNFINISHED_FILES):
                continue
            tables[path.name] = None
            try:
                tables[path.name] = schema.without_columns(read_results(path), without)
            except FileNotFoundError:
                vanished = True
            except ForeignFileError as error:
                if path.name not in reported_files:
                    reported_files.add(path.name)
                    log.warning("%s; passing over it", units.printable(str(error)))
    return {name: table for name, table in tables.items() if table is not None}


def _replace_ids(table: pa.Table, new_ids: dict[str, str]) -> pa.Table:
    """Replace the table's point ids according to `new_ids`."""
    if not new_ids:
        return table
    point_ids = [new_ids.get(point_id, point_id) for point_id in table["point_id"].to_pylist()]
    return schema.with_column(table, "point_id", pa.array(point_ids, pa.string()))


def _recover_lost_rows(
    folder: Path, parts: dict[str, pa.Table], new_ids: dict[str, str]
) -> tuple[str, pa.Table] | None:
    """Return a part name and the rows of the merged file that are in no part, or None if there are none.

    The name sorts before the parts that were written after the merge.
    """
    try:
        merged = read_results(folder / RESULTS_FILE, mapped=True)
    except FileNotFoundError:
        return None
    in_parts = [chunk for part in parts.values() for chunk in row_stamps(_replace_ids(part, new_ids)).chunks]
    is_in_parts = pc.is_in(row_stamps(_replace_ids(merged, new_ids)), pa.chunked_array(in_parts, pa.string()))
    if not len(lost := pc.indices_nonzero(pc.invert(is_in_parts))):
        return None
    merged_until = _last_start(merged)
    later = [part_number(name) for name, part in parts.items() if _last_start(part) > merged_until]
    number = min(filter(None, later), default=max(map(part_number, parts), default=0) + 1)
    rows = merged.take(lost)
    return f"{number:09d}-restored-{short_hash(row_stamps(rows).to_pylist())}.arrow", rows


def _last_start(rows: pa.Table) -> int:
    """Return the latest `started_at` in microseconds, or 0 if there is none."""
    return pc.max(rows["started_at"].cast(pa.int64())).as_py() or 0
