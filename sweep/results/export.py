"""Export results as Parquet, CSV, or JSON in Google Benchmark's format."""

import json
import logging
import math
from collections import Counter
from collections.abc import Callable
from datetime import UTC
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from sweep.errors import UsageError
from sweep.model import units
from sweep.model.columns import COLUMNS, COLUMNS_BY_KEY
from sweep.model.identity import CONDITION_COLUMNS, ORIGIN_COLUMNS
from sweep.results import schema
from sweep.results.files import atomic_write
from sweep.results.ownership import with_column_count

# A spreadsheet runs a cell that starts like this as a formula, quoted or not.
_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
# Each is added to a benchmark's name only if different measurements would otherwise look like repeats.
_NAME_EXTRAS = (*CONDITION_COLUMNS, "gpu_name", *(origin for origin in ORIGIN_COLUMNS if origin != "run"))
_ENVIRONMENT = (
    "device",
    "gpu_name",
    "driver_version",
    "cuda_version",
    "cupy_version",
    "sweep_version",
    "git_commit",
)
# The counters are the rates and every numeric column added after format 1.
_COUNTERS = (
    *("bytes_per_second", "items_per_second", "peak_fraction"),
    *(key for key, column in COLUMNS_BY_KEY.items() if column.since > 1 and column.kind in ("int", "float")),
)
_KERNEL_LISTS = ("sweep.kernel_names", "sweep.kernel_times_s")

log = logging.getLogger(__name__)


def writer_for(path: Path) -> Callable[[pa.Table, BinaryIO], None]:
    """Return the function that writes the format given by the path's suffix."""
    writers = {".parquet": _write_parquet, ".csv": _write_csv, ".json": _write_google_benchmark}
    if path.suffix.lower() not in writers:
        raise UsageError(f"cannot tell the format of {path}; end the name in .parquet, .csv, .json or .py")
    return writers[path.suffix.lower()]


def export(table: pa.Table, path: Path) -> None:
    """Write the table to `path` atomically, in the format given by its suffix."""
    write = writer_for(path)
    with atomic_write(path) as file:
        write(table, file)


def _write_parquet(table: pa.Table, file: BinaryIO) -> None:
    import pyarrow.parquet  # slow to load

    pyarrow.parquet.write_table(with_column_count(table), file)


def _write_csv(table: pa.Table, file: BinaryIO) -> None:
    import pyarrow.csv

    names = _escape_formulas(pa.array(table.column_names)).to_pylist()
    pyarrow.csv.write_csv(pa.table(list(map(_csv_column, table.column_names, table.columns)), names), file)


def _csv_column(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column for CSV: times and lists become text, and spreadsheet formulas are escaped."""
    if pa.types.is_timestamp(column.type):  # Arrow would need a time-zone database to write the Z
        column = pc.binary_join_element_wise(column.cast(pa.timestamp("us")).cast(pa.string()), "Z", "")
    if pa.types.is_list(column.type):
        separator = pa.scalar(" " if name in ("warnings", "samples_s") else "; ", pa.large_string())
        column = pc.binary_join(column.cast(pa.list_(pa.large_string())), separator)
    return _escape_formulas(column) if column.type in (pa.string(), pa.large_string()) else column


def _escape_formulas(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    return pc.replace_substring_regex(texts, _FORMULA_START, r"'\1", max_replacements=1)


def _write_google_benchmark(table: pa.Table, file: BinaryIO) -> None:
    """Write the ok rows as Google Benchmark JSON. Raise UsageError if there are none.

    Other rows are left out, since that format's compare tool would read a missing time as a gain.
    """
    timed = schema.with_keys(table).drop_columns("samples_s").filter(pc.equal(table["status"], "ok"))
    if not len(timed):
        raise UsageError("no row is ok, and this JSON format holds only times; export .csv or .parquet")
    if len(timed) < len(table):
        log.warning(
            "left out %d of %d rows, which are not ok; .csv and .parquet keep them",
            len(table) - len(timed),
            len(table),
        )
    document = {"context": _context(timed), "benchmarks": _benchmarks(timed)}
    file.write(json.dumps(document, indent=1).encode() + b"\n")


def _context(table: pa.Table) -> dict[str, Any]:
    """Build Google Benchmark's `context` object: the date, the host and the software versions."""

    def distinct_values(name: str) -> str:
        return ", ".join(table[COLUMNS[name].key].drop_null().unique().to_pylist())

    started = pc.min(schema.without_time_zones(table)["started_at"]).as_py()
    return {
        "date": started.replace(tzinfo=UTC).isoformat(timespec="seconds") if started else "",
        "host_name": distinct_values("host"),
        "executable": "sweep",
        "json_schema_version": 1,
        **{name: distinct_values(name) for name in _ENVIRONMENT},
    }


def _benchmark_names(table: pa.Table) -> list[str]:
    """Return each row's benchmark name. It has every axis, varying or not, so it is the same in every run."""

    def extended(names: list[str], column: str) -> list[str]:
        # Slashes are escaped, so that two different points cannot get the same name.
        texts = (v if v is None else units.as_text(v).replace("/", r"\/") for v in table[column].to_pylist())
        return [n if text is None else f"{n}/{column}:{text}" for n, text in zip(names, texts, strict=True)]

    names: list[str] = table["task"].to_pylist()
    for axis in sorted(schema.axis_names(table)):
        names = extended(names, axis)
    for column in _NAME_EXTRAS:
        longer = extended(names, column)
        variants = Counter(name for name, _ in set(zip(names, longer, strict=True)))
        names = [long if variants[name] > 1 else name for name, long in zip(names, longer, strict=True)]
    return names


def _benchmarks(table: pa.Table) -> list[dict[str, Any]]:
    """Build Google Benchmark's `benchmarks` list, with one entry for each row."""
    names = _benchmark_names(table)
    repetitions = Counter(names)
    family = {name: index for index, name in enumerate(repetitions)}
    public_names = dict(zip(table.column_names, schema.with_names(table).column_names, strict=True))
    counters = [
        key
        for key in (*_COUNTERS, *_KERNEL_LISTS, *schema.metric_names(table))
        if table[key].null_count < len(table)
    ]
    rows = table.select(["median_s", "iterations", *counters]).to_pylist()
    written: Counter[str] = Counter()
    benchmarks = []
    for name, row in zip(names, rows, strict=True):
        entry = {
            "name": name,
            "family_index": family[name],
            "per_family_instance_index": 0,
            "run_name": name,
            "run_type": "iteration",
            "repetitions": repetitions[name],
            "repetition_index": written[name],
            "threads": 1,
            "iterations": row["iterations"],
            # There is one clock, and the compare tool needs both fields.
            "real_time": row["median_s"] * 1e9,
            "cpu_time": row["median_s"] * 1e9,
            "time_unit": "ns",
        }
        written[name] += 1
        for counter in counters:
            value = row[counter]
            is_number = type(value) in (int, float) and math.isfinite(value)
            if is_number or (value and counter in _KERNEL_LISTS):
                entry.setdefault(public_names[counter], value)
        benchmarks.append(entry)
    return benchmarks
