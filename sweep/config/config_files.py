"""Hydra's source of config files, made tolerant of how editors save them."""

import io
import re
from pathlib import Path

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from sweep.errors import UsageError, one_line


class ConfigFolder(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "sweep"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        try:
            text = path.read_text(encoding="utf-8-sig")  # a byte-order mark would hide the @package line
            config = OmegaConf.load(io.StringIO(text))
            header = self._get_header_dict(text)
        except (OSError, ValueError, yaml.YAMLError) as error:
            cause = one_line(error).replace('in "<file>", ', "at ")
            raise UsageError(f"cannot read {path}: {cause}; save it as valid YAML in UTF-8") from error
        for token in yaml.scan(text):
            if isinstance(token, yaml.ScalarToken) and token.plain and re.fullmatch(r"0\d+", token.value):
                raise UsageError(
                    f"{path} has {token.value} at line {token.start_mark.line + 1}, which YAML may read as octal; "
                    "drop the leading zero, and group thousands as 1_000"
                )
        if config_path.startswith("experiment/"):
            if not config:
                raise UsageError(f"the experiment {path} is empty; write KEY: VALUES lines in it")
            header["package"] = header["package"] or "_global_"
            if not isinstance(config, DictConfig):
                raise UsageError(
                    f"{path} is a list; write KEY: VALUES lines, with several grids under `grids:`"
                )
        return ConfigResult(provider=self.provider, path=self.full_path(), config=config, header=header)
