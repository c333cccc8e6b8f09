"""Builds the page's Setup section, which lists the hardware, versions, runs and commands behind the rows."""

import time
from dataclasses import dataclass

from sweep.analysis import provenance
from sweep.analysis.points import group_by
from sweep.analysis.rows import Rows
from sweep.model import units
from sweep.report.text import TextColumn, non_empty

_MACHINE = ("host", "gpu_uuid", *provenance.VERSIONS)
_READINGS = ("peak_bytes_per_second", "l2_bytes", "sm_clock_mhz", "memory_clock_mhz", "temperature_c")


@dataclass(frozen=True)
class RunRecord:
    """A run's name, the facts listed about it, and the commands that produced it."""

    name: str
    facts: dict[str, str]
    commands: list[str]


def hardware(rows: Rows) -> list[TextColumn]:
    """Return a table with a row for each combination of GPU, host and software versions."""
    machines = list(zip(rows.gpus, *(rows[key] for key in _MACHINE), strict=True))
    groups = group_by(range(len(machines)), machines.__getitem__)

    def value_range(key: str, indices: list[int]) -> str:
        values = set(map(rows[key].__getitem__, indices)) - {None}
        return units.value_range(key, values) if values else ""

    columns = [
        TextColumn(units.title(key), [machine[position] or "" for machine in groups])
        for position, key in enumerate(("gpu_name", *_MACHINE))
    ]
    columns += [
        TextColumn(units.title(key), [value_range(key, own) for own in groups.values()], True)
        for key in _READINGS
    ]
    return non_empty(
        [*columns, TextColumn("rows", [f"{len(own):,}" for own in groups.values()], numeric=True)]
    )


def runs(rows: Rows) -> list[RunRecord]:
    """Return a record for each run in the table."""
    found = []
    for name, indices in group_by(range(len(rows.table)), rows["run"].__getitem__).items():
        present = {
            key: list(filter(None, dict.fromkeys(map(rows[key].__getitem__, indices))))
            for key in ("started_at", "stop_rule", "source_hash")
        }
        starts = [time.gmtime(start // 10**6) for start in sorted(present["started_at"])[:1]]
        facts = {
            "rows": [f"{len(indices):,}"],
            "started": [time.strftime("%Y-%m-%d %H:%M UTC", start) for start in starts],
            "stop rule": present["stop_rule"],
            "source": present["source_hash"],
            units.title(provenance.COMMIT): provenance.commits(rows, indices),
            "libraries": provenance.libraries(rows, indices),
        }
        texts = {label: units.shorten(", ".join(values), 1000) for label, values in facts.items() if values}
        found.append(RunRecord(name or "unnamed run", texts, rows.commands.get(name, [])))
    return found
