"""report.html: one file, with its scripts inside, that opens offline."""

import importlib.util
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa

from sweep.analysis.points import CPU, PooledPoint, Rows, by_task, distinct, group_by, pool
from sweep.errors import SweepError
from sweep.model import units
from sweep.report import describe
from sweep.report.html import environment, findings
from sweep.report.html.charts import plan_charts
from sweep.report.html.row_table import row_table, script_json
from sweep.results import schema
from sweep.results.files import replacing

MAX_SECTIONS = 40
MAX_PANELS = 24
MAX_FIGURE_BYTES = 5_000_000
MAX_PROBLEMS = 20

_ASSETS = Path(__file__).parent


@dataclass
class Section:
    """One task on one card."""

    heading: str
    tally: str
    highlights: list[findings.Highlight]
    best: findings.Listing | None
    notes: list[str]
    charts: list[dict[str, Any]] = field(default_factory=list)


def write_page(table: pa.Table, path: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"clip": units.clip, "count": units.count}
    assets = {name: (_ASSETS / name).read_text("utf-8") for name in ("page.css", "charts.js", "table.js")}
    page = templates.get_template("page.html.j2").render(_content(table), assets=assets, plotly=_plotly())
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _plotly() -> str:
    """Found without importing the package, which is slow."""
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise SweepError("the report needs Plotly, which is not installed; run pip install plotly")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")


def _content(table: pa.Table) -> dict[str, Any]:
    rows = Rows(table)
    points = pool(rows)
    groups = list(group_by(points, lambda point: (point.task, point.card)).values())
    shown = groups[:MAX_SECTIONS]
    defaults = schema.axis_defaults(table)
    sections = [_section(members, defaults.get(members[0].task, {})) for members in shown]
    figures: list[str] = []
    omissions = []
    for section, members in zip(sections, shown, strict=True):
        if left_out := _add_charts(section, members, figures, MAX_FIGURE_BYTES // len(shown)):
            omissions.append(
                f"{units.count(left_out, 'chart')} of {units.clip(section.heading, 100)} are not drawn."
            )
    if len(groups) > len(shown):
        omissions.append(f"{len(groups) - len(shown):,} pairs of task and card have no findings or charts.")
    data = row_table(rows)
    problems = describe.problems(points)
    tasks = by_task(points)
    return {
        "title": units.clip(", ".join(map(units.setting, tasks)), 120) or "No results",
        "cards": distinct(points, "device"),
        "statuses": Counter(point.status for point in points).most_common(),
        "unverified": sum(point.ok and not point.verified for point in points),
        "sections": sections,
        "standings": [listing for task in tasks.values() if (listing := findings.card_standings(task))],
        "problems": problems[:MAX_PROBLEMS],
        "other_problems": sum(len(problem.points) for problem in problems[MAX_PROBLEMS:]),
        "warnings": describe.warnings(points),
        "notices": list(describe.mixed_sources(points)),
        "omissions": [*omissions, *data.omissions],
        "hardware": environment.hardware(rows),
        "runs": environment.runs(rows),
        "figures_json": f"[{','.join(figures)}]",
        "rows_json": data.json,
    }


def _section(points: list[PooledPoint], defaults: dict[str, Any]) -> Section:
    return Section(
        describe.heading(points),
        describe.tally(points),
        list(findings.highlights(points)),
        findings.best_settings(points, defaults),
        list(_notes(points)),
    )


def _notes(points: Sequence[PooledPoint]) -> Iterator[str]:
    timed = [point for point in points if point.ok]
    if points[0].card == CPU:
        yield "Measured on the CPU: these times say nothing about a GPU."
    for members in group_by(timed, lambda point: point.labels.get("timer_requested")).values():
        if len(timers := distinct(members, "timer")) > 1:
            used = ", ".join(map(units.setting, timers))
            yield f"These points were timed in different ways ({used}); see the charts' tooltips."
    if len(distinct(timed, "source_hash")) > 1:
        yield "These points come from different versions of the task's source; the table names each row's."
    if any(len(point.indices) > 1 for point in timed):
        yield "A time is the geometric mean of its repeats' medians, and its interval spans all of theirs."


def _add_charts(section: Section, points: list[PooledPoint], figures: list[str], budget: int) -> int:
    """Append the figures that fit, and return how many did not."""
    left_out = 0
    groups = plan_charts(points)
    for group in groups:
        allowance = budget // len(groups)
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
