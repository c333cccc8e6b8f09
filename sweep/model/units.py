"""Numbers and a user's values as short, readable text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Units = Sequence[tuple[float, str]]

SECONDS: Units = ((1e-9, "ns"), (1e-6, "us"), (1e-3, "ms"), (1, "s"))
# Bandwidths stop at GB/s, the unit that cards are specified in.
BYTE_RATES: Units = ((1, "B/s"), (1e3, "kB/s"), (1e6, "MB/s"), (1e9, "GB/s"))
ITEM_RATES: Units = ((1, "items/s"), (1e3, "k items/s"), (1e6, "M items/s"), (1e9, "G items/s"))
CYCLES: Units = ((1, "cycles"),)

_TITLES = {"timer_requested": "timer", "timer": "timer used"}


def unit_for(value: float, units: Units) -> tuple[float, str]:
    return next((unit for unit in reversed(units) if abs(value) >= unit[0]), units[0])


def number(value: float) -> str:
    """Four significant digits, and no exponent for the sizes that measurements have."""
    if not math.isfinite(value) or not 1e-4 <= abs(value) < 1e15:
        return f"{value:.4g}"
    decimals = 3 - math.floor(math.log10(abs(float(f"{value:.4g}"))))
    return f"{value:,.{max(decimals, 0)}f}"


def quantity(value: float | None, units: Units) -> str:
    if value is None:
        return ""
    scale, name = unit_for(value, units)
    return f"{number(value / scale)} {name}"


def seconds(value: float | None) -> str:
    return quantity(value, SECONDS)


def rate(bytes_per_second: float | None, items_per_second: float | None) -> str:
    if bytes_per_second:
        return quantity(bytes_per_second, BYTE_RATES)
    return quantity(items_per_second or None, ITEM_RATES)


def share(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.1%}"


def change(ratio: float | None) -> str:
    """A ratio of times: a percentage near 1, a multiple from 2 up."""
    if ratio is None:
        return ""
    if ratio >= 2:
        return f"{ratio:,.2f}x" if ratio < 1e6 else f"{ratio:.1e}x"
    return f"{ratio - 1:+.1%}"


def spread(centre: float | None, low: float | None, high: float | None) -> str:
    """The interval's wider side, rounded up so that it never looks tighter than it is."""
    if not centre or low is None or high is None:
        return ""
    percent = 100 * max(centre - low, high - centre, 0) / centre
    decimals = 2 if percent < 1 else 1 if percent < 10 else 0
    return f"±{math.ceil(round(percent * 10**decimals, 6)) / 10**decimals:.{decimals}f}%"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def printable(text: str) -> str:
    """Control characters spelled out, so that they cannot move a cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def clip(text: str, limit: int) -> str:
    """Keeps both ends, where names that share a prefix or a suffix differ."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}...{text[len(text) - (limit - limit // 2 - 3) :]}"


def as_text(value: object) -> str:
    """One spelling for a value that shares a column with text: 4 and 4.0 are the same setting."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def setting(value: Any) -> str:
    """An axis value as it is typed on the command line."""
    return "-" if value is None else printable(as_text(value))


def metric(value: Any) -> str:
    if isinstance(value, float) and not value.is_integer():
        return number(value)
    return "" if value is None else setting(value)


def title(name: str) -> str:
    return _TITLES.get(name, printable(name))


def settings(labels: Mapping[str, Any], names: Sequence[str]) -> str:
    return " ".join(f"{title(name)}={setting(labels[name])}" for name in names if name in labels)


def reason(message: str | None) -> str:
    """Why a point has no time, in one line: the last of a traceback, else the first."""
    lines = [line.strip() for line in (message or "").splitlines() if line.strip()]
    if not lines:
        return "no reason was recorded"
    is_traceback = any(line.startswith("Traceback (most recent call last)") for line in lines)
    return clip(printable(lines[-1 if is_traceback else 0]), 300)
