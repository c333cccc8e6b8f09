"""Run real sweeps inline in milliseconds, and find which rows each one measured."""

import sweep
from commands import QUICK_STOP
from sweep.results.schema import without_time_zones

INLINE = ("device=cpu", "cluster.address=inline", *QUICK_STOP)


def run(*overrides, task=None, out="run"):
    return sweep.run([*INLINE, f"out={out}", *overrides], task)


def starts(table):
    """Return the set of the rows' start times, which identify them."""
    return set(without_time_zones(table)["started_at"].to_pylist())


def new_rows(earlier, later, *names):
    """Return the rows of `later` that are not in `earlier`, as tuples of the named columns."""
    old, rows = starts(earlier), without_time_zones(later).to_pylist()
    return [tuple(row[name] for name in names) for row in rows if row["started_at"] not in old]


def columns(table, *names):
    return list(zip(*table.select(names).to_pydict().values(), strict=True))
