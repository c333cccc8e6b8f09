"""Numbers and a user's values as short, readable text."""

import math
import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from sweep.model.columns import COLUMNS_BY_KEY, KEY_PREFIX

Units = Sequence[tuple[float, str]]

SECONDS: Units = ((1e-9, "ns"), (1e-6, "us"), (1e-3, "ms"), (1, "s"))
# Bandwidths stop at GB/s, the unit that GPUs are specified in.
BYTE_RATES: Units = ((1, "B/s"), (1e3, "kB/s"), (1e6, "MB/s"), (1e9, "GB/s"))
ITEM_RATES: Units = ((1, "items/s"), (1e3, "k items/s"), (1e6, "M items/s"), (1e9, "G items/s"))
FLOP_RATES: Units = ((1, "FLOP/s"), (1e6, "MFLOP/s"), (1e9, "GFLOP/s"), (1e12, "TFLOP/s"))
JOULES: Units = ((1e-6, "uJ"), (1e-3, "mJ"), (1, "J"))
CYCLES: Units = ((1, "cycles"),)
RATIO: Units = ((1, "x"),)
# By the unit that the registry of columns gives.
SCALED = {"s": SECONDS, "bytes/s": BYTE_RATES, "items/s": ITEM_RATES, "FLOP/s": FLOP_RATES, "J": JOULES}

_TRACEBACK = "Traceback (most recent call last):"


def unit_for(value: float, units: Units) -> tuple[float, str]:
    for unit in reversed(units):
        if abs(value) >= unit[0]:
            break
    return unit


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


def size(count: float) -> str:
    """Bytes, in the largest binary unit of which they are a round number."""
    for scale, name in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if count >= scale and not 4 * count % scale:
            return f"{count / scale:g} {name}"
    return f"{count:,.0f} B"


def ratio(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" if 0.01 <= value < 1000 else f"{value:.2g}"


def ratio_range(ends: Sequence[float | None] | None) -> str:
    """An interval of a ratio, with one more decimal where its ends would look the same."""
    if not ends or None in ends:
        return ""
    low, high = map(ratio, ends)
    return " to ".join(f"{end:.4f}" for end in ends) if low == high else f"{low} to {high}"


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.1%}"


def change(factor: float | None) -> str:
    """A ratio of times: a percentage near 1, a multiple from 2 up."""
    if factor is None:
        return ""
    if factor >= 2:
        return f"{factor:,.2f}x" if factor < 1e6 else f"{factor:.1e}x"
    return f"{factor - 1:+.1%}"


def relative_error(centre: float | None, low: float | None, high: float | None) -> str:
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


def shell_quote(word: str) -> str:
    """Quote a word. Control characters are spelt out, in the quotes that Bash and Zsh read them from."""
    if word.isprintable():
        return shlex.quote(word)
    spelt = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelt)}'"


def shorten(text: str, limit: int) -> str:
    """Shorten text in the middle, since names that share a prefix or a suffix differ at the other end."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}...{text[len(text) - (limit - limit // 2 - 3) :]}"


def as_text(value: object) -> str:
    """One spelling for a value that shares a column with text: 4 and 4.0 are the same setting."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def format_value(value: Any) -> str:
    """An axis value as it is typed on the command line."""
    return "-" if value is None else printable(as_text(value))


def format_range(values: range) -> str:
    """A range as it is typed on the command line."""
    return f"range({values.start},{values.stop},{values.step})"


def metric(value: Any) -> str:
    if isinstance(value, float) and not value.is_integer():
        return number(value)
    return "" if value is None else format_value(value)


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return printable(", ".join(value))
    return ("yes" if value else "no") if isinstance(value, bool) else metric(value)


_WRITERS: dict[str, Callable[[Any], str]] = {
    "": _plain,
    "bytes": size,
    "fraction": percent,
    "ratio": lambda value: f"{ratio(value)}x",
    **{unit: partial(quantity, units=scales) for unit, scales in SCALED.items()},
}


def format_cell(key: str, value: Any) -> str:
    """A value of one of our columns in its unit, or of a metric."""
    if value is None or key not in COLUMNS_BY_KEY:
        return metric(value)
    unit = COLUMNS_BY_KEY[key].unit
    return _WRITERS[unit](value) if unit in _WRITERS else f"{metric(value)} {unit}"


def value_range(key: str, values: Collection[float]) -> str:
    """The lowest and the highest of a column's values."""
    return " to ".join(dict.fromkeys(format_cell(key, value) for value in (min(values), max(values))))


def title(key: str) -> str:
    """The heading of one of our columns, or the name of an axis or a metric."""
    return COLUMNS_BY_KEY[key].heading if key in COLUMNS_BY_KEY else printable(key)


def format_labels(labels: Mapping[str, Any], names: Sequence[str]) -> str:
    """These labels as `name=value` words. A column added since format 1 goes by its key, which no axis has."""
    words = ((name if name.startswith(KEY_PREFIX) else title(name), name) for name in names)
    return " ".join(f"{word}={format_value(labels[name])}" for word, name in words if name in labels)


def failure_reason(message: str | None) -> str:
    """Why a point has no time: its message's first line, or in format 1 the line that ends its traceback."""
    text = (message or "").strip("\n")
    if text.startswith(_TRACEBACK):
        text = text.rpartition(_TRACEBACK)[2]
    lines = [line for line in text.splitlines() if line.strip()] or ["no reason was recorded"]
    cause = next((line for line in lines if not line.startswith("  ")), lines[0])
    return shorten(printable(cause.strip()), 300)
