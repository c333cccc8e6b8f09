"""The page's account of where the rows came from: hardware, versions, runs and commands."""

from dataclasses import dataclass

from sweep.analysis.points import Rows, card_names, group_by
from sweep.model import units
from sweep.report.text import TextColumn, filled
from sweep.results import schema

_IDENTITY = {
    "host": "host",
    "gpu_uuid": "UUID",
    "driver_version": "driver",
    "cuda_version": "CUDA",
    "cupy_version": "CuPy",
    "sweep_version": "sweep",
}
_READINGS = {
    "sm_clock_mhz": "SM clock (MHz)",
    "memory_clock_mhz": "memory clock (MHz)",
    "temperature_c": "°C",
}


@dataclass(frozen=True)
class Run:
    name: str
    summary: str
    commands: list[str]


def hardware(rows: Rows) -> list[TextColumn]:
    """A line for each card and set of versions."""
    keys = list(zip(card_names(rows), *(rows[name] for name in _IDENTITY), strict=True))
    groups = group_by(range(len(keys)), keys.__getitem__)

    def present(name: str) -> list[list[float]]:
        return [[rows[name][i] for i in indices if rows[name][i] is not None] for indices in groups.values()]

    def span(values: list[float]) -> str:
        return " to ".join(f"{value:,}" for value in sorted({min(values), max(values)})) if values else ""

    peaks = [units.quantity(max(v, default=None), units.BYTE_RATES) for v in present("peak_bytes_per_second")]
    titles = ["device", *_IDENTITY.values()]
    return filled(
        [
            *(TextColumn(title, [key[index] or "" for key in groups]) for index, title in enumerate(titles)),
            TextColumn("peak", peaks, numeric=True),
            TextColumn(
                "L2", [f"{v[0] / 2**20:g} MiB" if v else "" for v in present("l2_bytes")], numeric=True
            ),
            *(
                TextColumn(title, list(map(span, present(name))), numeric=True)
                for name, title in _READINGS.items()
            ),
            TextColumn("rows", [f"{len(indices):,}" for indices in groups.values()], numeric=True),
        ]
    )


def runs(rows: Rows) -> list[Run]:
    commands = schema.run_commands(rows.table)
    found = []
    for name, indices in group_by(range(len(rows.table)), rows["run"].__getitem__).items():
        facts = [units.count(len(indices), "row")]
        if times := [time for index in indices if (time := rows["started_at"][index])]:
            facts.append(f"started {min(times):%Y-%m-%d %H:%M} UTC")
        for column, label in (("stop_rule", "stop rule"), ("source_hash", "source")):
            if values := [
                value for value in dict.fromkeys(rows[column][index] for index in indices) if value
            ]:
                facts.append(f"{label} {units.clip(', '.join(values), 300)}")
        found.append(Run(name or "unnamed run", "; ".join(facts), commands.get(name, [])))
    return found
