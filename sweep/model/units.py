"""Format numbers and users' values as short, readable text."""

import math
import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from sweep.model.columns import COLUMNS_BY_KEY, KEY_PREFIX
from sweep.model.identity import GIT
from sweep.model.versions import SHORT_HASH

Units = Sequence[tuple[float, str]]

SECONDS: Units = ((1e-9, "ns"), (1e-6, "us"), (1e-3, "ms"), (1, "s"))
# Bandwidths stop at GB/s, the unit that GPUs are specified in.
BYTE_RATES: Units = ((1, "B/s"), (1e3, "kB/s"), (1e6, "MB/s"), (1e9, "GB/s"))
ITEM_RATES: Units = ((1, "items/s"), (1e3, "k items/s"), (1e6, "M items/s"), (1e9, "G items/s"))
FLOP_RATES: Units = ((1, "FLOP/s"), (1e6, "MFLOP/s"), (1e9, "GFLOP/s"), (1e12, "TFLOP/s"))
JOULES: Units = ((1e-6, "uJ"), (1e-3, "mJ"), (1, "J"))
CYCLES: Units = ((1, "cycles"),)
RATIO: Units = ((1, "x"),)
# The keys are values of `Column.unit`.
SCALED = {"s": SECONDS, "bytes/s": BYTE_RATES, "items/s": ITEM_RATES, "FLOP/s": FLOP_RATES, "J": JOULES}

_TRACEBACK = "Traceback (most recent call last):"
_BASELINE = f"{KEY_PREFIX}baseline"
_HOLD_COMMITS = (GIT, _BASELINE)
_FULL_HASH = re.compile(rf"(?:^|(?<=\bgit=))([0-9a-f]{{{SHORT_HASH}}})[0-9a-f]{{28,}}\b")


def unit_for(value: float, units: Units) -> tuple[float, str]:
    """Return the scale and name of the largest unit that does not exceed `value`, or else of the smallest."""
    for unit in reversed(units):
        if abs(value) >= unit[0]:
            break
    return unit


def number(value: float) -> str:
    """Format a number with four significant digits, with an exponent only if it is very large or small."""
    if not math.isfinite(value) or not 1e-4 <= abs(value) < 1e15:
        return f"{value:.4g}"
    decimals = 3 - math.floor(math.log10(abs(float(f"{value:.4g}"))))
    return f"{value:,.{max(decimals, 0)}f}"


def quantity(value: float | None, units: Units) -> str:
    """Format a value in the most suitable of `units`, such as "1.250 ms". None gives an empty string."""
    if value is None:
        return ""
    scale, name = unit_for(value, units)
    return f"{number(value / scale)} {name}"


def seconds(value: float | None) -> str:
    """Format a time in ns, us, ms or s."""
    return quantity(value, SECONDS)


def size(count: float) -> str:
    """Format a byte count in the largest binary unit of which it is a whole number of quarters."""
    for scale, name in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if count >= scale and not 4 * count % scale:
            return f"{count / scale:g} {name}"
    return f"{count:,.0f} B"


def ratio(value: float | None) -> str:
    """Format a ratio with three decimals, or with two significant digits if it is very large or small."""
    if value is None:
        return ""
    return f"{value:.3f}" if 0.01 <= value < 1000 else f"{value:.2g}"


def ratio_range(ends: Sequence[float | None] | None) -> str:
    """Format a ratio's interval as "low to high", with one more decimal if the ends would look equal."""
    if not ends or None in ends:
        return ""
    low, high = map(ratio, ends)
    return " to ".join(f"{end:.4f}" for end in ends) if low == high else f"{low} to {high}"


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.1%}"


def change(factor: float | None) -> str:
    """Format a ratio of times as a signed percentage, or as a multiple if it is 2 or more."""
    if factor is None:
        return ""
    if factor >= 2:
        return f"{factor:,.2f}x" if factor < 1e6 else f"{factor:.1e}x"
    return f"{factor - 1:+.1%}"


def relative_error(centre: float | None, low: float | None, high: float | None) -> str:
    """Format the interval's wider side as ±% of `centre`, rounded up so that it never looks too tight."""
    if not centre or low is None or high is None:
        return ""
    percent = 100 * max(centre - low, high - centre, 0) / centre
    decimals = 2 if percent < 1 else 1 if percent < 10 else 0
    return f"±{math.ceil(round(percent * 10**decimals, 6)) / 10**decimals:.{decimals}f}%"


def count(amount: int, noun: str) -> str:
    """Format a count with its noun, such as "1 row" or "2 rows"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def printable(text: str) -> str:
    """Escape control characters, so that they cannot move the cursor or start a new line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shell_quote(word: str) -> str:
    """Quote a word for a shell. Control characters are escaped inside `$'...'`, which Bash and Zsh read."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of text longer than `limit`, since similar names differ at one end or the other."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}...{text[len(text) - (limit - limit // 2 - 3) :]}"


def as_text(value: object) -> str:
    """Convert a value to canonical text, so that 4 and 4.0 are equal in a text column."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def format_value(value: Any) -> str:
    """Format an axis value as it is typed on the command line."""
    return "-" if value is None else printable(as_text(value))


def format_label(name: str, value: Any) -> str:
    """Format the value of an axis or of another label. Commit hashes in sweep's own labels are abbreviated."""
    text = format_value(value)
    return _FULL_HASH.sub(r"\1", text) if name in _HOLD_COMMITS else text


def format_range(values: range) -> str:
    """Format a range as it is typed on the command line."""
    return f"range({values.start},{values.stop},{values.step})"


def metric(value: Any) -> str:
    """Format a metric's value. Fractional numbers get four significant digits."""
    if isinstance(value, float) and not value.is_integer():
        return number(value)
    return "" if value is None else format_value(value)


def _format_unitless(value: Any) -> str:
    if isinstance(value, list):
        return printable(", ".join(value))
    return ("yes" if value else "no") if isinstance(value, bool) else metric(value)


_FORMATTERS: dict[str, Callable[[Any], str]] = {
    "": _format_unitless,
    "bytes": size,
    "fraction": percent,
    "ratio": lambda value: f"{ratio(value)}x",
    **{unit: partial(quantity, units=scales) for unit, scales in SCALED.items()},
}


def format_cell(key: str, value: Any) -> str:
    """Format a value of the column `key`, with its unit if it is a built-in column."""
    if value is None or key not in COLUMNS_BY_KEY:
        return metric(value)
    unit = COLUMNS_BY_KEY[key].unit
    return _FORMATTERS[unit](value) if unit in _FORMATTERS else f"{metric(value)} {unit}"


def value_range(key: str, values: Collection[float]) -> str:
    """Format the lowest and highest of a column's values as "low to high", or as one value if they look equal."""
    return " to ".join(dict.fromkeys(format_cell(key, value) for value in (min(values), max(values))))


def title(key: str) -> str:
    """Return the heading of a built-in column, or the printable name of an axis or a metric."""
    return COLUMNS_BY_KEY[key].heading if key in COLUMNS_BY_KEY else printable(key)


def format_labels(labels: Mapping[str, Any], names: Sequence[str]) -> str:
    """Format the labels in `names` as `name=value` words.

    A baseline reads "against impl=cublas". Another column added after format 1 is shown by its key, so that it
    cannot be mistaken for an axis. A point that has a commit has no axis named `git`.
    """

    def start(name: str) -> str:
        if name == _BASELINE:
            return "against "
        return f"{name if name.startswith(KEY_PREFIX) and name != GIT else title(name)}="

    return " ".join(start(name) + format_label(name, labels[name]) for name in names if name in labels)


def failure_reason(message: str | None) -> str:
    """Return the one-line cause in a failed row's message. In format 1 it is the line after the traceback."""
    text = (message or "").strip("\n")
    if text.startswith(_TRACEBACK):
        text = text.rpartition(_TRACEBACK)[2]
    lines = [line for line in text.splitlines() if line.strip()] or ["no reason was recorded"]
    cause = next((line for line in lines if not line.startswith("  ")), lines[0])
    return shorten(printable(cause.strip()), 300)
