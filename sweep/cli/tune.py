"""`sweep tune` and `sweep.tune` plan the problems, search each one and report the winners."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from sweep.cli.dry_run import print_problems, problems_table
from sweep.cli.without_pandas import start_arrow_without_pandas
from sweep.cluster.connect.connection import prestart_ray
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.engine.invocation import Invocation
from sweep.errors import UsageError
from sweep.model import units
from sweep.model.autotune import CONFIG
from sweep.taskfile.loading.lookup import FoundTask

if TYPE_CHECKING:
    import pyarrow as pa

    from sweep.engine.tuning.tuning_run import TuningRun
    from sweep.report.text import Line

MAX_CAUSES_LISTED = 10


def tune_command(argv: Sequence[str]) -> int:
    """Run `sweep tune`. Return 1 if any problem has no winner, and 0 otherwise."""
    application = Application(argv)
    if application.handle_info_flags():
        return 0
    invocation = _plan_tuning(application, None)
    if invocation.plan.settings.dry_run:
        print_problems(invocation)
        return 0

    tuning = _tune(invocation)

    from sweep.engine.tuning.lookup import BEST_FILE
    from sweep.report.terminal.best import print_best
    from sweep.report.text import show

    print_best(tuning.rankings)
    unsolved = _no_winner_lines(tuning)
    paths = [(f"Results: {tuning.run.path}", "")]
    if tuning.stored_winners:
        paths.append((f"Winners: {tuning.run.path / BEST_FILE}", ""))
    if any(ranking.winner and CONFIG in ranking.over for ranking in tuning.rankings):
        paths.append(
            (f"To use them: sweep export {units.shell_quote(str(tuning.run.path))} tuned_configs.py", "")
        )
    show([*_failure_lines(tuning), *unsolved, *paths])
    return int(bool(unsolved))


def tune_overrides(arguments: Sequence[str], task: FoundTask | None) -> "pa.Table":
    """Run the search that the arguments describe, and return its rows."""
    invocation = _plan_tuning(Application(arguments), task)
    if invocation.plan.settings.dry_run:
        return problems_table(invocation)
    return _tune(invocation).run.table


def _tune(invocation: Invocation) -> "TuningRun":
    """Run the search, starting Ray while the slow imports load."""
    cluster = invocation.plan.settings.cluster
    with prestart_ray(cluster.address, cluster.workers, invocation.local_gpus):
        from sweep.engine.tuning.tuning_run import TuningRun

        start_arrow_without_pandas()
        tuning = TuningRun(invocation)
        tuning.execute()
    return tuning


def _plan_tuning(application: Application, task: FoundTask | None) -> Invocation:
    """Plan the problems to tune. Raise UsageError if the config would measure one in several ways."""
    plan = make_plan(application, task, tuning=True)
    for variant in (problem.variant for problem in plan.problems if problem.variant):
        raise UsageError(f"a search measures in one way, and {variant} is one of several; give one value")
    return Invocation(application, plan)


def _failure_lines(tuning: "TuningRun") -> Iterator["Line"]:
    """Yield a line for each cause of failed settings. Wrong results come last, where they are most visible."""
    from sweep.analysis.causes import failures
    from sweep.model.status import Status

    causes = failures([point for ranking in tuning.rankings for point in ranking.points])
    over = list(dict.fromkeys(name for ranking in tuning.rankings for name in ranking.over))
    if causes:
        yield "", ""
    if len(causes) > MAX_CAUSES_LISTED:
        yield (
            f"The page lists {units.count(len(causes) - MAX_CAUSES_LISTED, 'more cause')} of failure.",
            "dim",
        )
    for cause in sorted(causes[:MAX_CAUSES_LISTED], key=lambda cause: cause.status == Status.WRONG):
        shared = units.format_labels(cause.points[0].labels, [name for name in cause.shared if name in over])
        text = f"{units.count(len(cause.points), 'setting')}{shared and f' with {shared}'}: {cause.reason}"
        is_wrong = cause.status == Status.WRONG
        yield (f"WRONG: {text}", "bold red") if is_wrong else (f"{cause.status}: {text}", "")


def _no_winner_lines(tuning: "TuningRun") -> list["Line"]:
    """Return a line for each problem that has no winner."""
    unsolved = (tuner for tuner in tuning.tuners if not tuner.winner)
    names = (" on ".join(filter(None, [str(tuner.problem), tuner.gpu_group])) for tuner in unsolved)
    lines = [(f"No winner for {name}.", "bold red") for name in names]
    lines += [(units.printable(reason.partition("\n")[0]), "bold red") for reason in tuning.unsearched]
    if lines and tuning.stored_winners > sum(bool(tuner.winner) for tuner in tuning.tuners):
        lines.append(("The winners of earlier commands are kept.", ""))
    return lines
