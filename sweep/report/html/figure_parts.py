"""Provides the colours, scales, labels and reference lines that all figures share."""

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sweep.analysis.points import Item, PooledPoint, distinct
from sweep.analysis.quantities import BANDWIDTH, TIME, Quantity, bandwidth_fraction
from sweep.model import units
from sweep.report import describe
from sweep.report.html.document import BREAKS

Figure = dict[str, Any]

# Based on the Okabe-Ito palette, for readers with any common colour blindness. All show on white and on black.
COLOURS = ("#1a80c4", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8a8a", "#b8a800")
# Hollow marks of different shapes show through one another.
SYMBOLS = tuple(
    f"{shape}-open"
    for shape in ("circle", "diamond", "square", "triangle-up", "triangle-down", "x", "cross", "star")
)
REFERENCE_COLOUR = "#7b8494"
_LEGEND_WIDTH = 46  # characters that fit a narrow window


@dataclass(frozen=True)
class Scale:
    """The unit, the range and the reference line that the panels of one chart group share."""

    quantity: Quantity
    divisor: float
    unit: str
    bottom: float
    top: float
    reference: float | None
    reference_label: str

    @classmethod
    def fitting(cls, points: Sequence[PooledPoint], quantity: Quantity) -> "Scale":
        """Return a scale that covers the points' values, their error bars and the peak or baseline."""
        highest = max(map(quantity.of, points))
        divisor, unit = units.unit_for(highest, quantity.units)
        lows, highs = zip(*map(quantity.interval, points), strict=True)
        # Leave room for the error bars, but do not let one very wide interval flatten the chart.
        upper = max(highest, min(max(highs), 1.5 * highest))
        if quantity.is_speedup:
            bottom, top = min(1, *lows), max(1, upper)
            margin = (top - bottom) / 12 or 0.01
            return cls(quantity, divisor, unit, bottom - margin, top + margin, 1, "baseline")
        limited = (point for point in points if quantity is BANDWIDTH and point.first("peak_fraction"))
        peak = next((point.first("peak_bytes_per_second") for point in limited), None)
        label = f"peak {units.quantity(peak, units.BYTE_RATES)}"
        top = (max(upper, peak or 0) or divisor) / divisor
        return cls(quantity, divisor, unit, 0, top, peak and peak / divisor, label)

    @property
    def title(self) -> str:
        return f"{self.quantity.name} ({self.unit})" if self.unit else self.quantity.name

    def values(self, points: Sequence[PooledPoint]) -> list[float]:
        """Return the points' values in this scale's unit."""
        return [_rounded(self.quantity.of(point) / self.divisor) for point in points]

    def error_bars(self, points: Sequence[PooledPoint]) -> dict[str, Any]:
        """Return Plotly error bars for the points' confidence intervals."""
        spans = [(self.quantity.of(point), *self.quantity.interval(point)) for point in points]
        return {
            "array": [_rounded(max(high - value, 0) / self.divisor) for value, _, high in spans],
            "arrayminus": [_rounded(max(value - low, 0) / self.divisor) for value, low, _ in spans],
            "thickness": 1,
            "width": 2,
        }

    def axis(self, headroom: float) -> dict[str, Any]:
        """Return a Plotly axis for this scale, with its range stretched by the factor `headroom`."""
        extent = [self.bottom, self.bottom + (self.top - self.bottom) * headroom]
        return {"title": {"text": self.title}, "range": extent, "tickformat": ",~g"}


def colour_indices(points: Sequence[PooledPoint], name: str) -> dict[Any, int]:
    """Number a label's values. If all of the run's values fit the palette, each has one colour in every chart."""
    own = distinct(points, name)
    values = list(
        dict.fromkeys([*(value for value in dict.fromkeys(points[0].rows[name]) if value is not None), *own])
    )
    return {value: index for index, value in enumerate(values if len(values) <= len(COLOURS) else own)}


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def escape_label(text: str, limit: int = 60) -> str:
    """Shorten and escape text for a label, in which Plotly would otherwise interpret tags and entities."""
    return html.escape(units.shorten(text, limit), quote=False)


def wrap(label: str, width: int) -> list[str]:
    """Shorten a label and split it into lines, without splitting a number."""
    words = (
        BREAKS.sub("\f", word) if len(word) > width else word for word in units.shorten(label, 100).split()
    )
    lines = textwrap.wrap(" ".join(words), width, break_on_hyphens=False, replace_whitespace=False)
    return [line.replace("\f", "") for line in lines]


def legend_name(label: str) -> str:
    return "<br>".join(map(escape_label, wrap(label, _LEGEND_WIDTH)))


def legend_height(traces: Sequence[dict[str, Any]]) -> int:
    """Return the extra height that lets a narrow window show the whole legend, with an entry on each line."""
    return 14 * sum(1 + trace["name"].count("<br>") for trace in traces if trace["showlegend"])


def hover(point: PooledPoint, quantity: Quantity, names: Sequence[str]) -> str:
    """Return a point's tooltip: its labels, and then its measurements or why it failed."""
    lines = [units.format_labels(point.labels, names)]
    if point.ok:
        facts = [f"{units.seconds(point.time_s)} {units.relative_error(point.time_s, *point.interval())}"]
        if quantity is not TIME:
            facts.append(units.quantity(quantity.of(point), quantity.units))
        if (share := bandwidth_fraction(point)) is not None:
            facts.append(f"{units.percent(share)} of peak")
        lines += [", ".join(facts), ", ".join([describe.how_measured(point), *point.warnings])]
    else:
        lines.append(f"{point.status}: {units.failure_reason(point.first('message'))}")
    return "<br>".join(escape_label(line, 120) for line in lines if line)


def reference_line(label: str, x: list[float], y: list[float], dash: str = "dash") -> dict[str, Any]:
    """Return a thin line that is named in the legend, where no data can cover its label and no edge can cut it."""
    return {
        "type": "scatter",
        "mode": "lines",
        "name": legend_name(label),
        "showlegend": True,
        "x": x,
        "y": y,
        "line": {"color": REFERENCE_COLOUR, "width": 1.5, "dash": dash},
        "hoverinfo": "skip",
    }


def downsample(items: list[Item], limit: int) -> list[Item]:
    """Return at most `limit` evenly spaced items, including the first and the last."""
    if len(items) <= limit:
        return items
    return [items[step * (len(items) - 1) // (limit - 1)] for step in range(limit)]
