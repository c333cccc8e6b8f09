"""Builds the page's summary of one task on one GPU: headline numbers, findings and short tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from sweep.analysis import findings, quantities
from sweep.analysis.best import Ranking
from sweep.analysis.pairs import MeanSpeedup, mean_speedups
from sweep.analysis.points import PooledPoint, dimensions, distinct, group_by, varies
from sweep.analysis.roles import Roles
from sweep.analysis.rows import CPU, SPEEDUP, TIME
from sweep.analysis.searches import axis_importances, trials
from sweep.model import units
from sweep.report import describe
from sweep.report.text import TextColumn, non_empty
from sweep.report.winners import TIES_NOTE, margins_legend, ranking_columns

MAX_LINES = 40
# Further lines are collapsed, so that one task cannot push the others off the screen.
OPEN_LINES = 8
MAX_TIES = 3


@dataclass(frozen=True)
class Highlight:
    """A headline number, with its label and a line of detail."""

    label: str
    value: str
    detail: str


@dataclass(frozen=True)
class Listing:
    """A titled table with a note. Rows after the first `open_lines` are collapsed."""

    title: str
    columns: list[TextColumn]
    note: str
    open_lines: int | None = None


@dataclass(frozen=True)
class Summary:
    """Everything that the page's Findings section shows for one task on one GPU."""

    heading: str
    status_counts: str
    highlights: list[Highlight]
    findings: list[str]
    listings: list[Listing]
    notes: list[str]


def summarise(points: Sequence[PooledPoint], role: Roles, rankings: Sequence[Ranking]) -> Summary:
    """Summarise one task's points on one GPU. Each of `rankings` must have a winner and several settings."""
    is_search = points[0].is_searched and bool(rankings)
    means = mean_speedups(points)
    highlights = [highlight for mean in means for highlight in _speedup_highlights(mean, role.varying)]
    listings = [_speedup_listing(mean) for mean in means if len(mean.points) > 1 and not is_search]
    sentences = [*findings.slow_gpus(points), *findings.explain_rankings(rankings)]
    # The fastest row of a search may be lucky, or belong to a setting that failed later.
    if timed := [r.ranked[0] for r in rankings] if is_search else [point for point in points if point.ok]:
        quantity, members, top = quantities.headline(timed)
        highlights += _highlights(quantity, members, top, [*rankings[0].group] if is_search else role.varying)
        if not rankings:
            leaders = [point for mean in means for point in mean.points] or [top]
            noun = "paired point" if means else "point" if len(timed) == 1 else "leading point"
            sentences += findings.explain_points(leaders, noun + "s" * (len(leaders) > 1))
    if rankings:
        listings.append(_winner_listing(rankings, role))
    if is_search:
        highlights += _search_highlights(rankings)
        if (importances := _importance_listing(rankings)).columns:
            listings.append(importances)
    notes = list(_notes(points, role))
    return Summary(
        describe.heading(points), describe.status_counts(points), highlights, sentences, listings, notes
    )


def _highlights(
    quantity: quantities.Quantity, members: Sequence[PooledPoint], top: PooledPoint, names: Sequence[str]
) -> Iterator[Highlight]:
    """Yield the headline numbers for the best point `top`: its value, time and fraction of peak bandwidth."""

    def highlight(label: str, point: PooledPoint) -> Highlight:
        value = units.quantity(quantity.of(point), quantity.units)
        return Highlight(label, value, units.format_labels(point.labels, names))

    cached = " (from L2)" * quantities.is_from_cache(top)
    if len(members) == 1:
        yield highlight(f"{quantity.name}{cached}", top)
    elif quantity.is_rate:
        beyond = " beyond L2" * any(map(quantities.is_from_cache, members))
        yield highlight(f"highest {quantity.name}{cached or beyond}", top)
    else:
        yield highlight(f"lowest {quantity.name}", top)
        yield highlight(f"highest {quantity.name}", max(members, key=quantity.of))
    if quantity is not quantities.TIME and (quantity.is_rate or len(members) == 1):
        yield Highlight(
            "its time", units.seconds(top.time_s), units.relative_error(top.time_s, *top.interval())
        )
    if (share := quantities.bandwidth_fraction(top)) is not None:
        peak = units.format_cell("peak_bytes_per_second", top.first("peak_bytes_per_second"))
        yield Highlight(f"share of peak bandwidth{cached}", units.percent(share), peak and f"of {peak}")


def _speedup_highlights(mean: MeanSpeedup, names: Sequence[str]) -> Iterator[Highlight]:
    """Yield the mean speed-up as a headline number, and the lowest and highest if there are over two pairs."""
    details = [
        f"geometric mean of {len(mean.points):,} pairs" * (len(mean.points) > 1),
        units.ratio_range(mean.interval) and f"95% interval {units.ratio_range(mean.interval)}",
        describe.alternative_speedups(mean),
        f"{mean.without:,} more got none" * bool(mean.without),
    ]
    label = f"speed-up over {units.format_value(mean.baseline)}"
    yield Highlight(label, units.format_cell(SPEEDUP, mean.mean), "; ".join(filter(None, details)))
    if len(mean.points) > 2:
        for word, point in (("lowest", mean.points[0]), ("highest", mean.points[-1])):
            where = units.format_labels(point.labels, [name for name in names if varies(mean.points, name)])
            yield Highlight(f"{word} speed-up", units.format_cell(SPEEDUP, point.pooled(SPEEDUP)), where)


def _search_highlights(rankings: Sequence[Ranking]) -> Iterator[Highlight]:
    """Yield a search's gain over the default setting and its number of settings tried."""
    tried = [point for ranking in rankings for point in trials(ranking)]
    failed = sum(point.failed for point in tried)
    if gains := [gain for ranking in rankings if (gain := ranking.ratio(ranking.default))]:
        detail = f"geometric mean of {len(gains):,} problems" if len(gains) > 1 else ""
        yield Highlight("gain over the default", units.format_cell(SPEEDUP, geometric_mean(gains)), detail)
    yield Highlight("settings tried", f"{len(tried):,}", f"{failed:,} failed" * bool(failed))


def _speedup_listing(mean: MeanSpeedup) -> Listing:
    """Return the table of speed-ups over one baseline, the lowest first."""
    shown = mean.points[:MAX_LINES]
    columns = [
        *describe.label_columns(shown, dimensions(mean.points)),
        *describe.speedup_columns(shown),
        *(describe.value_column(shown, key) for key in (TIME, "sweep.baseline_s")),
        *describe.rate_columns(shown),
        TextColumn("warnings", [", ".join(point.warnings) for point in shown], style="prose"),
    ]
    note = "The baseline's time over the point's, from timing them interleaved. Above 1 the point is faster."
    if len(shown) < len(mean.points):
        note += f" For {len(mean.points) - len(shown):,} more, run: sweep compare RUN"
    title = f"Speed-up over {units.format_value(mean.baseline)}, lowest first"
    return Listing(title, describe.table(columns, shown[0].rows), note, OPEN_LINES)


def _winner_listing(rankings: Sequence[Ranking], role: Roles) -> Listing:
    """Return the table of winners. If there are too many, it keeps the largest sizes and the largest gains."""
    notes = [margins_legend(rankings[0].by)]
    shown, scope = list(rankings), ""
    if len(rankings) > MAX_LINES:
        shown, losses = findings.at_largest_size(rankings, role.sizes)
        scope = " at the largest size" if len(shown) < len(rankings) else ""
        if losses:
            notes.insert(
                0, f"The best depends on the size: it loses in {units.count(losses, 'smaller group')}."
            )
    if len(shown) > OPEN_LINES:
        shown.sort(key=lambda r: (r.ratio(r.default) or 0, r.ratio(r.runner_up) or 0), reverse=True)
        del shown[MAX_LINES:]
        scope += f", largest gain over the {'default' if shown[0].ratio(shown[0].default) else 'next'} first"
    if any(ranking.ties() for ranking in shown):
        notes.append(TIES_NOTE)
    if len(shown) < len(rankings):
        over = ",".join(map(units.title, role.tuning))
        notes.append(f"For {len(rankings) - len(shown):,} more groups, run: sweep best RUN --over {over}")
    members = [point for ranking in shown for point in ranking.points]
    chosen = [units.title(name) for name in role.tuning if any(name in r.varied_axes for r in shown)]
    shared = units.format_labels(
        members[0].labels, [name for name in role.varying if not varies(members, name)]
    )
    title = f"Best {', '.join(chosen)}{scope}{shared and f' ({shared})'}"
    columns = ranking_columns(shown, MAX_TIES, omit_unrun_default=True)
    return Listing(title, columns, " ".join(notes), OPEN_LINES)


def _importance_listing(rankings: Sequence[Ranking]) -> Listing:
    """Return the table of how much each tuned axis matters."""
    found = axis_importances(rankings)
    columns = [
        TextColumn("axis", [units.title(importance.axis) for importance in found]),
        TextColumn("spread explained", [f"{importance.explained:.0%}" for importance in found], numeric=True),
        TextColumn(
            "another value", [units.change(importance.next_ratio) for importance in found], numeric=True
        ),
    ]
    note = (
        "Spread explained: the share of the variance of the logarithm, among the settings tried, that the axis "
        "accounts for alone. Another value: how much worse the best setting without the winner's value was."
    )
    return Listing("Which axes matter", non_empty(columns), note)


def _notes(points: Sequence[PooledPoint], role: Roles) -> Iterator[str]:
    """Yield caveats about these points, such as mixed timers or an axis that could not be ranked."""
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
    if len(distinct(timed, "source_hash")) > 1:
        yield "These points come from different versions of the task's source; the table names each row's."
    if any(len(point.indices) > 1 for point in timed):
        yield describe.POOLED_NOTE


def gpu_ranking(points: Sequence[PooledPoint]) -> Listing | None:
    """Return a table of the GPUs that ran one task, the slowest first, or None if there are not several."""
    if not (by_gpu := findings.gpu_ranking(points)):
        return None
    hosts = [sorted({host for point in own for host in point.values("host")}) for own, _ in by_gpu]
    ratios = [units.change(mean_s / by_gpu[-1][1]) for _, mean_s in by_gpu]
    columns = [
        *describe.label_columns([own[0] for own, _ in by_gpu], ["pinned_to", "device"]),
        TextColumn("host", [", ".join(names) for names in hosts]),
        TextColumn("time against the fastest", ratios, numeric=True),
    ]
    note = f"The geometric mean over the {units.count(len(by_gpu[0][0]), 'point')} timed alike on every GPU."
    return Listing(
        f"{units.format_value(points[0].task)} on each GPU, slowest first", non_empty(columns), note
    )
