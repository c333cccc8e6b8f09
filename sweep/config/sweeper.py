"""The Hydra sweeper. It composes once for each choice of config groups, and leaves values as lists."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from sweep.config.values import override_values, parse_override
from sweep.errors import UsageError


@dataclass(frozen=True)
class Composition:
    config: dict[str, Any]  # with its interpolations unresolved
    typed: dict[str, Sequence[Any]]  # the command line's values, which go before the config's
    lists: list[str]  # the overrides that need -m
    rule_was_typed: bool
    is_multirun: bool  # by the config's own `hydra.mode`


class GridSweeper(Sweeper):
    def __init__(self, max_batch_size: int | None = None, params: object = None) -> None:
        """Hydra passes its basic sweeper's settings. `params` is read from each composed config instead."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._loader = hydra_context.config_loader
        self._master = config

    def sweep(self, arguments: list[str]) -> list[Composition]:
        fixed, swept_groups, typed, lists = [], [], {}, []
        for line in arguments:
            override = parse_override(line)
            override.config_loader = self._loader
            key, values = override.key_or_group, override_values(override)
            if not values:
                raise UsageError(
                    f"the grid is empty, as {line.lstrip('+')} gives no value; give at least one"
                )
            if len(values) > 1:
                lists.append(line.lstrip("+"))
            if override.is_force_add():
                typed[key] = values
            elif override.is_sweep_override():
                swept_groups.append([f"{override.get_key_element()}='{option}'" for option in values])
            else:
                fixed.append(line)
        rule_was_typed = any(line.startswith("stop=") for line in arguments)
        configs = [self._master]
        # The master has the typed task in place of the file's, which grids that name none inherit.
        if swept_groups or ("task" in typed and "grids" in self._master):
            choices = itertools.product(*swept_groups)
            configs = [self._loader.load_sweep_config(self._master, [*fixed, *choice]) for choice in choices]
        return [_composition(config, typed, lists, rule_was_typed) for config in configs]


def _composition(
    config: DictConfig, typed: dict[str, Sequence[Any]], lists: list[str], rule_was_typed: bool
) -> Composition:
    plain = cast(dict[str, Any], OmegaConf.to_container(config, enum_to_str=True))
    hydra = plain.pop("hydra")
    params = {key.lstrip("+"): value for key, value in (hydra["sweeper"].get("params") or {}).items()}
    return Composition(plain | params, typed, lists, rule_was_typed, hydra["mode"] == "MULTIRUN")
