"""Writes report.html."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from sweep.analysis import causes
from sweep.analysis.best import TuningGroup, rank, split_by_tuning
from sweep.analysis.points import by_task, distinct, group_by, pool
from sweep.analysis.roles import roles, sort_by_shape
from sweep.analysis.rows import Rows
from sweep.model import units
from sweep.report import describe
from sweep.report.html import setup
from sweep.report.html.charts import ChartGroup, plan_charts
from sweep.report.html.document import script_json, write_document
from sweep.report.html.row_table import row_table
from sweep.report.html.summary import Summary, gpu_ranking, summarise

MAX_SECTIONS = 40
MAX_PANELS = 24
MAX_FIGURE_BYTES = 5_000_000
MAX_CAUSES = 20


@dataclass
class Section:
    """The summary and charts of one task on one GPU."""

    name: str  # starts the file name of a saved chart
    summary: Summary
    planned: list[ChartGroup]
    charts: list[dict[str, Any]] = field(default_factory=list)


def write_page(table: pa.Table, path: Path) -> None:
    write_document(path, "page.html.j2", _template_variables(table))


def _template_variables(table: pa.Table) -> dict[str, Any]:
    """Compute the variables of the page's template from a table of results."""
    rows = Rows(table)
    points = pool(rows)
    by_gpu = group_by(points, lambda point: (point.task, point.gpu)).values()
    groups = [tuning for members in by_gpu for tuning in split_by_tuning(members)]
    sections = [_section(tuning) for tuning in groups[:MAX_SECTIONS]]
    figures: list[str] = []
    omissions = []
    for section in sections:
        if left_out := _draw_charts(section, figures, MAX_FIGURE_BYTES // len(sections)):
            heading = units.shorten(section.summary.heading, 100)
            omissions.append(f"{units.count(left_out, 'chart')} of {heading} are not drawn.")
    if len(groups) > len(sections):
        omissions.append(f"{len(groups) - len(sections):,} pairs of task and GPU have no findings or charts.")
    data = row_table(rows)
    tasks = by_task(points)
    return {
        "title": units.shorten(", ".join(map(units.format_value, tasks)), 120) or "No results",
        "gpus": distinct(points, "device"),
        "statuses": Counter(point.status for point in points).most_common(),
        "unverified": sum(point.ok and not point.verified for point in points),
        "sections": sections,
        "gpu_rankings": [listing for task in tasks.values() if (listing := gpu_ranking(task))],
        "failures": causes.failures(points),
        "warning_messages": causes.warning_messages(points),
        "max_causes": MAX_CAUSES,
        "warnings": describe.warnings(points),
        "notices": list(describe.mixed_sources(points)),
        "omissions": [*omissions, *data.omissions],
        "hardware": setup.hardware(rows),
        "runs": setup.runs(rows),
        "figures_json": f"[{','.join(figures)}]",
        "rows_json": data.json,
    }


def _section(tuning: TuningGroup) -> Section:
    """Rank, summarise and plan the charts of one tuning group."""
    points = sort_by_shape(tuning.points)
    role = roles(points, tuning.over)
    rankings = rank(points, role.tuning, tuning.by) if role.tuning else []
    rankings = [ranking for ranking in rankings if ranking.winner and ranking.varied_axes]
    return Section(
        describe.task_and_gpu(points),
        summarise(points, role, rankings),
        list(plan_charts(points, role, rankings)),
    )


def _draw_charts(section: Section, figures: list[str], budget: int) -> int:
    """Draw the section's figures into `figures` as JSON, within `budget` bytes. Return how many did not fit."""
    left_out = 0
    for group in section.planned:
        allowance = budget // len(section.planned)
        panels = []
        for panel in group.panels[:MAX_PANELS]:
            figure = panel.draw()
            text = script_json(figure)
            allowance -= len(text)
            if allowance < 0:
                break
            place = {"index": len(figures), "height": figure["layout"]["height"]}
            panels.append({"title": panel.title, "note": figure.get("note", ""), **place})
            figures.append(text)
        left_out += len(group.panels) - len(panels)
        if panels:
            section.charts.append({"title": group.title, "note": group.note, "panels": panels})
    return left_out
