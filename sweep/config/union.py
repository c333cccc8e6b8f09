"""A composed config as a union of grids, each a flat mapping from keys to their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweep.config.sweeper import Composition
from sweep.config.values import declared_values
from sweep.errors import UsageError
from sweep.measure.stop import RULES

Keys = dict[str, Sequence[Any]]


@dataclass(frozen=True)
class Grid:
    keys: Keys
    own: Sequence[str]  # those written in its entry under `grids`


def grids_of(composition: Composition) -> list[Grid]:
    """The command line goes before a grid, and a grid before the rest of its file."""
    config = dict(composition.config)
    entries = config.pop("grids", [{}])
    is_well_formed = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if "grids" in composition.typed or not (entries and is_well_formed):
        raise UsageError(
            "grids is empty or no list; write one `- {KEY: VALUES}` for each grid, in an experiment"
        )
    typed = _flattened(composition.typed)
    picks = any("task" in entry for entry in entries)
    replaced = typed.keys() - ({"task"} if picks else set())
    shared = _declared({key: value for key, value in config.items() if key not in replaced})
    grids = [Grid(shared | own, list(own)) for own in map(_declared, entries)]
    if composition.rule_was_typed:
        grids = [Grid(_without_other_rules(grid.keys), grid.own) for grid in grids]
    if picks and (picked := _picked(grids, typed.get("task", ()))):
        return [Grid(grid.keys | typed | {"task": names}, grid.own) for grid, names in picked]
    return [Grid(grid.keys | typed, grid.own) for grid in grids]


def _flattened(typed: Keys) -> Keys:
    """`cluster={workers:2}` is `cluster.workers=2`."""
    keys: Keys = {}
    for key, values in typed.items():
        if isinstance(values, range) or not any(isinstance(value, dict) for value in values):
            keys[key] = values
        elif len(values) == 1:
            keys |= _declared({key: values[0]})
        else:
            raise UsageError(f"{key} has several values in braces; sweep its keys, as in {key}.KEY=1,2")
    return keys


def _picked(grids: Sequence[Grid], typed: Sequence[Any]) -> list[tuple[Grid, Sequence[Any]]]:
    """Where grids name their tasks, `task=` picks among them rather than running each on every task."""
    asked = {str(name).casefold() for name in typed}
    named = {str(name).casefold() for grid in grids for name in grid.keys.get("task", ())}
    if not asked or not asked <= named:
        return []
    names = (
        [name for name in grid.keys.get("task", typed) if str(name).casefold() in asked] for grid in grids
    )
    return [(grid, of_grid) for grid, of_grid in zip(grids, names, strict=True) if of_grid]


def _without_other_rules(keys: Keys) -> Keys:
    """An experiment's settings for its own stop rule do not stand in the way of another rule."""
    chosen = RULES.get(str(keys["stop.name"][0])) if "stop.name" in keys else None
    foreign = {f"stop.{field}" for rule in RULES.values() for field in rule.__dataclass_fields__}
    foreign -= {f"stop.{field}" for field in chosen.__dataclass_fields__} if chosen else foreign
    return {key: values for key, values in keys.items() if key not in foreign}


def _declared(config: Mapping[Any, Any], prefix: str = "") -> Keys:
    keys: Keys = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if key in ("stop", "experiment") and not isinstance(value, dict):
            choice = f"`- override /{key}: {value or 'NAME'}`"
            raise UsageError(f"{key} is a config group; choose it under `defaults:` with {choice}")
        if key[:1].isdigit():
            raise UsageError(f"YAML split a value at a comma, before {key}; put the whole value in quotes")
        keys |= _declared(value, f"{key}.") if isinstance(value, dict) else {key: declared_values(key, value)}
    return keys
