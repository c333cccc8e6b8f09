"""This module parses the right-hand side of an override, or a value in a config file, into a list of values."""

import functools
import glob
import itertools
import math
import os
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from sweep.errors import UsageError, one_line
from sweep.model.numbers import read_number
from sweep.model.units import format_range
from sweep.space.product import MAX_POINTS, too_many_points

KeyValues = dict[str, Sequence[Any]]

FREE_TEXT_KEYS = ("out", "where", "tune.start_from")
_TASK_KEYS = ("task", "baseline.task")

_MAX_NESTING = 30
_RANGE_CALL = re.compile(r"\b(range|geom)\(([^()=]*)\)")
_WRAPPED_RANGE = re.compile(r"(tag\((\w+,)+|\w+\()+range\([^()]*\)[^(]*\)")  # as in sort(range(1,9))
_GRAMMAR = re.compile(r"""^\s*(\w+\(.*\)|\[.*\]|\{.*\})\s*$|\$\{|\\|(^|,)\s*(['"]).*\3\s*(,|$)""")
_QUOTED = r"""'[^'\\]*'|"[^"\\]*\""""
_GLOB_CALL = re.compile(rf"glob\(\s*+(?:{_QUOTED}|[^()]*)\s*\)")
_SIMPLE_ITEM = (
    rf"""{_QUOTED}|{_GLOB_CALL.pattern}|(?:range|geom)\([^()=]*\)|(?:\$\{{[\w.]+\}}|[^,'"\\()\[\]{{}}$])++"""
)
_SIMPLE_LIST = re.compile(rf"\s*+(?:{_SIMPLE_ITEM})\s*+(?:,\s*+(?:{_SIMPLE_ITEM})?+\s*+)*+")
_THOUSANDS = re.compile(r"(?<![\w.:])\d{1,3},0\d\d(?![\w.:])")


def parse_cli_values(key: str, text: str) -> Sequence[Any]:
    """Parse the text after `KEY=` into values. A single integer range stays a `range` and is not expanded.

    Hydra's parser is used only where needed, because it is slow on long lists and reads the label 1.10 as 1.1.
    """
    text = text.strip()
    if key in FREE_TEXT_KEYS:
        return [
            text[1:-1] if re.fullmatch(r"""'[^']*'|"[^"]*\"""", text) else None if text == "null" else text
        ]
    reject_thousands_separators(key, text)
    unbracketed = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    if _SIMPLE_LIST.fullmatch(unbracketed):
        items = list(filter(None, map(str.strip, re.findall(rf"\s*({_SIMPLE_ITEM})", unbracketed))))
        # Among other values of an axis, glob(...) is text, as it was in earlier releases.
        has_files = key in _TASK_KEYS or all(map(_GLOB_CALL.fullmatch, items))
        return _concatenate([_item_values(key, item, has_files) for item in items])
    is_alone = bool(_WRAPPED_RANGE.fullmatch(text))
    expanded = _RANGE_CALL.sub(
        lambda call: _format_for_hydra(_expand_range(key, call[1], call[2]), is_alone), text
    )
    if _GRAMMAR.search(expanded):
        return override_values(parse_override(f"{key}={expanded}"))
    return [parse_scalar(word.strip()) for word in expanded.split(",") if word.strip()] or [text]


def parse_config_values(key: str, value: Any) -> Sequence[Any]:
    """Parse a config file's value into values. A list, or a string in the override grammar, gives several."""
    if isinstance(value, list):
        return _concatenate([_config_item_values(key, item) for item in value])
    is_grammar = isinstance(value, str) and "${" not in value and re.search("[,(]", value)
    return parse_cli_values(key, value) if is_grammar and key not in FREE_TEXT_KEYS else [value]


def parse_scalar(word: str) -> Any:
    """Parse an unquoted word as a number, a boolean or null.

    A word that would not print back unchanged, such as 1.10, stays text for its axis to read.
    """
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", word):
        return int(word)
    if re.fullmatch(r"-?[0-9]+\.[0-9]+", word) and repr(float(word)) == word:
        return float(word)
    return None if word.casefold() == "null" else {"true": True, "false": False}.get(word, word)


def bounded_list(values: Sequence[Any]) -> list[Any]:
    """Convert values to a list. Raise UsageError if there are more than a grid may have."""
    if len(values) > MAX_POINTS:
        raise too_many_points(len(values))
    return list(values)


def reject_thousands_separators(key: str, text: str) -> None:
    """Raise UsageError for a number such as 1,000,000, which would be split into several values."""
    if _THOUSANDS.search(text) and not re.search("['\"]", text):
        example = text.replace(",", "_") if re.fullmatch(r"\d+(,\d{3})+", text) else "1_000_000 for a million"
        raise UsageError(
            f"{key}={text} would be split at each comma into points of their own; write {example}"
        )


def reject_deep_nesting(key: str, text: str) -> None:
    """Raise UsageError for brackets nested deeply enough to overflow the stack in Hydra's or OmegaConf's parser."""
    depths = itertools.accumulate(1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", text))
    if max(depths, default=0) > _MAX_NESTING:
        raise UsageError(f"{key} has brackets nested over {_MAX_NESTING} deep; write a flat list")


def quoted(text: str) -> str:
    """Quote text for Hydra's override grammar."""
    return QuotedString(text, Quote.single).with_quotes()


@functools.cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def parse_override(line: str) -> Override:
    """Parse one override with Hydra's parser. Raise UsageError if it is malformed."""
    reject_deep_nesting(line.partition("=")[0], line)
    try:
        return _parser().parse_overrides([line])[0]
    except HydraException as error:
        cause = one_line(str(error).partition("\nSee http")[0]).rstrip(" ^")
        raise UsageError(f"cannot read '{line.lstrip('+')}' ({cause}); put quotes around odd text") from error


def override_values(override: Override) -> Sequence[Any]:
    """List the values of an override that Hydra has parsed."""
    key, value = override.key_or_group, override.value()
    if isinstance(value, RangeSweep):  # as in range(1,stop=9) and float(range(1,9))
        values = _expand_range(key, "range", f"{value.start},{value.stop},{value.step}")
        return list(map(float, bounded_list(values))) if isinstance(value.step, float) else values
    if override.is_interval_sweep():
        raise UsageError(f"{key} is an interval, which has no points; use range() or geom()")
    if override.is_sweep_override():
        return [item.text if isinstance(item, QuotedString) else item for item in override.sweep_iterator()]
    return value if isinstance(value, list) else [value]


def _format_for_hydra(values: Sequence[Any], is_alone: bool) -> str:
    """Format a range's values for Hydra, which has no geom() and accepts range() only as the whole value."""
    if is_alone and isinstance(values, range):
        return format_range(values)
    return ",".join(map(str, bounded_list(values)))


def _item_values(key: str, item: str, has_files: bool) -> Sequence[Any]:
    """Parse one item of a comma-separated list: a range(), geom() or glob() call, quoted text or a word."""
    if has_files and _GLOB_CALL.fullmatch(item):
        return _matching_files(key, item.removeprefix("glob(").removesuffix(")").strip())
    if call := _RANGE_CALL.fullmatch(item):
        return _expand_range(key, call[1], call[2])
    return [item[1:-1] if item[0] in "'\"" else parse_scalar(item)]


def _config_item_values(key: str, item: Any) -> Sequence[Any]:
    """Expand an item of a YAML list if it is range(), geom() or a task's glob(), and keep any other as it is."""
    is_call = isinstance(item, str) and (_RANGE_CALL.fullmatch(item) or _GLOB_CALL.fullmatch(item))
    return _item_values(key, item, key in _TASK_KEYS) if is_call else [item]


def _matching_files(key: str, argument: str) -> list[str]:
    """List the files that match the argument of glob(), sorted. A task's `:NAME` is added to each file."""
    pattern, name = argument[1:-1] if re.fullmatch(_QUOTED, argument) else argument, ""
    if key in _TASK_KEYS and (named := re.fullmatch(r"(.*)(:\w+)", pattern)):
        pattern, name = named.groups()
    paths = sorted(filter(os.path.isfile, glob.iglob(os.path.expanduser(pattern), recursive=True)))
    if not paths:
        raise UsageError(
            f"{key}=glob({argument}) matches no file; give a pattern from {os.getcwd()}, such as kernels/*.py"
        )
    return [path + name for path in paths]


def _concatenate(lists: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """Concatenate lists of values, within the limit on a grid's size."""
    if len(lists) == 1:
        return lists[0]
    if (count := sum(map(len, lists))) > MAX_POINTS:
        raise too_many_points(count)
    return [value for values in lists for value in values]


def _expand_range(key: str, function: str, arguments: str) -> Sequence[Any]:
    """Expand range() or geom() in exact arithmetic, so that steps of 0.1 reach 0.3."""
    try:
        numbers = [read_number(argument) for argument in arguments.split(",")]
        if max(map(abs, numbers)) > 1e300:
            raise ValueError("a number is too large; stay below 1e300")
        return _arithmetic_range(numbers) if function == "range" else _geometric_range(numbers)
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"{key}={function}({arguments}): {error}") from error


def _arithmetic_range(numbers: Sequence[Fraction]) -> Sequence[Any]:
    if len(numbers) > 3:
        raise ValueError("it has too many arguments; write range(FIRST,END,STEP)")
    first, end, step = [*[Fraction(0)] * (len(numbers) == 1), *numbers, Fraction(1)][:3]
    if not step:
        raise ValueError("it has a step of 0; give another step")
    count = max(math.ceil((end - first) / step), 0)
    is_integer = first.denominator == step.denominator == 1
    if count > (2**62 if is_integer else MAX_POINTS):
        raise ValueError(f"its values are over the limit of {MAX_POINTS:,}; sweep fewer")
    if is_integer and end.denominator == 1:
        return range(int(first), int(end), int(step))
    return [float(first + step * index) for index in bounded_list(range(count))]


def _geometric_range(numbers: Sequence[Fraction]) -> Sequence[Any]:
    first, last, factor = [*numbers, Fraction(2), Fraction(2)][:3]
    if len(numbers) not in (2, 3) or not (1e-300 < first <= last and factor > 1 + 1e-9):
        raise ValueError("it has no points; write geom(FIRST,LAST,FACTOR), rising from above 0")
    count = math.floor((math.log(last) - math.log(first)) / math.log(factor) + 1e-9) + 1
    if count > 10_000:
        raise ValueError(f"it has {count:,} values; use a larger factor")
    is_integer = first.denominator == last.denominator == 1
    steps = (first * factor**power for power in range(count))
    return list(dict.fromkeys(round(s) if is_integer or s.denominator == 1 else float(s) for s in steps))
