"""Every private name of Hydra and OmegaConf that sweep uses.

pyproject.toml bounds both versions. Run tests/config/test_hydra_internals.py before raising a bound.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser as get_args_parser
from hydra.core.object_type import ObjectType
from omegaconf._utils import get_yaml_loader as get_yaml_loader


class StandaloneHydra(Hydra):
    """A Hydra instance that leaves Hydra's global instance alone, so it also runs inside another Hydra application."""

    def __init__(self, sources: Sequence[tuple[str, str]]) -> None:
        """Look for configs in `sources`, which are (provider, URI) pairs in order of priority."""
        search_path = ConfigSearchPathImpl()
        for provider, uri in [("hydra", "pkg://hydra.conf"), *sources, ("schema", "structured://")]:
            search_path.append(provider, uri)
        super().__init__("sweep", _ConfigLoader(search_path))

    def run_sweeper(self, config_name: str, overrides: list[str]) -> Any:
        """Compose the config and return the result of the sweeper that it names."""
        return self.multirun(config_name, lambda config: None, overrides, with_log_configuration=False)

    def print_info(
        self, config_name: str, flags: Namespace, parser: ArgumentParser, overrides: Callable[[], list[str]]
    ) -> bool:
        """Print what --help, --cfg, --info or --shell-completion asks for. Return False if none was given."""
        if flags.shell_completion:
            self.shell_completion(config_name, flags.overrides)
        elif flags.help or flags.hydra_help:
            flags.overrides = overrides()
            (self.app_help if flags.help else self.hydra_help)(config_name, parser, flags)
        elif flags.cfg:
            self.show_cfg(config_name, overrides(), flags.cfg, flags.package, flags.resolve)
        elif flags.info:
            self.show_info(flags.info, config_name, overrides())
        else:
            return False
        return True


class FileSource(FileConfigSource):
    """Hydra's source of config files, with public names for the two private methods that a subclass needs."""

    def file_path(self, config_path: str) -> Path:
        return Path(self.path, self._normalize_file_name(config_path))

    def parse_header(self, text: str) -> dict[str, str | None]:
        """Parse the `# @package` comment at the top of a config file."""
        return self._get_header_dict(text)


class _ConfigLoader(ConfigLoaderImpl):
    def get_group_options(
        self,
        group_name: str,
        results_filter: ObjectType | None = ObjectType.CONFIG,
        config_name: str | None = None,
        overrides: list[str] | None = None,
    ) -> list[str]:
        """List a config group's options without copying the repository, which Hydra does some 60 times for --help."""
        if config_name or overrides:  # these may extend the search path, which needs the copy
            return super().get_group_options(group_name, results_filter, config_name, overrides)
        return self.repository.get_group_options(group_name, results_filter)
