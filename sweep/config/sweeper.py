"""The Hydra sweeper. It composes once for each choice of config groups; values are swept without it."""

import itertools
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
    swept_groups: list[str]  # the overrides of config groups that need -m
    stop_rule_overridden: bool
    is_multirun: bool  # by the config's own `hydra.mode`


class GridSweeper(Sweeper):
    def __init__(self, max_batch_size: int | None = None, params: object = None) -> None:
        """Take the settings of Hydra's basic sweeper. `params` is read from each composed config instead."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._loader = hydra_context.config_loader
        self._master = config

    def sweep(self, arguments: list[str]) -> list[Composition]:
        fixed, choices, swept = [], [], []
        for line in arguments:
            override = parse_override(line)
            override.config_loader = self._loader
            if not override.is_sweep_override():
                fixed.append(line)
                continue
            if not (options := override_values(override)):
                raise UsageError(
                    f"the grid is empty, as {line.lstrip('+')} gives no value; give at least one"
                )
            choices.append([f"{override.get_key_element()}='{option}'" for option in options])
            swept += [line.lstrip("+")] * (len(options) > 1)
        stop_rule_overridden = any(line.startswith("stop=") for line in arguments)
        configs = [self._master]
        if choices:
            configs = [
                self._loader.load_sweep_config(self._master, [*fixed, *choice])
                for choice in itertools.product(*choices)
            ]
        return [_composition(config, swept, stop_rule_overridden) for config in configs]


def _composition(config: DictConfig, swept_groups: list[str], stop_rule_overridden: bool) -> Composition:
    plain = cast(dict[str, Any], OmegaConf.to_container(config, enum_to_str=True))
    hydra = plain.pop("hydra")
    params = {key.lstrip("+"): value for key, value in (hydra["sweeper"].get("params") or {}).items()}
    return Composition(plain | params, swept_groups, stop_rule_overridden, hydra["mode"] == "MULTIRUN")
