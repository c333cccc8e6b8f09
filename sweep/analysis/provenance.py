"""Lists the commits and software versions behind rows, and how they differ between two runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sweep.analysis.points import PooledPoint
from sweep.analysis.rows import Rows
from sweep.model import units

VERSIONS = ("driver_version", "cuda_version", "cupy_version", "sweep_version")
COMMIT = "sweep.git_commit"


class Difference(NamedTuple):
    """A commit or software version that differs between the base run and the new run."""

    what: str
    base: str
    new: str


def commits(rows: Rows, indices: Iterable[int]) -> list[str]:
    """Return the short commit hashes of these rows, marked "(dirty)" where the task had uncommitted changes."""
    states = dict.fromkeys((rows[COMMIT][index], rows["sweep.git_dirty"][index]) for index in indices)
    return [f"{commit[:12]}{' (dirty)' if dirty else ''}" for commit, dirty in states if commit]


def libraries(rows: Rows, indices: Iterable[int]) -> list[str]:
    """Return the name and version of each library that any of these rows loaded."""
    return sorted({library for index in indices for library in rows["sweep.libraries"][index] or ()})


def differences(matched_points: Sequence[tuple[PooledPoint, PooledPoint]]) -> list[Difference]:
    """Return the commits and versions that both runs recorded for the matched points and that differ."""
    if not matched_points:
        return []
    base, new = (_commits_and_versions([pair[side] for pair in matched_points]) for side in (0, 1))
    return [
        Difference(what, base[what], new[what]) for what in base if new.get(what, base[what]) != base[what]
    ]


def _commits_and_versions(points: Sequence[PooledPoint]) -> dict[str, str]:
    """Return the commits and software versions of these points as text, keyed by display name."""
    rows, indices = points[0].rows, [index for point in points for index in point.indices]
    listed = ", ".join(sorted(commits(rows, indices)))
    return ({units.title(COMMIT): listed} if listed else {}) | versions(rows, indices)


def versions(rows: Rows, indices: Sequence[int]) -> dict[str, str]:
    """Return the software versions of these rows as text, keyed by display name."""
    found = defaultdict(
        set, {units.title(key): {rows[key][index] for index in indices} - {None} for key in VERSIONS}
    )
    with_column = {key.removesuffix("_version") for key in VERSIONS if found[units.title(key)]}
    for library in libraries(rows, indices):
        name, _, version = library.partition(" ")
        if name.casefold() not in with_column:
            found[name].add(version)
    return {what: ", ".join(sorted(values)) for what, values in found.items() if values}
