"""Builds the short tables of the page's findings: verdicts, winners, slow values, limits, energy and GPUs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sweep.analysis import findings
from sweep.analysis.limits import Limit, evidence, limit_of
from sweep.analysis.overview import MAX_LISTED, OPEN_LINES, Overview
from sweep.analysis.points import PooledPoint, dimensions, fastest, varies
from sweep.analysis.ranking import Ranking
from sweep.analysis.rows import BASELINE, CPU, ENERGY, TIME
from sweep.model import units
from sweep.report import describe, verdicts
from sweep.report.text import TextColumn, non_empty
from sweep.report.winners import (
    TIES_NOTE,
    format_margin,
    format_setting,
    margins_legend,
    ranking_columns,
    ties_column,
)

MAX_VALUES = 8


@dataclass(frozen=True)
class Listing:
    """A titled table with a note. Rows after the first `open_lines` are collapsed."""

    title: str
    columns: list[TextColumn]
    note: str
    open_lines: int | None = OPEN_LINES


def answers(view: Overview) -> Iterator[Listing]:
    """Yield the tables that answer the run's question."""
    if view.matches:
        yield _verdicts(view)
    if view.rankings:
        yield _winners(view)
    if view.energy_rankings and not (view.rankings and view.rankings[0].by == ENERGY):
        yield _least_energy(view.energy_rankings)


def explanations(view: Overview) -> Iterator[Listing]:
    """Yield the tables that explain the answer."""
    if view.leaders and view.points[0].gpu != CPU:
        yield _limits(view)
    if len(view.effects) > 1:
        yield _slow_values(view)
    if view.is_search and len(view.rankings) == 1 and len(view.rankings[0].winning_points()) > 1:
        yield _winner_measurements(view.rankings[0])


def _verdicts(view: Overview) -> Listing:
    shown = view.matches[:MAX_LISTED]
    names = dimensions([match.new for match in view.matches])
    note = "A speed-up is the baseline's time over the point's. Both times come from the same pair."
    if rest := view.matches[MAX_LISTED:]:
        note += f" Not listed: {verdicts.counts(rest)}. For those, run: sweep compare RUN"
    against = "" if BASELINE in names else units.format_labels(shown[0].new.labels, [BASELINE])
    title = f"Verdicts{against and ' '}{against}{', worst first' * (len(shown) > 1)}"
    # The verdict comes first, where a narrow window still shows it.
    columns = sorted(verdicts.columns(shown, names, is_paired=True), key=lambda c: c.style != "verdict")
    return Listing(title, columns, note)


def _winners(view: Overview) -> Listing:
    listed, role = view.listed, view.role
    shown = listed.rankings
    notes = [margins_legend(shown[0].by)]
    if listed.losses:
        notes.insert(
            0, f"The best depends on the size: it loses in {units.count(listed.losses, 'smaller group')}."
        )
    if any(ranking.is_won_in_play_off for ranking in shown):
        notes.append("The figures are the play-off's.")
    if any(ranking.ties() for ranking in shown):
        notes.append(TIES_NOTE)
    if len(shown) < len(view.rankings):
        over = ",".join(map(units.title, role.tuning))
        notes.append(
            f"For {len(view.rankings) - len(shown):,} more groups, run: sweep best RUN --over {over}"
        )
    scope = " at the largest size" * listed.is_at_largest_size
    if listed.is_by_gain:
        scope += f", largest gain over the {'default' if shown[0].ratio(shown[0].default) else 'next'} first"
    members = [point for ranking in shown for point in ranking.points]
    chosen = [units.title(name) for name in role.tuning if any(name in r.varied_axes for r in shown)]
    shared = units.format_labels(members[0].labels, [n for n in role.varying if not varies(members, n)])
    title = f"Best {', '.join(chosen)}{scope}{shared and f' ({shared})'}"
    return Listing(title, ranking_columns(shown, on_page=True), " ".join(notes))


def _least_energy(rankings: Sequence[Ranking]) -> Listing:
    """Return the table of each problem's setting with the least energy, beside its fastest."""
    shown = rankings[:MAX_LISTED]
    least = [ranking.ranked[0] for ranking in shown]
    quickest = [fastest([p for p in r.ranked if p.is_finalist == r.ranked[0].is_finalist]) for r in shown]
    others = [
        "the same"
        if point is r.winner
        else f"{format_setting(point, r.varied_axes)}, {format_margin(r, point)}"
        for r, point in zip(shown, quickest, strict=True)
    ]
    columns = [
        *describe.problem_columns(least, [name for name in shown[0].group if varies(least, name)]),
        TextColumn(
            "least energy", [format_setting(r.ranked[0], r.varied_axes) for r in shown], style="winner"
        ),
        *(describe.value_column(least, key) for key in (ENERGY, TIME)),
        TextColumn("lowest time, and its extra energy", others, style="prose"),
        TextColumn("notes", [", ".join(ranking.notes()) for ranking in shown], style="prose"),
        ties_column(shown, is_folded=True),
    ]
    over = ",".join(map(units.title, shown[0].over))
    note = (
        "Energy is measured after the timing, over runs back to back. "
        f"{'Only the finalists of the play-off count. ' * least[0].is_finalist}"
        f"For every problem, run: sweep best RUN --over {over} --by energy_j"
    )
    return Listing("Least energy for one run", describe.table(columns, least[0].rows), note)


def _limits(view: Overview) -> Listing:
    """Return the table of what limits each problem."""
    shown = view.leaders[:MAX_LISTED]
    limits = [limit_of(point, view.roofs) for point in view.leaders]
    facts = [evidence(point, view.roofs) or "its measurements show no limit" for point in shown]
    sources = list(map(describe.how_measured, shown))
    is_mixed = len(set(sources)) > 1
    columns = [
        *describe.problem_columns(shown, view.leader_names),
        TextColumn("limited by", limits[:MAX_LISTED], style="limit"),
        TextColumn("evidence", facts, style="prose"),
        describe.value_column(shown, TIME),
        *describe.rate_columns(shown)[:1],
        TextColumn("measured", sources if is_mixed else [], style="prose"),
    ]
    notes = [] if is_mixed else [f"{'All were' if len(shown) > 1 else 'It was'} {sources[0]}."]
    if len(limits) > OPEN_LINES:
        counts = ", ".join(f"{limit} {amount:,}" for limit, amount in Counter(limits).most_common())
        notes.append(f"Of all {len(limits):,}: {counts}.")
    subject = "each problem" if len(limits) > 1 else "the winner" if view.rankings else "this point"
    title = f"What limits {subject}{' at the newest commit' * view.has_commits}"
    if not any(point.first("bytes_processed") or point.first("sweep.flops") for point in shown):
        needs = "Memory and arithmetic can be judged only if the task states bytes_processed or flops."
        if set(limits) == {Limit.UNKNOWN}:
            return Listing(title, [], f"That cannot be told. {needs}")
        notes.append(needs)
    return Listing(title, describe.table(columns, shown[0].rows), " ".join(notes))


def _slow_values(view: Overview) -> Listing:
    """Return the table of how much each tuned axis matters, with the median of each of its values."""
    effects, by = view.effects[:MAX_LISTED], view.rankings[0].by
    medians = [
        [
            f"{units.format_value(value)}: {findings.format_score(score, effect, by)}"
            for value, score in effect.medians.items()
        ]
        for effect in effects
    ]
    columns = [
        TextColumn("kernel", [units.printable(effect.kernel or "") for effect in effects]),
        TextColumn("axis", [units.title(effect.axis) for effect in effects]),
        TextColumn("spread explained", [f"{effect.explained:.0%}" for effect in effects], numeric=True),
        TextColumn(
            f"median {units.title(by)} of each value, best first",
            [" · ".join(values[:MAX_VALUES]) for values in medians],
            style="prose",
            folded=[values[MAX_VALUES:] for values in medians],
        ),
    ]
    notes = ["Spread explained: the share of the variance of the logarithm that the axis accounts for alone."]
    if any(effect.is_relative for effect in effects):
        notes.append(
            "A ratio is to the best of the same problem, over the problems whose winners are listed."
        )
    if view.is_search:
        notes.append("These are the search's own timings, and it tries good values more often.")
    return Listing("Which values are slow", non_empty(columns), " ".join(notes))


def _winner_measurements(ranking: Ranking) -> Listing:
    """Return the table of a search's measurements of its winner, whose figures differ at the power limit."""
    points = sorted(ranking.winning_points(), key=lambda point: point.started_us)
    columns = [
        TextColumn("measured", list(map(describe.how_measured, points))),
        describe.value_column(points, TIME),
        *describe.rate_columns(points),
    ]
    note = "The play-off chooses the winner, and gives the time that best.json holds."
    if len({"power_limited" in point.warnings for point in points}) > 1:
        note += " The search times a short burst, which ends before the power limit lowers the clock."
    return Listing("The winner's measurements", describe.table(columns, points[0].rows), note)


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
        f"{units.format_value(points[0].task)} on each GPU, slowest first", non_empty(columns), note, None
    )
