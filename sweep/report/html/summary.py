"""Builds the page's summary of one task on one GPU: headline numbers, findings and short tables."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sweep.analysis import findings
from sweep.analysis.overview import Overview
from sweep.analysis.points import distinct, group_by
from sweep.analysis.rows import CPU
from sweep.model import units
from sweep.report import describe
from sweep.report.html import listings
from sweep.report.html.highlights import Highlight, highlights


@dataclass(frozen=True)
class Summary:
    """Everything that the page's Findings section shows for one task on one GPU, in order."""

    name: str  # the task and the GPU, with which the heading starts
    heading: str
    task: str
    gpu: str
    statuses: list[tuple[str, int]]  # each with its number of points
    highlights: list[Highlight]
    answers: list[listings.Listing]
    findings: list[str]
    explanations: list[listings.Listing]
    notes: list[str]


def summarise(view: Overview) -> Summary:
    sentences = [*findings.slow_gpus(view.points), *findings.explain_rankings(view.rankings)]
    if view.rankings:
        sentences += findings.slow_values(view.effects, view.rankings[0].by)
    return Summary(
        describe.task_and_gpu(view.points),
        describe.heading(view.points),
        view.points[0].task,
        view.points[0].gpu,
        Counter(point.status for point in view.points).most_common(),
        list(highlights(view)),
        list(listings.answers(view)),
        sentences,
        list(listings.explanations(view)),
        list(_notes(view)),
    )


def _notes(view: Overview) -> Iterator[str]:
    """Yield caveats about the points, such as mixed timers or an axis that could not be ranked."""
    points, role = view.points, view.role
    timed = [point for point in points if point.ok]
    if points[0].gpu == CPU:
        yield "Measured on the CPU: these times say nothing about a GPU."
    if timed and role.unclear and points[0].task not in points[0].rows.tuning_axes:
        names = ",".join(map(units.title, role.unclear))
        yield (
            f"No winner is named for {names}, since nothing shows that its values do the same work. "
            f"To rank them, declare tune= in the task, or run: sweep best RUN --over {names}"
        )
    for members in group_by(timed, lambda point: point.labels.get("timer_requested")).values():
        if len(timers := distinct(members, "timer")) > 1:
            used = ", ".join(map(units.format_value, timers))
            yield f"These points were timed in different ways ({used}); see the charts' tooltips."
    if len(distinct(timed, "source_hash")) > 1 and not view.has_commits:
        yield "These points come from different versions of the task's source; the table names each row's."
    if any(len(point.indices) > 1 for point in timed):
        yield describe.POOLED_NOTE
    if len(view.pooled) < len(points) and (view.rankings or view.matches):
        yield "The winners and verdicts count the merged runs as repeats, as sweep best and sweep compare do."
