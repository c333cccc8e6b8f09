"""The code and the software that rows came from, and how those of two runs differ."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sweep.analysis.points import PooledPoint
from sweep.analysis.rows import Rows
from sweep.model import units

VERSIONS = ("driver_version", "cuda_version", "cupy_version", "sweep_version")
COMMIT = "sweep.git_commit"


class Difference(NamedTuple):
    what: str
    base: str
    new: str


def commits(rows: Rows, indices: Iterable[int]) -> list[str]:
    """The commits of these rows, shortened, each marked if the task's folder differed from it."""
    states = dict.fromkeys((rows[COMMIT][index], rows["sweep.git_dirty"][index]) for index in indices)
    return [f"{commit[:12]}{' (dirty)' if dirty else ''}" for commit, dirty in states if commit]


def libraries(rows: Rows, indices: Iterable[int]) -> list[str]:
    """The libraries that any of these rows loaded, each with its version."""
    return sorted({library for index in indices for library in rows["sweep.libraries"][index] or ()})


def differences(matched_points: Sequence[tuple[PooledPoint, PooledPoint]]) -> list[Difference]:
    """What is recorded on both sides of these matched points, and is not the same."""
    if not matched_points:
        return []
    base, new = (_facts([couple[side] for couple in matched_points]) for side in (0, 1))
    return [
        Difference(what, base[what], new[what]) for what in base if new.get(what, base[what]) != base[what]
    ]


def _facts(points: Sequence[PooledPoint]) -> dict[str, str]:
    rows, indices = points[0].rows, [index for point in points for index in point.indices]
    facts = defaultdict(set, {units.title(COMMIT): set(commits(rows, indices))})
    for key in VERSIONS:
        facts[units.title(key)] = {rows[key][index] for index in indices} - {None}
    own = {what.casefold() for what, values in facts.items() if values}
    for library in libraries(rows, indices):
        name, _, version = library.partition(" ")
        if name.casefold() not in own:
            facts[name].add(version)
    return {what: ", ".join(sorted(values)) for what, values in facts.items() if values}
