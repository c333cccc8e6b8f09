"""`dry_run=true`: a grid's points and what is done already, or a search's problems."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from sweep.config.settings import TuneSettings
from sweep.engine.invocation import Invocation
from sweep.model import units
from sweep.model.job import GpuGroup
from sweep.model.point import Point, Value

if TYPE_CHECKING:
    import pyarrow as pa

MAX_CANDIDATES_LISTED = 8


def print_dry_run(invocation: Invocation) -> None:
    total = done = 0
    for point, repeat, _, is_done in _jobs(invocation):
        total, done = total + 1, done + is_done
        notes = f" repeat={repeat}" * (point.method.repeats > 1) + "  (done)" * is_done
        print(units.printable(f"{point}{notes}"))
    print(f"{units.count(total, 'point')} {_place(invocation)}: {done:,} done, {total - done:,} to run")


def print_problems(invocation: Invocation) -> None:
    plan = invocation.plan
    for problem in plan.problems:
        candidates = problem.space.candidates
        axes = " ".join(f"{name}={_listed(values)}" for name, values in candidates.items())
        size = math.prod(map(len, candidates.values()))
        print(units.printable(f"{problem}: {axes} ({units.count(size, 'setting')} before constraints)"))
    problems = units.count(len(plan.problems), "problem")
    print(f"{problems} {_place(invocation)}: {_budget(plan.settings.tune)} each")


def points_table(invocation: Invocation) -> "pa.Table":
    """Make a row for each point, with no status."""
    return _table(invocation, (job[:3] for job in _jobs(invocation)))


def problems_table(invocation: Invocation) -> "pa.Table":
    """Make a row for each problem, with no status and no tuning axes."""
    points = (Point(one.task, one.axes, one.timer, one.method) for one in invocation.plan.problems)
    return _table(invocation, ((point, 0, None) for point in points))


def _table(invocation: Invocation, jobs: Iterable[tuple[Point, int, GpuGroup]]) -> "pa.Table":
    from sweep.results.schema import axis_kinds, rows_to_table

    return rows_to_table([invocation.base_row(*job) for job in jobs], axis_kinds(invocation.plan.axes))


def _place(invocation: Invocation) -> str:
    each = f", for each {invocation.placement.each} that the cluster has" if invocation.placement.each else ""
    return f"on device={invocation.kind}{each}"


def _listed(values: Sequence[Value]) -> str:
    shown = values if len(values) <= MAX_CANDIDATES_LISTED else [values[0], values[1], "...", values[-1]]
    return ",".join("null" if value is None else units.format_value(value) for value in shown)


def _budget(tune: TuneSettings) -> str:
    if tune.count:
        return f"up to {units.count(tune.count, 'setting')}"
    return f"{tune.seconds:g} s" if tune.seconds else "every valid setting"


def _jobs(invocation: Invocation) -> Iterator[tuple[Point, int, GpuGroup, bool]]:
    """Say of each job whether it is done: under `each`, on every model or GPU that the run has met."""
    stored, gpu_groups = None, [invocation.placement.default_gpu_group]
    if invocation.out and invocation.out.is_dir():
        from sweep.engine.resume import StoredRows
        from sweep.results.merge import merge_parts

        rows = merge_parts(invocation.out)
        stored = StoredRows(invocation, rows)
        if invocation.placement.each:
            gpu_groups = rows["pinned_to"].drop_null().unique().to_pylist() or gpu_groups
    for point in invocation.plan.points:
        for repeat in range(point.method.repeats):
            is_done = all(stored and stored.is_done(point, repeat, gpu_group) for gpu_group in gpu_groups)
            yield point, repeat, gpu_groups[0], is_done
