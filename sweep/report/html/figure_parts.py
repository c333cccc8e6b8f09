"""What every kind of figure is made of: colours, scales, labels and guide lines."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sweep.analysis.points import Item, PooledPoint
from sweep.analysis.quantities import BANDWIDTH, SPEEDUP, TIME, Measure, bandwidth_share
from sweep.model import units

Figure = dict[str, Any]

# After Okabe and Ito, for readers with any common colour blindness. All show on white and on black.
COLOURS = ("#1a80c4", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8a8a", "#b8a800")
# Hollow marks of different shapes show through one another.
SYMBOLS = tuple(
    f"{shape}-open"
    for shape in ("circle", "diamond", "square", "triangle-up", "triangle-down", "x", "cross", "star")
)
GUIDE = "#7b8494"


@dataclass(frozen=True)
class Scale:
    """The unit, the extent and the line of reference that the panels of one group share."""

    measure: Measure
    divisor: float
    unit: str
    bottom: float
    top: float
    reference: float | None
    reference_label: str

    @classmethod
    def fitting(cls, points: Sequence[PooledPoint], measure: Measure) -> "Scale":
        highest = max(map(measure.of, points))
        divisor, unit = units.unit_for(highest, measure.units)
        lows, highs = zip(*map(measure.interval, points), strict=True)
        # Room for the whiskers, but one wild interval must not flatten the chart.
        reach = max(highest, min(max(highs), 1.5 * highest))
        if measure is SPEEDUP:
            bottom, top = min(1, *lows), max(1, reach)
            margin = (top - bottom) / 12 or 0.01
            return cls(measure, divisor, unit, bottom - margin, top + margin, 1, "baseline")
        limited = (point for point in points if measure is BANDWIDTH and point.first("peak_fraction"))
        peak = next((point.first("peak_bytes_per_second") for point in limited), None)
        label = f"peak {units.quantity(peak, units.BYTE_RATES)}"
        top = (max(reach, peak or 0) or divisor) / divisor
        return cls(measure, divisor, unit, 0, top, peak and peak / divisor, label)

    @property
    def title(self) -> str:
        return f"{self.measure.name} ({self.unit})" if self.unit else self.measure.name

    def values(self, points: Sequence[PooledPoint]) -> list[float]:
        return [_rounded(self.measure.of(point) / self.divisor) for point in points]

    def whiskers(self, points: Sequence[PooledPoint]) -> dict[str, Any]:
        spans = [(self.measure.of(point), *self.measure.interval(point)) for point in points]
        return {
            "array": [_rounded(max(high - value, 0) / self.divisor) for value, _, high in spans],
            "arrayminus": [_rounded(max(value - low, 0) / self.divisor) for value, low, _ in spans],
            "thickness": 1,
            "width": 2,
        }

    def axis(self, headroom: float) -> dict[str, Any]:
        extent = [self.bottom, self.bottom + (self.top - self.bottom) * headroom]
        return {"title": {"text": self.title}, "range": extent, "tickformat": ",~g"}


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def inert(text: str, limit: int = 60) -> str:
    """Text as a label, in which Plotly would otherwise read tags and entities."""
    return html.escape(units.clip(text, limit), quote=False)


def hover(point: PooledPoint, measure: Measure, names: Sequence[str]) -> str:
    lines = [units.settings(point.labels, names)]
    if point.ok:
        facts = [f"{units.seconds(point.time_s)} {units.spread(point.time_s, *point.interval())}"]
        if measure is not TIME:
            facts.append(units.quantity(measure.of(point), measure.units))
        if (share := bandwidth_share(point)) is not None:
            facts.append(f"{units.share(share)} of peak")
        lines += [", ".join(facts), ", ".join([f"timer {point.labels.get('timer')}", *point.warnings])]
    else:
        lines.append(f"{point.status}: {units.reason(point.first('message'))}")
    return "<br>".join(inert(line, 120) for line in lines if line)


def guide(label: str, x: list[float], y: list[float], text_at: int, position: str) -> dict[str, Any]:
    """A labelled line. It is a trace, since a shape's place on a log axis differs between versions of Plotly."""
    return {
        "type": "scatter",
        "mode": "lines+text",
        "x": x,
        "y": y,
        "text": [inert(label) if end == text_at else "" for end in (0, 1)],
        "textposition": position,
        "textfont": {"size": 11},
        "line": {"color": GUIDE, "width": 1, "dash": "dash"},
        "cliponaxis": False,
        "hoverinfo": "skip",
        "showlegend": False,
    }


def thinned(items: list[Item], limit: int) -> list[Item]:
    """At most `limit` items, evenly spaced, with the first and the last."""
    if len(items) <= limit:
        return items
    return [items[step * (len(items) - 1) // (limit - 1)] for step in range(limit)]
