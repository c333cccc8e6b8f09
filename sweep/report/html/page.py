"""Writes report.html."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from sweep.analysis import causes
from sweep.analysis.best import TuningGroup, split_by_tuning
from sweep.analysis.compare import Comparison, judge_pairs
from sweep.analysis.overview import MAX_LISTED, Overview
from sweep.analysis.points import PooledPoint, by_task, distinct, group_by, pool
from sweep.analysis.rows import BASELINE, Rows
from sweep.model import units
from sweep.model.identity import GIT
from sweep.report import describe, verdicts
from sweep.report.html import setup
from sweep.report.html.charts import ChartGroup, plan_charts
from sweep.report.html.document import script_json, write_document
from sweep.report.html.listings import Listing, gpu_ranking
from sweep.report.html.row_table import filter_term, row_table
from sweep.report.html.summary import Summary, summarise
from sweep.report.text import non_empty
from sweep.results import schema

MAX_SECTIONS = 40
MAX_PANELS = 24
MAX_FIGURE_BYTES = 5_000_000
MAX_CAUSES = 20
MAX_HISTORY_ROWS = 5000


@dataclass
class Section:
    """The summary and charts of one task on one GPU."""

    summary: Summary
    planned: list[ChartGroup]
    charts: list[dict[str, Any]] = field(default_factory=list)


def write_page(table: pa.Table, path: Path) -> None:
    write_document(path, "page.html.j2", _template_variables(table))


def _template_variables(table: pa.Table) -> dict[str, Any]:
    """Compute the variables of the page's template from a table of results."""
    rows = Rows(table)
    points = pool(rows)
    # `best` and `compare` count merged runs as repeats. Pooling again is slow, and matters only if they overlap.
    overlaps = len(set(zip(rows["run"], rows["point_id"], strict=True))) > len(set(rows["point_id"]))
    pooled = pool(rows, across_runs=True) if overlaps else points
    comparison = judge_pairs(pooled if rows.has(BASELINE) else [], schema.unmeasured_rows(table))
    groups = _tuning_groups(points)
    sections = list(_sections(groups, _tuning_groups(pooled) if overlaps else groups, comparison))
    figures: list[str] = []
    omissions = []
    for section in sections:
        if left_out := _draw_charts(section, figures, MAX_FIGURE_BYTES // len(sections)):
            heading = units.shorten(section.summary.heading, 100)
            omissions.append(f"{units.count(left_out, 'chart')} of {heading} are not drawn.")
    if len(groups) > len(sections):
        omissions.append(f"{len(groups) - len(sections):,} pairs of task and GPU have no findings or charts.")
    failures, warning_messages = causes.failures(points), causes.warning_messages(points)
    data = row_table(rows, [*failures[:MAX_CAUSES], *warning_messages[:MAX_CAUSES]])
    tasks = by_task(points)
    return {
        "title": units.shorten(", ".join(map(units.format_value, tasks)), 120) or "No results",
        "gpus": distinct(points, "device"),
        "statuses": Counter(point.status for point in points).most_common(),
        "unverified": sum(point.ok and not point.verified for point in points),
        "verdict": comparison.matches and verdicts.summary(comparison),
        "regressed": comparison.regressed,
        "verdict_notes": [
            *verdicts.legend(comparison),
            *(f"The comparison {text}." for text in comparison.warnings),
        ],
        "steps": _steps(rows, table),
        "sections": sections,
        "gpu_rankings": [listing for task in tasks.values() if (listing := gpu_ranking(task))],
        "failures": failures,
        "warning_messages": warning_messages,
        "reason_column": data.reason_column,
        "filter_term": filter_term,
        "max_causes": MAX_CAUSES,
        "warnings": describe.warnings(points),
        "notices": list(describe.mixed_sources(points)),
        "omissions": [*omissions, *data.omissions],
        "hardware": setup.hardware(rows),
        "runs": setup.runs(rows),
        "figures_json": f"[{','.join(figures)}]",
        "rows_json": data.json,
    }


def _tuning_groups(points: list[PooledPoint]) -> dict[Hashable, TuningGroup]:
    """Split points by task, GPU model and way of tuning, under keys that do not depend on the pooling."""
    return {
        (*place, tuning.over, tuning.by, tuning.points[0].is_searched): tuning
        for place, members in group_by(points, lambda point: (point.task, point.gpu)).items()
        for tuning in split_by_tuning(members)
    }


def _sections(
    groups: dict[Hashable, TuningGroup], pooled: dict[Hashable, TuningGroup], comparison: Comparison
) -> Iterator[Section]:
    """Summarise the first groups and plan their charts. Those with the worst verdicts come first."""
    of_point = {match.new: match for match in comparison.matches}
    comparisons = sum(match.interval is not None for match in comparison.matches)
    members = {key: pooled[key].points if key in pooled else [] for key in groups}
    matches = {
        key: [of_point[p] for p in members[key] if p in of_point] if of_point else [] for key in groups
    }
    order = sorted(groups, key=lambda key: min((m.severity for m in matches[key]), default=(math.inf, 0)))
    for key in order[:MAX_SECTIONS]:
        view = Overview(groups[key], members[key], matches[key])
        yield Section(summarise(view), list(plan_charts(view, comparisons)))


def _steps(rows: Rows, table: pa.Table) -> Listing | None:
    """Return the steps that `sweep history` finds, if the rows come from several commits."""
    if len(set(rows[GIT])) < 2:
        return None
    title, advice = "Changes over the commits", "For a chart of each point, run: sweep history RUN"
    if len(table) > MAX_HISTORY_ROWS:
        return Listing(title, [], "For the commits at which a point changed, run: sweep history RUN")
    from sweep.analysis.history.steps import find_history  # loads SciPy
    from sweep.report import history as words

    history = find_history(table, schema.commits(table))
    columns = words.step_columns(history.steps[:MAX_LISTED], words.point_names(history))
    return Listing(title, non_empty(columns), " ".join([*words.summary(history), advice]))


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
