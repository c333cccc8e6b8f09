"""This module parses the command line into flags and overrides that Hydra accepts."""

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import NoReturn

from sweep.config.hydra_internals import get_args_parser
from sweep.config.values import KeyValues, parse_cli_values, parse_override, quoted
from sweep.errors import UsageError, suggest
from sweep.taskfile.loading.lookup import BUILT_IN

SUBCOMMANDS = ("tune", "bisect", "tasks", "report", "best", "compare", "history", "export", "doctor")
_OVERRIDE = re.compile(r"(?P<prefix>~|\+{0,2})(?P<key>[^=\s]+)\s*(=(?P<text>.*))?", re.DOTALL)
_BUILT_IN_GROUPS = ("stop", "experiment")


def parse_flags(argv: Sequence[str]) -> tuple[argparse.Namespace, argparse.ArgumentParser]:
    """Parse the arguments with Hydra's parser, and return the flags and the parser."""

    def raise_usage_error(message: str) -> NoReturn:
        raise UsageError(f"{message}; see sweep --help")

    parser = get_args_parser()
    parser.error = raise_usage_error  # type: ignore[method-assign]
    flags = parser.parse_intermixed_args(argv)
    flags.overrides = _rejoin_words(flags.overrides)
    return flags, parser


def _rejoin_words(words: Sequence[str]) -> list[str]:
    """Rejoin `dtype=double, uint` and `n = 5`, which the shell splits at their spaces."""
    lines: list[str] = []
    for word in filter(None, map(str.strip, words)):
        continues = bool(lines) and lines[-1].endswith((",", "=")) and "=" not in word
        if continues or (lines and word.startswith((",", "="))):
            lines[-1] += word
        else:
            lines.append(word)
    return lines


def split_override(line: str) -> tuple[str, str, str]:
    """Split an override into its prefix, its key and the text of its value."""
    match = _OVERRIDE.fullmatch(line)
    if not match or (match["text"] is None and match["prefix"] != "~"):
        if line.casefold() in BUILT_IN or line.endswith(".py"):
            raise UsageError(f"'{line}' is not KEY=VALUE; did you mean 'task={line}'?")
        if line.casefold() in SUBCOMMANDS:
            raise UsageError(f"'{line}' is a subcommand; put it first, as in `sweep {line.casefold()} ...`")
        remedy = suggest(
            line, SUBCOMMANDS, f"quote a value with spaces, or start with {', '.join(SUBCOMMANDS)}"
        )
        raise UsageError(f"'{line}' is neither KEY=VALUE nor a subcommand in first place; {remedy}")
    return match["prefix"], match["key"], match["text"] or ""


def separate_overrides(
    lines: Sequence[str], groups: Mapping[str, Sequence[str]]
) -> tuple[list[str], KeyValues]:
    """Separate the overrides that Hydra needs for composing from the plain values, whose keys `make_plan` checks."""
    overrides: dict[str, str] = {}
    values: KeyValues = {}
    for line in lines:
        prefix, key, text = split_override(line)
        if key in overrides or key in values:
            raise UsageError(
                f"the key '{key}' is given twice; give it once, with -m and commas for several values"
            )
        if key in ("hydra/launcher", "hydra/sweeper"):
            raise UsageError(f"{key} cannot be replaced; choose where points run with cluster.address")
        if key in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
            raise UsageError(f"{key} is not used; name the run's folder with out=")
        if prefix == "~" or key.startswith(("hydra.", "hydra/")) or "@" in key:
            overrides[key] = line
        elif not text.strip():
            raise UsageError(f"the key '{key}' has no value; write {key}=VALUE")
        elif key in groups:
            overrides[key] = (
                f"{'' if key in _BUILT_IN_GROUPS else prefix}{key}={_check_options(key, text, groups[key])}"
            )
        else:
            values[key] = parse_cli_values(key, text)
            if not values[key]:
                raise UsageError(f"the grid is empty, as {key}={text} gives no value; give at least one")
    kept = [line for line in overrides.values() if line != "experiment=null"]  # Hydra rejects this one
    for line in kept:
        parse_override(line)
    return kept, values


def _check_options(group: str, text: str, known: Sequence[str]) -> str:
    """Check the options given for a config group, and spell them as Hydra expects."""
    if "(" in text and text.rstrip().endswith(")"):
        return text
    by_folded = {name.casefold(): name for name in known} | ({} if group == "stop" else {"null": "null"})
    options = []
    for given in filter(None, (word.strip("'\" []") for word in text.split(","))):
        word = "null" if given.casefold() == "none" else given.removesuffix(".yaml")
        if word not in known and word.casefold() not in by_folded:
            where = "" if group == "stop" else ", in conf/ or as a .yaml file under --config-dir"
            raise UsageError(f"no {group} is named '{given}'{where}; {suggest(word, known)}")
        options.append(word if word in known else by_folded[word.casefold()])
    return ",".join(option if option.isidentifier() else quoted(option) for option in dict.fromkeys(options))
