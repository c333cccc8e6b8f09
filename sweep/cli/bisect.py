"""`sweep bisect GOOD BAD OVERRIDES` finds the first commit that is slower."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from sweep.cli.without_pandas import start_arrow_without_pandas
from sweep.cluster.connect.connection import prestart_ray
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.config.revisions import BASELINE_GIT, GIT
from sweep.config.values import quoted
from sweep.engine.invocation import Invocation
from sweep.errors import UsageError
from sweep.model import units
from sweep.search.bisection import MIN_SLOWDOWN, Conclusion, Finding, Slowdown

if TYPE_CHECKING:
    from sweep.engine.bisection_source import PointBisection
    from sweep.engine.resume import StoredRows
    from sweep.report.text import Line

USAGE = "sweep bisect GOOD BAD task=FILE [KEY=VALUE ...]"
_Z_95 = 1.96
_NO_CULPRIT = {
    Finding.SPREAD: "The slowdown is spread over several commits:",
    Finding.UNSURE: "The noise hides which commit is slower; repeats=20 may settle it. So far:",
}


def bisect_command(argv: Sequence[str]) -> int:
    """Run `sweep bisect`. Return 0 if a slowdown was traced to commits, and 1 otherwise."""
    if {"-h", "--help"}.intersection(argv):
        print(f"usage: {USAGE}\n\nFind the first commit after GOOD, up to BAD, at which a point is slower.")
        return 0
    invocation = _plan_bisection(argv)
    plan, cluster = invocation.plan, invocation.plan.settings.cluster
    if plan.settings.dry_run:
        commits = {point.commit for point in plan.candidates}
        for point in {point.series: point for point in plan.candidates}.values():
            print(
                units.printable(
                    f"{dataclasses.replace(point, version=None)}: {units.count(len(commits), 'commit')}"
                )
            )
        return 0

    with prestart_ray(cluster.address, cluster.workers, invocation.local_gpus):
        from sweep.engine.bisection_source import BisectionSource
        from sweep.engine.run import Run
        from sweep.report.text import show

        sources: list[BisectionSource] = []

        def make_source(_: Invocation, stored: "StoredRows") -> BisectionSource:
            sources.append(BisectionSource(plan.candidates, stored.rows()))
            return sources[0]

        start_arrow_without_pandas()
        run = Run(invocation, make_source)
        run.execute()
    bisections = sources[0].bisections
    lines = [line for one in bisections for line in (*_lines(one), ("", ""))]
    show([*((units.printable(text), style) for text, style in lines), (f"Results: {run.path}", "")])
    return int(not any(_conclusion(one).finding in (Finding.CULPRIT, Finding.SPREAD) for one in bisections))


def _plan_bisection(argv: Sequence[str]) -> Invocation:
    """Plan the grid `git=GOOD..BAD baseline.git=GOOD`, of which the bisection measures a few points."""
    if len(argv) < 2 or any("=" in word or ".." in word or word.startswith("-") for word in argv[:2]):
        raise UsageError(f"bisect takes two revisions first, as in `{USAGE}`")
    good, bad, *overrides = argv
    for key in (word.partition("=")[0].strip("+ ") for word in overrides):
        if key == GIT or key.startswith("baseline."):
            raise UsageError(f"bisect chooses the commits and the baseline itself; drop {key}")
    revisions = [f"{GIT}={quoted(f'{good}..{bad}')}", f"{BASELINE_GIT}={quoted(good)}"]
    application = Application(["--multirun", *revisions, *overrides])
    plan = make_plan(application)
    if not all(point.commit for point in plan.points):
        raise UsageError(
            "bisect needs the key git, which the task or the config uses for itself; rename that"
        )
    return Invocation(application, dataclasses.replace(plan, points=[], candidates=plan.points))


def _conclusion(bisection: "PointBisection") -> Conclusion:
    assert isinstance(bisection.step, Conclusion)
    return bisection.step


def _lines(bisection: "PointBisection") -> Iterator["Line"]:
    """Yield the point's name, what its bisection found, and the commits that were skipped."""
    commits, search, (finding, pair) = bisection.commits, bisection.search, _conclusion(bisection)
    point = dataclasses.replace(bisection.points[-1], version=None)
    yield " on ".join(filter(None, [str(point), bisection.gpu_group])), "bold"
    before, after = commits[pair[0]], commits[pair[1]]
    if finding is Finding.FAILED:
        reason = units.failure_reason(bisection.failures[pair].get("message"))
        yield f"{after} cannot be timed against {before}: {reason}", "bold red"
        return
    total = search.slowdown(search.ends)
    if finding is Finding.NO_SLOWDOWN:
        is_faster = total.is_below(0) and total.value < -MIN_SLOWDOWN
        verdict = "The bad commit is faster" if is_faster else "The two ends do not differ beyond the noise"
        yield f"{verdict}: the time changes by {_change(total)} from {before} to {after}.", "bold"
        return
    is_parent = after.parent == before.hash
    step = _change(search.slowdown(pair))
    if finding is not Finding.CULPRIT:
        yield _NO_CULPRIT[finding], "bold"
        if pair[0]:
            yield f"  {_change(search.slowdown((0, pair[0])))} in {commits[0]}..{before}", ""
        yield f"  {step} in {f'{after} {after.subject}' if is_parent else f'{before}..{after}'}", ""
        if after != commits[-1]:
            yield f"  {_change(total.less(search.slowdown((0, pair[1]))))} in {after}..{commits[-1]}", ""
    elif not (pair[0] or is_parent):  # the good commit is on a branch, whose own commits may be the cause
        yield f"The time changes by {step} from {before} to {after}, which is not its child.", "bold"
        yield f"  The cause may be on either branch; bisect again from `git merge-base {before} {after}`.", ""
    elif is_parent:
        yield f"The first slower commit is {after.hash}", "bold"
        yield f"  {after.subject}", ""
        yield f"  Its time is {step} against its parent.", ""
    else:
        yield f"The time changes by {step} in {before}..{after}, at one of these commits:", "bold"
        yield from ((f"  {commit} {commit.subject}", "") for commit in commits[pair[0] + 1 : pair[1] + 1])
    yield f"The time changes by {_change(total)} from {commits[0]} to {commits[-1]}.", ""
    for (_, index), row in sorted(bisection.failures.items()):
        yield f"Skipped {commits[index]}: {units.failure_reason(row.get('message'))}", "dim"


def _change(slowdown: Slowdown) -> str:
    """Format a slowdown as a change in time, with its 95% interval."""
    low, value, high = (math.expm1(slowdown.value + z * slowdown.error) for z in (-_Z_95, 0, _Z_95))
    return f"{value:+.2%} ({low:+.2%} to {high:+.2%})"
