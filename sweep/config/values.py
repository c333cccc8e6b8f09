"""The right-hand side of an override: from what people type to Hydra's grammar, and from that to values."""

import functools
import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from sweep.errors import UsageError, one_line
from sweep.model.numbers import read_number

MOST_POINTS = 1_000_000
FREE_TEXT_KEYS = ("out", "where")

_RANGE_CALL = re.compile(r"\b(range|geom)\(([^()=]*)\)")
_GRAMMAR = re.compile(r"""^\s*(\w+\(.*\)|\[.*\]|\{.*\})\s*$|\$\{|\\|(^|,)\s*(['"]).*\3\s*(,|$)""")
_BARE = re.compile(r"-?(0|[1-9]\d{0,17})|(?!(?i:nan|inf|true|false)$)[A-Za-z_]\w*|true|false", re.ASCII)
_THOUSANDS = re.compile(r"(?<![\w.])\d{1,3},0\d\d(?![\w.])")


@functools.cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def to_grammar(key: str, text: str) -> str:
    text = text.strip()
    if key in FREE_TEXT_KEYS:
        is_quoted = re.fullmatch(r"""'[^']*'|"[^"]*\"""", text)
        return text if is_quoted or text == "null" else _quoted(text)
    if _THOUSANDS.search(text) and not re.search("['\"]", text):
        example = text.replace(",", "_") if re.fullmatch(r"\d+(,\d{3})+", text) else "1_000_000 for a million"
        raise UsageError(
            f"{key}={text} would be split at each comma into points of their own; write {example}"
        )
    is_alone = bool(re.fullmatch(r"(\w+\()*range\([^()]*\)[^(]*\)|range\([^()]*\)", text))
    text = _RANGE_CALL.sub(lambda call: _range(key, call[1], call[2], is_alone), text)
    if _GRAMMAR.search(text):
        return text
    # Quoted, a word reaches its axis as typed: Hydra would round 1e18, and turn the label 1.10 into 1.1.
    words = [word.strip() for word in text.split(",") if word.strip()] or [text]
    return ",".join(
        word if _BARE.fullmatch(word) or _is_plain_float(word) else _quoted(word) for word in words
    )


def parse_override(line: str) -> Override:
    try:
        return _parser().parse_overrides([line])[0]
    except HydraException as error:
        cause = one_line(str(error).partition("\nSee http")[0]).rstrip(" ^")
        raise UsageError(f"cannot read '{line.lstrip('+')}' ({cause}); put quotes around odd text") from error


def override_values(override: Override) -> Sequence[Any]:
    """A range stays a range, so that it can be counted without being expanded."""
    value = override.value()
    if isinstance(value, RangeSweep):
        assert value.start is not None
        assert value.stop is not None
        if not value.step:
            raise UsageError(f"{override.key_or_group} has a range with a step of 0; give another step")
        count = math.ceil((value.stop - value.start) / value.step)
        if count > MOST_POINTS:
            raise too_many_points(count)
        span = value.range()
        return span if isinstance(span, range) else list(span)
    if override.is_interval_sweep():
        raise UsageError(
            f"{override.key_or_group} is an interval, which has no points; use range() or geom()"
        )
    if override.is_sweep_override():
        return [item.text if isinstance(item, QuotedString) else item for item in override.sweep_iterator()]
    return value if isinstance(value, list) else [value]


def declared_values(key: str, value: Any) -> Sequence[Any]:
    """In a config file, a list or a string in the override grammar gives several values."""
    if isinstance(value, list):
        spans = (declared_values(key, item) if _RANGE_CALL.fullmatch(str(item)) else [item] for item in value)
        return [item for span in spans for item in span]
    if (
        isinstance(value, str)
        and key not in FREE_TEXT_KEYS
        and "${" not in value
        and re.search("[,(]", value)
    ):
        return override_values(parse_override(f"{key}={to_grammar(key, value)}"))
    return [value]


def too_many_points(count: int) -> UsageError:
    return UsageError(f"the grid has {count:,} points, over the limit of {MOST_POINTS:,}; sweep fewer values")


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _is_plain_float(word: str) -> bool:
    return bool(re.fullmatch(r"-?\d+\.\d+", word)) and repr(float(word)) == word


def _range(key: str, function: str, arguments: str, is_alone: bool) -> str:
    """Hydra has no geom(), and takes a range() only as the whole value, so the rest are spelled out."""
    try:
        numbers = [read_number(argument) for argument in arguments.split(",")]
    except ValueError as error:
        raise UsageError(f"{key}={function}({arguments}): {error}") from error
    if function == "range":
        call = f"range({','.join(map(_spelled, numbers))})"
        return call if is_alone else ",".join(map(str, override_values(parse_override(f"{key}={call}"))))
    first, last, factor = [*numbers, Fraction(2), Fraction(2)][:3]
    if len(numbers) not in (2, 3) or not (0 < first <= last < 1e300 and 1 + 1e-9 < factor < 1e300):
        raise UsageError(
            f"{key}=geom({arguments}) has no points; write geom(FIRST,LAST,FACTOR), rising from above 0"
        )
    count = math.floor((math.log(last) - math.log(first)) / math.log(factor) + 1e-9) + 1
    if count > 10_000:
        raise UsageError(f"{key}=geom({arguments}) has {count:,} values; use a larger factor")
    steps = (first * factor**power for power in range(count))
    is_whole = first.denominator == last.denominator == 1
    return ",".join(dict.fromkeys(_spelled(Fraction(round(step)) if is_whole else step) for step in steps))


def _spelled(number: Fraction | int) -> str:
    return str(int(number) if number.denominator == 1 else float(number))
