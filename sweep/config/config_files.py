"""This module reads and writes YAML configs. An unquoted word means the same in them as on the command line."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from sweep.config.hydra_internals import FileSource, get_yaml_loader
from sweep.config.values import parse_scalar, reject_thousands_separators
from sweep.errors import UsageError, one_line

_TAGS = {int: "int", float: "float", bool: "bool", str: "str", type(None): "null"}


class _YamlLoader(get_yaml_loader()):  # type: ignore[misc]
    """A YAML loader that reads unquoted words by the rules of the command line."""

    def resolve(self, kind: type, value: Any, implicit: Any) -> Any:
        """Choose a node's type. YAML's own rules would turn 1.10, no and 16:9 into 1.1, false and 969."""
        if kind is yaml.ScalarNode and implicit[0] and value not in ("", "~", "<<"):
            return f"tag:yaml.org,2002:{_TAGS[type(parse_scalar(value))]}"
        return super().resolve(kind, value, implicit)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Build a mapping, rejecting a list such as [1,000,000] that was meant as one number."""
        for key, value in node.value:
            if isinstance(value, yaml.SequenceNode) and value.flow_style:
                source = str(value.start_mark.buffer)[value.start_mark.pointer : value.end_mark.pointer]
                reject_thousands_separators(key.value, one_line(re.sub(r"\s#.*", "", source)))
        return super().construct_mapping(node, deep)


class ConfigFolder(FileSource):
    """A Hydra config source that reads a folder of YAML files, with or without a byte-order mark."""

    @staticmethod
    def scheme() -> str:
        return "sweep"

    def load_config(self, config_path: str) -> ConfigResult:
        """Read and check one config file. An experiment's keys go to the top level by default."""
        path = self.file_path(config_path)
        try:
            text = path.read_text(encoding="utf-8-sig")  # a byte-order mark would hide the @package line
            config = OmegaConf.create(_parse_yaml(text))
            header = self.parse_header(text)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error
        except RecursionError as error:
            raise UsageError(f"{path} is nested too deeply; write flat lists") from error
        except (OSError, ValueError, yaml.YAMLError) as error:
            cause = one_line(error).replace('in "<unicode string>", ', "at ")
            raise UsageError(f"cannot read {path}: {cause}; save it as valid YAML in UTF-8") from error
        if config_path.startswith("experiment/"):
            if not config:
                raise UsageError(f"the experiment {path} is empty; write KEY: VALUES lines in it")
            header["package"] = header["package"] or "_global_"
            if not isinstance(config, DictConfig):
                raise UsageError(
                    f"{path} is a list; write KEY: VALUES lines, with several grids under `grids:`"
                )
        return ConfigResult(provider=self.provider, path=self.full_path(), config=config, header=header)


def _parse_yaml(text: str) -> Any:
    content = yaml.load(text, _YamlLoader)
    if not isinstance(content, dict | list | None):
        raise ValueError("it has no KEY: VALUES line")
    return content or {}


def grids_to_yaml(grids: Sequence[Mapping[str, Any]]) -> str:
    """Format a run's grids as YAML, with the keys that all share at the top and the rest under `grids`."""
    shared = {
        key: value for key, value in grids[0].items() if all(grid.get(key, ()) == value for grid in grids)
    }
    per_grid = [{key: value for key, value in grid.items() if key not in shared} for grid in grids]
    config: dict[str, Any] = {}
    for key, value in shared.items():
        group, _, name = key.partition(".")
        if name and group not in shared:
            config.setdefault(group, {})[name] = value
        else:
            config[key] = value
    return yaml.safe_dump(
        config | ({"grids": per_grid} if any(per_grid) else {}), sort_keys=False, allow_unicode=True
    )
