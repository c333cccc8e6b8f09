"""What the page leads with, for one task on one card: the best settings and the share of the peak."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

from sweep.report import describe, units
from sweep.report.best import Ranking, rank
from sweep.report.best_output import MARGINS, ranking_columns
from sweep.report.points import Point, dimensions, distinct, group_by, split
from sweep.report.roles import TIME, by_measure, roles
from sweep.report.text import Column, filled

MAX_GROUPS = 30
MAX_TIES = 3


@dataclass(frozen=True)
class Highlight:
    label: str
    value: str
    detail: str


@dataclass(frozen=True)
class Listing:
    title: str
    columns: list[Column]
    note: str


def highlights(points: Sequence[Point]) -> Iterator[Highlight]:
    timed = [point for point in points if point.ok]
    if not timed:
        return
    names = dimensions(points)
    measure, members = max(by_measure(timed).items(), key=lambda item: len(item[1]))
    # A rate out of the cache says nothing about the memory, so it leads only when there is no other.
    from_memory = [point for point in members if "cache_resident" not in point.warnings]
    cached = "" if from_memory else " (from L2)"

    def highlight(label: str, point: Point) -> Highlight:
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


def best_settings(points: Sequence[Point], defaults: Mapping[str, Any]) -> Listing | None:
    role = roles(points)
    if not role.tuning:
        return None
    rankings = [ranking for ranking in rank(points, role.tuning, defaults) if ranking.winner]
    if not rankings:
        return None
    over = ",".join(map(units.title, role.tuning))
    note = f"{MARGINS} Ties are within the noise of the best."
    shown = rankings if len(rankings) <= MAX_GROUPS else _at_largest_size(rankings, role.sizes)
    scope = " at the largest size" if len(shown) < len(rankings) else ""
    shown = shown[:MAX_GROUPS]
    if len(shown) < len(rankings):
        note += f" For {len(rankings) - len(shown):,} more groups, run: sweep best RUN --over {over}"
    columns = [c for c in filled(ranking_columns(shown, MAX_TIES)) if set(c.cells) != {"not run"}]
    return Listing(f"Best {over.replace(',', ', ')}{scope}", columns, note)


def _at_largest_size(rankings: list[Ranking], sizes: Sequence[str]) -> list[Ranking]:
    others = [name for name in rankings[0].group if name not in sizes]
    families = group_by(rankings, lambda ranking: ranking.points[0].key(others))
    return [max(family, key=lambda ranking: ranking.points[0].key(sizes)) for family in families.values()]


def card_standings(points: Sequence[Point]) -> Listing | None:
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
        Column("host", [", ".join(names) for names in hosts]),
        Column("time against the fastest", [units.change(means[c] / means[order[-1]]) for c in order], True),
    ]
    note = f"The geometric mean over the {units.count(len(common), 'point')} timed alike on every card."
    return Listing(f"{units.setting(points[0].task)} on each card, slowest first", filled(columns), note)
