"""A composed config as a union of grids, each a flat mapping from keys to their values."""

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
    keys: KeyValues
    own: Sequence[str]  # those written in its entry under `grids`
    namespaced: Sequence[
        str
    ]  # those under `baseline.`, `tune.` and `energy.` that are not the user's variables
    replaced_where: str | None  # the file's, when the command line gives another


def grids_of(compositions: Sequence[Composition], command_line: KeyValues) -> list[GridKeys]:
    # From the whole text, since a variable stays one in the grids and overrides that do not refer to it.
    referenced = set(references(str([command_line, *(composition.config for composition in compositions)])))
    return [grid for composition in compositions for grid in _grids(composition, command_line, referenced)]


def _grids(composition: Composition, command_line: KeyValues, referenced: set[str]) -> list[GridKeys]:
    """List a config's grids. The command line goes before a grid, and a grid before the rest of its file."""
    config = dict(composition.config)
    entries = config.pop("grids", [{}])
    is_well_formed = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if "grids" in command_line or not (entries and is_well_formed):
        raise UsageError(
            "grids is empty or no list; write one `- {KEY: VALUES}` for each grid, in an experiment"
        )
    typed = _flattened(command_line)
    picks = any("task" in entry for entry in entries)
    replaced = typed.keys() - {"where", *NAMESPACES, *["task"] * picks}
    shared = _declared({key: value for key, value in config.items() if key not in replaced})
    owns = [_declared(entry) for entry in entries]
    files = [shared | own for own in owns]
    if composition.stop_rule_overridden:
        files = [_without_other_rules(keys) for keys in files]
    picked = _picked(files, typed.get("task", ())) if picks else None
    return [
        _grid_keys(keys, list(own), typed | ({"task": picked[index]} if picked else {}), referenced)
        for index, (keys, own) in enumerate(zip(files, owns, strict=True))
        if not picked or picked[index]
    ]


def _grid_keys(declared: KeyValues, own: Sequence[str], typed: KeyValues, referenced: set[str]) -> GridKeys:
    keys = declared | typed
    where = next(iter(declared.get("where", ())), None)
    is_replaced = where and not any(
        "".join(str(where).split()) in "".join(str(text).split()) for text in keys["where"]
    )
    return GridKeys(keys, own, namespaced_keys(keys, declared, referenced), where if is_replaced else None)


def _flattened(typed: KeyValues) -> KeyValues:
    """Turn `cluster={workers:2}` into `cluster.workers=2`."""
    keys: KeyValues = {}
    for key, values in typed.items():
        if isinstance(values, range) or not any(isinstance(value, dict) for value in values):
            keys[key] = values
        elif len(values) == 1:
            keys |= _declared({key: values[0]})
        else:
            raise UsageError(f"{key} has several values in braces; sweep its keys, as in {key}.KEY=1,2")
    return keys


def _picked(grids: Sequence[KeyValues], typed: Sequence[Any]) -> list[list[Any]] | None:
    """Find each grid's tasks among the typed ones, or None if one is typed that no grid names."""
    asked = {str(name).casefold() for name in bounded_list(typed)}
    named = {str(name).casefold() for keys in grids for name in keys.get("task", ())}
    if not asked or not asked <= named:
        return None
    return [[name for name in keys.get("task", typed) if str(name).casefold() in asked] for keys in grids]


def _without_other_rules(keys: KeyValues) -> KeyValues:
    """Drop an experiment's settings for its own stop rule, which would stand in the way of another rule."""
    chosen = STOP_RULES.get(str(keys["stop.name"][0])) if "stop.name" in keys else None
    foreign = {f"stop.{field}" for rule in STOP_RULES.values() for field in rule.__dataclass_fields__}
    foreign -= {f"stop.{field}" for field in chosen.__dataclass_fields__} if chosen else foreign
    return {key: values for key, values in keys.items() if key not in foreign}


def _declared(config: Mapping[Any, Any], prefix: str = "") -> KeyValues:
    keys: KeyValues = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if key in ("stop", "experiment") and not isinstance(value, dict):
            choice = f"`- override /{key}: {value or 'NAME'}`"
            raise UsageError(f"{key} is a config group; choose it under `defaults:` with {choice}")
        if key[:1].isdigit():
            raise UsageError(f"YAML split a value at a comma, before {key}; put the whole value in quotes")
        keys |= (
            _declared(value, f"{key}.") if isinstance(value, dict) else {key: parse_config_values(key, value)}
        )
    return keys
