"""`sweep tune` and `sweep.tune`: plan the problems, search them, and give the winners."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from sweep.cli.without_pandas import start_arrow_without_pandas
from sweep.cluster.connect.connection import relay_ahead
from sweep.config.application import Application
from sweep.config.plan import Plan, make_plan
from sweep.engine.invocation import Invocation
from sweep.errors import UsageError
from sweep.model import units
from sweep.model.point import Point, Value
from sweep.taskfile.lookup import FoundTask

if TYPE_CHECKING:
    import pyarrow as pa

    from sweep.engine.tuning.tuning_run import TuningRun
    from sweep.report.text import Line

MOST_CANDIDATES_LISTED = 8
MOST_CAUSES_LISTED = 10


def tune_command(argv: Sequence[str]) -> int:
    application = Application(argv)
    if application.answer_flags():
        return 0
    invocation = _invocation(application, None)
    if invocation.plan.settings.dry_run:
        _print_problems(invocation)
        return 0

    tuning = _tune(invocation)

    from sweep.engine.tuning.lookup import BEST
    from sweep.report.terminal.best import print_best
    from sweep.report.text import show

    print_best(tuning.rankings)
    unsolved = _without_a_winner(tuning)
    paths = [(f"Results: {tuning.run.path}", "")]
    if any(ranking.winner for ranking in tuning.rankings):
        paths.append((f"Winners: {tuning.run.path / BEST}", ""))
    show([*_failures(tuning), *unsolved, *paths])
    return int(bool(unsolved))


def tune_overrides(arguments: Sequence[str], task: FoundTask | None) -> "pa.Table":
    from sweep.results.schema import axis_kinds, rows_to_table

    invocation = _invocation(Application(arguments), task)
    plan = invocation.plan
    if plan.settings.dry_run:
        points = (
            Point(problem.task, problem.axes, problem.timer, problem.method) for problem in plan.problems
        )
        return rows_to_table(
            [invocation.row_start(point, 0, None) for point in points], axis_kinds(plan.axes)
        )
    return _tune(invocation).run.table


def _tune(invocation: Invocation) -> "TuningRun":
    cluster = invocation.plan.settings.cluster
    with relay_ahead(cluster.address, cluster.workers, invocation.local_gpus):
        from sweep.engine.tuning.tuning_run import TuningRun

        start_arrow_without_pandas()
        tuning = TuningRun(invocation)
        tuning.complete()
    return tuning


def _invocation(application: Application, task: FoundTask | None) -> Invocation:
    plan = make_plan(application, task, tuning=True)
    for variant in (problem.variant for problem in plan.problems if problem.variant):
        raise UsageError(f"a search measures in one way, and {variant} is one of several; give one value")
    return Invocation(application, plan)


# ---- A dry run


def _print_problems(invocation: Invocation) -> None:
    plan = invocation.plan
    for problem in plan.problems:
        candidates = problem.space.candidates
        axes = " ".join(f"{name}={_listed(values)}" for name, values in candidates.items())
        size = math.prod(map(len, candidates.values()))
        print(units.printable(f"{problem}: {axes} ({units.count(size, 'setting')} before constraints)"))
    each = f", for each {invocation.placement.each} that the cluster has" if invocation.placement.each else ""
    print(
        f"{units.count(len(plan.problems), 'problem')} on device={invocation.kind}{each}: {_budget(plan)} each"
    )


def _listed(values: Sequence[Value]) -> str:
    shown = values if len(values) <= MOST_CANDIDATES_LISTED else [values[0], values[1], "...", values[-1]]
    return ",".join("null" if value is None else units.setting(value) for value in shown)


def _budget(plan: Plan) -> str:
    tune = plan.settings.tune
    if tune.count:
        return f"up to {units.count(tune.count, 'setting')}"
    return f"{tune.seconds:g} s" if tune.seconds else "every valid setting"


# ---- After the table of winners


def _failures(tuning: "TuningRun") -> Iterator["Line"]:
    """The settings without a time, by cause. Wrong ones come last, where the eye is."""
    from sweep.analysis.causes import failures
    from sweep.model.status import Status

    causes = failures([point for ranking in tuning.rankings for point in ranking.points])
    over = list(dict.fromkeys(name for ranking in tuning.rankings for name in ranking.over))
    if causes:
        yield "", ""
    if len(causes) > MOST_CAUSES_LISTED:
        yield (
            f"The page lists {units.count(len(causes) - MOST_CAUSES_LISTED, 'more cause')} of failure.",
            "dim",
        )
    for cause in sorted(causes[:MOST_CAUSES_LISTED], key=lambda cause: cause.status == Status.WRONG):
        shared = units.settings(cause.points[0].labels, [name for name in cause.shared if name in over])
        text = f"{units.count(len(cause.points), 'setting')}{shared and f' with {shared}'}: {cause.reason}"
        is_wrong = cause.status == Status.WRONG
        yield (f"WRONG: {text}", "bold red") if is_wrong else (f"{cause.status}: {text}", "")


def _without_a_winner(tuning: "TuningRun") -> list["Line"]:
    unsolved = (tuner for tuner in tuning.tuners if not tuner.winner)
    names = (" on ".join(filter(None, [str(tuner.problem), tuner.lane])) for tuner in unsolved)
    return [(f"No winner for {name}.", "bold red") for name in names]
