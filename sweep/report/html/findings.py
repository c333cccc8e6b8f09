"""What the page leads with, for one task on one card: the best settings and the share of the peak."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

from sweep.analysis.best import Ranking, rank
from sweep.analysis.points import PooledPoint, dimensions, distinct, group_by, split, varies
from sweep.analysis.roles import TIME, by_measure, roles
from sweep.model import units
from sweep.report import describe
from sweep.report.terminal.best import MARGINS, TIES, ranking_columns
from sweep.report.text import TextColumn, filled

MAX_GROUPS = 40
# Further lines are folded, so that one task cannot push the others off the screen.
OPEN_GROUPS = 8
MAX_TIES = 3


@dataclass(frozen=True)
class Highlight:
    label: str
    value: str
    detail: str


@dataclass(frozen=True)
class Listing:
    title: str
    columns: list[TextColumn]
    note: str
    open_rows: int | None = None


def highlights(points: Sequence[PooledPoint]) -> Iterator[Highlight]:
    timed = [point for point in points if point.ok]
    if not timed:
        return
    names = dimensions(points)
    measure, members = max(by_measure(timed).items(), key=lambda item: len(item[1]))
    # A rate out of the cache says nothing about the memory, so it leads only when there is no other.
    from_memory = [point for point in members if "cache_resident" not in point.warnings]
    cached = "" if from_memory else " (from L2)"

    def highlight(label: str, point: PooledPoint) -> Highlight:
        value = units.quantity(measure.of(point), measure.units)
        return Highlight(label, value, units.settings(point.labels, names))

    if len(members) == 1:
        top = members[0]
        yield highlight(f"{measure.name}{cached}", top)
    elif measure.is_rate:
        top = max(from_memory or members, key=measure.of)
        beyond = " beyond L2" if 0 < len(from_memory) < len(members) else cached
        yield highlight(f"highest {measure.name}{beyond}", top)
    else:
        top = min(members, key=measure.of)
        yield highlight(f"lowest {measure.name}", top)
        yield highlight(f"highest {measure.name}", max(members, key=measure.of))
    if measure is not TIME and (measure.is_rate or len(members) == 1):
        yield Highlight("its time", units.seconds(top.time_s), units.spread(top.time_s, *top.interval()))
    if (fraction := top.pooled("peak_fraction")) is not None:
        peak = units.quantity(top.first("peak_bytes_per_second"), units.BYTE_RATES)
        yield Highlight(f"share of peak bandwidth{cached}", units.share(fraction), peak and f"of {peak}")


def best_settings(points: Sequence[PooledPoint], defaults: Mapping[str, Any]) -> Listing | None:
    role = roles(points)
    if not role.tuning:
        return None
    rankings = [r for r in rank(points, role.tuning, defaults) if r.winner and r.contested]
    if not rankings:
        return None
    notes = [MARGINS]
    shown, scope = rankings, ""
    if len(rankings) > MAX_GROUPS:
        shown, upsets = _at_largest_size(rankings, role.sizes)
        scope = " at the largest size" if len(shown) < len(rankings) else ""
        if upsets:
            notes.insert(
                0, f"The best depends on the size: it loses in {units.count(upsets, 'smaller group')}."
            )
    if len(shown) > OPEN_GROUPS:
        shown = sorted(shown, key=lambda r: -(r.ratio(r.default) or r.ratio(r.runner_up) or 0))[:MAX_GROUPS]
        scope += ", largest gain first"
    if any(ranking.ties for ranking in shown):
        notes.append(TIES)
    if len(shown) < len(rankings):
        over = ",".join(map(units.title, role.tuning))
        notes.append(f"For {len(rankings) - len(shown):,} more groups, run: sweep best RUN --over {over}")
    members = [point for ranking in shown for point in ranking.points]
    chosen = [units.title(name) for name in role.tuning if any(name in r.contested for r in shown)]
    shared = units.settings(members[0].labels, [name for name in role.varying if not varies(members, name)])
    title = f"Best {', '.join(chosen)}{scope}{shared and f' ({shared})'}"
    columns = [c for c in filled(ranking_columns(shown, MAX_TIES)) if set(c.cells) != {"not run"}]
    return Listing(title, columns, " ".join(notes), OPEN_GROUPS)


def _at_largest_size(rankings: list[Ranking], sizes: Sequence[str]) -> tuple[list[Ranking], int]:
    """Also the number of smaller groups in which that size's winner loses by more than the noise."""
    others = [name for name in rankings[0].group if name not in sizes]
    largest, upsets = [], 0
    for family in group_by(rankings, lambda ranking: ranking.points[0].key(others)).values():
        top = max(family, key=lambda ranking: ranking.points[0].key(sizes))
        setting = top.ranked[0].key(top.over)
        largest.append(top)
        upsets += sum(any(p.key(r.over) == setting and p not in r.ties for p in r.ranked[1:]) for r in family)
    return largest, upsets


def card_standings(points: Sequence[PooledPoint]) -> Listing | None:
    """For one task whose points ran on each of several cards or models: which is slow."""
    pinned = [point for point in points if point.ok and point.time_s and "pinned_to" in point.labels]
    cards = distinct(pinned, "pinned_to")
    names = [*points[0].rows.axes, "timer_requested", "settings_variant", "run", "timer", "source_hash"]
    common = [group for group in split(pinned, names) if len(group) == len(cards)]
    if len(cards) < 2 or not common:
        return None
    by_card = group_by(
        (point for group in common for point in group), lambda point: point.labels["pinned_to"]
    )
    means = {
        card: geometric_mean(point.time_s or 0 for point in members) for card, members in by_card.items()
    }
    order = sorted(means, key=means.__getitem__, reverse=True)
    hosts = [sorted({host for point in by_card[card] for host in point.values("host")}) for card in order]
    columns = [
        *describe.label_columns([by_card[card][0] for card in order], ["pinned_to", "device"]),
        TextColumn("host", [", ".join(names) for names in hosts]),
        TextColumn(
            "time against the fastest", [units.change(means[c] / means[order[-1]]) for c in order], True
        ),
    ]
    note = f"The geometric mean over the {units.count(len(common), 'point')} timed alike on every card."
    return Listing(f"{units.setting(points[0].task)} on each card, slowest first", filled(columns), note)
