"""Writes history.html: the steps, and a chart of each point over the commits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweep.analysis.history.revisions import baseline_commit
from sweep.analysis.history.segmentation import Step
from sweep.analysis.history.series import Series
from sweep.analysis.history.steps import History
from sweep.analysis.points import group_by
from sweep.analysis.rows import BASELINE, SPEEDUP
from sweep.model import units
from sweep.report import history as words
from sweep.report.html.document import script_json, write_document
from sweep.report.html.figure_parts import escape_label

MAX_CHARTS = 400
MAX_CHART_BYTES = 1_200_000
MAX_STEPS, OPEN_STEPS = 1000, 20


def write_history_page(history: History, path: Path) -> None:
    """Write the page. The points with the worst steps come first, and are the last to be left out."""
    names, steps = words.point_names(history), group_by(history.steps, lambda step: step.series)
    charts: dict[Series, str] = {}
    size = 0
    for series in dict.fromkeys([*steps, *history.series]):
        chart = script_json(_chart(series, steps.get(series, [])))
        size += len(chart)
        if charts and (size > MAX_CHART_BYTES or len(charts) == MAX_CHARTS):
            break
        charts[series] = chart
    tasks = dict.fromkeys(units.format_value(series.labels["task"]) for series in history.series)
    revisions = [[escape_label(one.name), escape_label(one.subject, 100)] for one in history.revisions]
    variables = {
        "title": f"History of {units.shorten(', '.join(tasks), 120)}",
        "summary": list(words.summary(history)),
        "steps": words.step_columns(history.steps[:MAX_STEPS], names),
        "open_steps": OPEN_STEPS,
        "steps_left_out": max(len(history.steps) - MAX_STEPS, 0),
        "captions": [names[series] for series in charts],
        "charts_left_out": len(history.series) - len(charts),
        "history_json": f'{{"revisions":{script_json(revisions)},"charts":[{",".join(charts.values())}]}}',
    }
    write_document(path, "history.html.j2", variables)


def _chart(series: Series, steps: Sequence[Step]) -> dict[str, Any]:
    """Return what history.js draws: the times, or the ratios to a commit if every time has one with it."""
    timed = [point for _, point in series.points if point.ok]
    baselines = {point.labels.get(BASELINE) for point in timed}
    commit = (
        len(baselines) == 1 and all(point.pooled(SPEEDUP) for point in timed) and baseline_commit(timed[0])
    )
    divisor, unit = units.unit_for(max((point.time_s or 0 for point in timed), default=0), units.SECONDS)
    values = [
        (1 / point.pooled(SPEEDUP) if commit else (point.time_s or 0) / divisor) if point.ok else None
        for _, point in series.points
    ]
    return {
        "axis": escape_label(f"time over that of {commit[:7]}") if commit else f"time ({unit})",
        "x": [revision.position for revision, _ in series.points],
        "y": [value and float(f"{value:.5g}") for value in values],
        "steps": [
            {
                "from": step.before.position,
                "to": step.after.position,
                "kind": ("slower" if step.log_ratio > 0 else "faster") if step.blames_code else "environment",
                "label": units.change(step.ratio),
                "detail": escape_label(f"{words.place(step)} {words.cause(step)}", 160),
            }
            for step in steps
        ],
    }
