"""`dry_run=true`: the points, their count and what is done already."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sweep.cli.call import Call
from sweep.cluster.schedule import Lane
from sweep.point import Point

if TYPE_CHECKING:
    import pyarrow as pa


def print_dry_run(call: Call) -> None:
    total = done = 0
    for point, repeat, _, is_done in _jobs(call):
        total, done = total + 1, done + is_done
        print(f"{point}{f' repeat={repeat}' * (point.method.repeats > 1)}{'  (done)' * is_done}")
    each = f", for each {call.placement.each} that the cluster has" if call.placement.each else ""
    print(
        f"{total:,} point{'s' * (total != 1)} on device={call.kind}{each}: {done:,} done, {total - done:,} to run"
    )


def planned_table(call: Call) -> "pa.Table":
    """A row for each point, with no status."""
    from sweep.results.schema import axis_kinds, rows_to_table

    rows = [call.row_start(point, repeat, lane) for point, repeat, lane, _ in _jobs(call)]
    return rows_to_table(rows, axis_kinds(call.plan.axes))


def _jobs(call: Call) -> Iterator[tuple[Point, int, Lane, bool]]:
    """Under `each`, a point is done when it is on every model or card that the run has met."""
    rows, lanes = None, [call.placement.only_lane]
    if call.out and call.out.is_dir():
        from sweep.results.merge import merge_parts

        rows = merge_parts(call.out)
        if call.placement.each:
            lanes = rows["pinned_to"].drop_null().unique().to_pylist() or lanes
    is_done = call.done_in(rows)
    for point in call.plan.points:
        for repeat in range(point.method.repeats):
            yield point, repeat, lanes[0], all(is_done(point, repeat, lane) for lane in lanes)
