"""`dry_run=true`: the points, their count and what is done already."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sweep.engine.invocation import Invocation
from sweep.model import units
from sweep.model.job import Lane
from sweep.model.point import Point

if TYPE_CHECKING:
    import pyarrow as pa


def print_dry_run(invocation: Invocation) -> None:
    total = done = 0
    for point, repeat, _, is_done in _jobs(invocation):
        total, done = total + 1, done + is_done
        print(
            f"{units.printable(str(point))}{f' repeat={repeat}' * (point.method.repeats > 1)}{'  (done)' * is_done}"
        )
    each = f", for each {invocation.placement.each} that the cluster has" if invocation.placement.each else ""
    print(
        f"{total:,} point{'s' * (total != 1)} on device={invocation.kind}{each}: {done:,} done, {total - done:,} to run"
    )


def planned_table(invocation: Invocation) -> "pa.Table":
    """Make a row for each point, with no status."""
    from sweep.results.schema import axis_kinds, rows_to_table

    rows = [invocation.row_start(point, repeat, lane) for point, repeat, lane, _ in _jobs(invocation)]
    return rows_to_table(rows, axis_kinds(invocation.plan.axes))


def _jobs(invocation: Invocation) -> Iterator[tuple[Point, int, Lane, bool]]:
    """Say of each job whether it is done: under `each`, on every model or card that the run has met."""
    stored, lanes = None, [invocation.placement.only_lane]
    if invocation.out and invocation.out.is_dir():
        from sweep.engine.resume import StoredRows
        from sweep.results.merge import merge_parts

        rows = merge_parts(invocation.out)
        stored = StoredRows(invocation, rows)
        if invocation.placement.each:
            lanes = rows["pinned_to"].drop_null().unique().to_pylist() or lanes
    for point in invocation.plan.points:
        for repeat in range(point.method.repeats):
            yield (
                point,
                repeat,
                lanes[0],
                all(stored and stored.is_done(point, repeat, lane) for lane in lanes),
            )
