"""This module expands a composed config into grids, each a flat mapping from keys to their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.config.interpolation import references
from sweep.config.namespaced_keys import NAMESPACES, namespaced_keys
from sweep.config.sweeper import Composition
from sweep.config.values import KeyValues, bounded_list, parse_config_values
from sweep.errors import UsageError
from sweep.measure.stop import STOP_RULES


@dataclass(frozen=True)
class GridKeys:
    """The keys and raw values of one grid, merged from the config file and the command line."""

    keys: KeyValues
    own: Sequence[str]  # the keys written in this grid's entry under `grids`
    namespaced: Sequence[str]  # the `baseline.`, `tune.` and `energy.` keys that are not user variables
    replaced_where: str | None  # the config file's `where`, if the command line replaces it
    revisions: Sequence[str | None] = (None,)  # the values of `git`; None is the working tree
    baseline_revision: str | None = None


def expand_grids(compositions: Sequence[Composition], cli: KeyValues) -> list[GridKeys]:
    """List the grids of all composed configs, with the command line's values applied."""
    # Search all the text, because a variable is still a variable in the grids that do not refer to it.
    referenced = set(references(str([cli, *(composition.config for composition in compositions)])))
    return [grid for composition in compositions for grid in _grids_in(composition, cli, referenced)]


def _grids_in(composition: Composition, cli: KeyValues, referenced: set[str]) -> list[GridKeys]:
    """List one config's grids. The command line overrides a grid, and a grid overrides the rest of its file."""
    config = dict(composition.config)
    entries = config.pop("grids", [{}])
    is_well_formed = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if "grids" in cli or not (entries and is_well_formed):
        raise UsageError(
            "grids is empty or no list; write one `- {KEY: VALUES}` for each grid, in an experiment"
        )
    cli_values = _flatten_cli_values(cli)
    names_tasks = any("task" in entry for entry in entries)
    replaced = cli_values.keys() - {"where", *NAMESPACES, *["task"] * names_tasks}
    shared = _flatten_config({key: value for key, value in config.items() if key not in replaced})
    entry_keys = [_flatten_config(entry) for entry in entries]
    file_keys = [shared | own for own in entry_keys]
    if composition.stop_rule_overridden:
        file_keys = [_drop_other_stop_keys(keys) for keys in file_keys]
    selected = _select_tasks(file_keys, cli_values.get("task", ())) if names_tasks else None
    return [
        _grid_keys(keys, list(own), cli_values | ({"task": selected[index]} if selected else {}), referenced)
        for index, (keys, own) in enumerate(zip(file_keys, entry_keys, strict=True))
        if not selected or selected[index]
    ]


def _grid_keys(
    declared: KeyValues, own: Sequence[str], cli_values: KeyValues, referenced: set[str]
) -> GridKeys:
    """Merge one grid's keys from the config file with those from the command line."""
    keys = declared | cli_values
    where = next(iter(declared.get("where", ())), None)
    is_replaced = where and not any(
        "".join(str(where).split()) in "".join(str(text).split()) for text in keys["where"]
    )
    return GridKeys(keys, own, namespaced_keys(keys, declared, referenced), where if is_replaced else None)


def _flatten_cli_values(cli_values: KeyValues) -> KeyValues:
    """Turn `cluster={workers:2}` into `cluster.workers=2`."""
    keys: KeyValues = {}
    for key, values in cli_values.items():
        if isinstance(values, range) or not any(isinstance(value, dict) for value in values):
            keys[key] = values
        elif len(values) == 1:
            keys |= _flatten_config({key: values[0]})
        else:
            raise UsageError(f"{key} has several values in braces; sweep its keys, as in {key}.KEY=1,2")
    return keys


def _select_tasks(grids: Sequence[KeyValues], cli_tasks: Sequence[Any]) -> list[list[Any]] | None:
    """Return, for each grid, its tasks that the command line names.

    Return None if the command line names no task, or names one that no grid has.
    """
    asked = {str(name).casefold() for name in bounded_list(cli_tasks)}
    named = {str(name).casefold() for keys in grids for name in keys.get("task", ())}
    if not asked or not asked <= named:
        return None
    return [[name for name in keys.get("task", cli_tasks) if str(name).casefold() in asked] for keys in grids]


def _drop_other_stop_keys(keys: KeyValues) -> KeyValues:
    """Drop the `stop.` keys of stop rules other than the chosen one, which would reject them."""
    chosen = STOP_RULES.get(str(keys["stop.name"][0])) if "stop.name" in keys else None
    unwanted = {f"stop.{field}" for rule in STOP_RULES.values() for field in rule.__dataclass_fields__}
    unwanted -= {f"stop.{field}" for field in chosen.__dataclass_fields__} if chosen else unwanted
    return {key: values for key, values in keys.items() if key not in unwanted}


def _flatten_config(config: Mapping[Any, Any], prefix: str = "") -> KeyValues:
    """Flatten a nested config into dotted keys, each with its list of values."""
    keys: KeyValues = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if key in ("stop", "experiment") and not isinstance(value, dict):
            choice = f"`- override /{key}: {value or 'NAME'}`"
            raise UsageError(f"{key} is a config group; choose it under `defaults:` with {choice}")
        if key[:1].isdigit():
            raise UsageError(f"YAML split a value at a comma, before {key}; put the whole value in quotes")
        keys |= (
            _flatten_config(value, f"{key}.")
            if isinstance(value, dict)
            else {key: parse_config_values(key, value)}
        )
    return keys
