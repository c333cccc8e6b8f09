"""`dry_run=true` lists a grid's points and which are done, or a search's problems, without measuring."""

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
    """Print each point and repeat of the plan, marking those that are already measured."""
    total = done = 0
    for point, repeat, _, is_done in _jobs(invocation):
        total, done = total + 1, done + is_done
        notes = f" repeat={repeat}" * (point.method.repeats > 1) + "  (done)" * is_done
        print(units.printable(f"{point}{notes}"))
    print(
        f"{units.count(total, 'point')} {_describe_placement(invocation)}: {done:,} done, {total - done:,} to run"
    )


def print_problems(invocation: Invocation) -> None:
    """Print each problem that `sweep tune` would search, with its candidates, and the budget."""
    plan = invocation.plan
    for problem in plan.problems:
        if not (candidates := problem.space.candidates):
            print(units.printable(f"{problem}: the configs of the triton.autotune kernels that it launches"))
            continue
        axes = " ".join(f"{name}={_format_candidates(values)}" for name, values in candidates.items())
        size = math.prod(map(len, candidates.values()))
        print(units.printable(f"{problem}: {axes} ({units.count(size, 'setting')} before constraints)"))
    problems = units.count(len(plan.problems), "problem")
    has_budget = plan.settings.tune.has_budget or any(problem.space.candidates for problem in plan.problems)
    budget = _describe_budget(plan.settings.tune) if has_budget else "every config"
    print(f"{problems} {_describe_placement(invocation)}: {budget} each")


def points_table(invocation: Invocation) -> "pa.Table":
    """Return a table with one row for each planned point and repeat, and no measurements."""
    return _table(invocation, (job[:3] for job in _jobs(invocation)))


def problems_table(invocation: Invocation) -> "pa.Table":
    """Return a table with one row for each problem, without measurements or tuning axes."""
    points = (Point(one.task, one.axes, one.timer, one.method) for one in invocation.plan.problems)
    return _table(invocation, ((point, 0, None) for point in points))


def _table(invocation: Invocation, jobs: Iterable[tuple[Point, int, GpuGroup]]) -> "pa.Table":
    from sweep.results.schema import axis_kinds, rows_to_table

    return rows_to_table([invocation.base_row(*job) for job in jobs], axis_kinds(invocation.plan.axes))


def _describe_placement(invocation: Invocation) -> str:
    each = f", for each {invocation.placement.each} that the cluster has" if invocation.placement.each else ""
    return f"on device={invocation.kind}{each}"


def _format_candidates(values: Sequence[Value]) -> str:
    shown = values if len(values) <= MAX_CANDIDATES_LISTED else [values[0], values[1], "...", values[-1]]
    return ",".join("null" if value is None else units.format_value(value) for value in shown)


def _describe_budget(tune: TuneSettings) -> str:
    if tune.count:
        return f"up to {units.count(tune.count, 'setting')}"
    return f"{tune.seconds:g} s" if tune.seconds else "every valid setting"


def _jobs(invocation: Invocation) -> Iterator[tuple[Point, int, GpuGroup, bool]]:
    """Yield (point, repeat, GPU group, is done) for each planned job.

    With `cluster.each`, a job is done only if it was measured on every GPU model or GPU that the run has seen.
    """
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
