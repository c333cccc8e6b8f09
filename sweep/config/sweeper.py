"""The Hydra sweeper composes one config for each choice of config groups. Axis values are swept without it."""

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
    """One composed config as plain data, with facts about the overrides that produced it."""

    config: dict[str, Any]  # with its interpolations unresolved
    swept_groups: list[str]  # the overrides of config groups that need -m
    stop_rule_overridden: bool
    is_multirun: bool  # by the config's own `hydra.mode`


class GridSweeper(Sweeper):
    """A Hydra sweeper that returns the composed configs instead of launching jobs."""

    def __init__(self, max_batch_size: int | None = None, params: object = None) -> None:
        """Accept and ignore the arguments of Hydra's basic sweeper. `params` is read from each composed config."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._loader = hydra_context.config_loader
        self._base_config = config

    def sweep(self, arguments: list[str]) -> list[Composition]:
        """Compose one config for each combination of the swept config groups."""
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
        configs = [self._base_config]
        if choices:
            configs = [
                self._loader.load_sweep_config(self._base_config, [*fixed, *choice])
                for choice in itertools.product(*choices)
            ]
        return [_to_composition(config, swept, stop_rule_overridden) for config in configs]


def _to_composition(config: DictConfig, swept_groups: list[str], stop_rule_overridden: bool) -> Composition:
    """Convert a Hydra config to plain data, merging `hydra.sweeper.params` into its keys."""
    plain = cast(dict[str, Any], OmegaConf.to_container(config, enum_to_str=True))
    hydra = plain.pop("hydra")
    params = {key.lstrip("+"): value for key, value in (hydra["sweeper"].get("params") or {}).items()}
    return Composition(plain | params, swept_groups, stop_rule_overridden, hydra["mode"] == "MULTIRUN")
