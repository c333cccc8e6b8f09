"""Builds the headline figures of one task on one GPU, each with how it was measured and its marks of doubt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from sweep.analysis import noise, quantities
from sweep.analysis.overview import Overview
from sweep.analysis.pairs import mean_speedups
from sweep.analysis.points import PooledPoint
from sweep.analysis.ranking import Ranking
from sweep.analysis.rows import BASELINE, ENERGY, SPEEDUP
from sweep.analysis.searches import trials
from sweep.model import units
from sweep.report import describe, verdicts
from sweep.report.winners import format_setting

# The warnings that put a figure itself in doubt.
_DOUBTS = (
    "lumpy",
    "weak_check",
    "cache_changed",
    "impossible_rate",
    "doubtful_baseline",
    "shared_gpu",
    "throttled",
)


@dataclass(frozen=True)
class Highlight:
    """A headline figure, with its label, lines of detail, and the points that it comes from."""

    label: str
    value: str
    details: Sequence[str]
    points: Sequence[PooledPoint] = ()

    @property
    def marks(self) -> list[str]:
        """Return the reasons to doubt the figure."""
        codes = {code for point in self.points for code in point.warnings}
        is_unverified = any(point.ok and not point.verified for point in self.points)
        return ["unverified"] * is_unverified + [code for code in _DOUBTS if code in codes]


def highlights(view: Overview) -> Iterator[Highlight]:
    """Yield the headline figures: the verdicts and speed-ups, the gain over the default, the best rate and energy."""
    if view.matches:
        yield from _verdicts(view)
    # The fastest row of a search may be lucky, or belong to a setting that failed later.
    if view.is_search:
        yield from _without_winner(view.without_winner)
        yield from _gain(view.rankings)
        yield from _best_value([r.ranked[0] for r in view.rankings], view.problem_names)
        tried = [point for ranking in (*view.rankings, *view.without_winner) for point in trials(ranking)]
        failed = sum(point.failed for point in tried)
        yield Highlight("settings tried", f"{len(tried):,}", [f"{failed:,} failed"] * bool(failed))
    elif timed := view.leaders if view.has_commits else [point for point in view.points if point.ok]:
        yield from _best_value(timed, view.role.varying)
    if len(view.energy_rankings) == 1:
        (ranking,) = view.energy_rankings
        least = ranking.ranked[0]
        details = [format_setting(least, ranking.varied_axes), "for one run"]
        if ties := ranking.ties():
            details.append(f"ties with {units.count(len(ties), 'other setting')}")
        yield Highlight("least energy", units.format_cell(ENERGY, least.pooled(ENERGY)), details, [least])


def _verdicts(view: Overview) -> Iterator[Highlight]:
    """Yield the worst verdict, and the mean speed-up over each baseline if it has several pairs."""
    worst, several = view.matches[0], len(view.matches) > 1
    point, interval = worst.new, verdicts.speedup_range(worst)
    speedup = f"speed-up {units.format_cell(SPEEDUP, 1 / worst.ratio)}" if worst.ratio else ""
    names = view.problem_names if view.is_search else [n for n in view.role.varying if n != BASELINE]
    yield Highlight(
        f"{'worst ' * several}verdict {units.format_labels(point.labels, [BASELINE])}",
        worst.verdict,
        [f"{speedup}{interval and f' ({interval})'}", units.format_labels(point.labels, names) * several],
        [point],
    )
    # A mean over commits answers no question.
    for mean in [] if view.has_commits else mean_speedups(view.pooled):
        if len(mean.points) > 1:
            details = [
                units.ratio_range(mean.interval),
                f"geometric mean of {len(mean.points):,} pairs",
                describe.alternative_speedups(mean),
                f"{mean.without:,} more got none" * bool(mean.without),
            ]
            label = f"speed-up over {units.format_label(BASELINE, mean.baseline)}"
            yield Highlight(label, units.format_cell(SPEEDUP, mean.mean), details, mean.points)


def _without_winner(rankings: Sequence[Ranking]) -> Iterator[Highlight]:
    """Yield the number of problems in which no setting passed, with the first of them."""
    if rankings:
        first = units.format_labels(rankings[0].points[0].labels, rankings[0].group)
        more = f"and {len(rankings) - 1:,} more" * (len(rankings) > 1)
        yield Highlight("no winner", units.count(len(rankings), "problem"), [first, more])


def _gain(rankings: Sequence[Ranking]) -> Iterator[Highlight]:
    """Yield a search's gain over the default setting, with its interval, or say that there is none."""
    pairs = [(r, r.default) for r in rankings if r.default and r.ratio(r.default)]
    if not pairs:
        return
    points = [point for ranking, default in pairs for point in (*ranking.winning_points(), default)]
    beaten = sum(default is not r.winner and not r.is_tie(default) for r, default in pairs)
    others = len(rankings) - len(pairs)
    lacking = f"the default has no time in {units.count(others, 'other problem')}" * bool(others)
    if all(default is r.winner for r, default in pairs):
        yield Highlight("gain over the default", "none", ["the default is the best setting", lacking], points)
        return
    gain = geometric_mean(r.ratio(default) or 1 for r, default in pairs)
    own = [(1.0, 1.0) if default is r.winner else r.interval(default) for r, default in pairs]
    known = list(filter(None, own))
    interval = own[0] if len(own) == 1 else noise.mean_interval(gain, known) if known == own else None
    figure, ends = units.format_cell(SPEEDUP, gain), units.ratio_range(interval)
    details = [ends if beaten else f"{figure}{ends and f' ({ends})'} is within the noise"]
    if len(pairs) > 1:
        details.append(f"geometric mean of {len(pairs):,} problems; a clear gain in {beaten:,}")
    source = describe.measured_in(pairs[0][0].ranked[0])
    yield Highlight(
        "gain over the default", figure if beaten else "a tie", [*details, lacking, source], points
    )


def _best_value(points: Sequence[PooledPoint], names: Sequence[str]) -> Iterator[Highlight]:
    """Yield the best of these ok points' rates with its time, or the range of their times or latencies."""
    quantity, members, top = quantities.headline(points)
    names = [name for name in names if name != BASELINE]

    def highlight(label: str, point: PooledPoint) -> Highlight:
        error = units.relative_error(point.time_s, *point.interval())
        time = error if quantity is quantities.TIME else f"{units.seconds(point.time_s)} {error}"
        if "lumpy" in point.warnings:
            time += f", but {units.seconds(point.pooled('mean_s'))} on average"
        details = [units.format_labels(point.labels, names), time, describe.how_measured(point)]
        return Highlight(label, units.quantity(quantity.of(point), quantity.units), details, [point])

    cached = " (from L2)" * quantities.is_from_cache(top)
    if len(members) == 1:
        yield highlight(f"{quantity.name}{cached}", top)
    elif quantity.is_rate:
        beyond = " beyond L2" * any(map(quantities.is_from_cache, members))
        yield highlight(f"highest {quantity.name}{cached or beyond}", top)
    else:
        yield highlight(f"lowest {quantity.name}", top)
        yield highlight(f"highest {quantity.name}", max(members, key=quantity.of))
    if (share := quantities.bandwidth_fraction(top)) is not None:
        peak = units.format_cell("peak_bytes_per_second", top.first("peak_bytes_per_second"))
        yield Highlight(
            f"share of peak bandwidth{cached}", units.percent(share), [peak and f"of {peak}"], [top]
        )
