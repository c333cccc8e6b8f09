"""The Hydra application. It keeps out of Hydra's global state, so it also runs inside another one."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.hydra import Hydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from sweep.config.arguments import parse_flags, sort_overrides, split_override
from sweep.config.config_files import ConfigFolder
from sweep.config.sweeper import Composition
from sweep.config.values import KeyValues, bounded_list, override_values, parse_override, quoted
from sweep.errors import UsageError, one_line
from sweep.paths import CONF


class _ConfigLoader(ConfigLoaderImpl):
    def get_group_options(
        self,
        group_name: str,
        results_filter: ObjectType | None = ObjectType.CONFIG,
        config_name: str | None = None,
        overrides: list[str] | None = None,
    ) -> list[str]:
        """List a group without copying the repository, as Hydra would some sixty times for --help."""
        if config_name or overrides:  # these may extend the search path, which needs the copy
            return super().get_group_options(group_name, results_filter, config_name, overrides)
        return self.repository.get_group_options(group_name, results_filter)


class Application:
    def __init__(self, argv: Sequence[str]) -> None:
        self.flags, self._parser = parse_flags(argv)
        named = (self.flags.config_dir, self.flags.config_path)
        self.config_dirs = [Path(os.path.abspath(os.path.expanduser(name))) for name in named if name]
        self._config_name = self.flags.config_name or "sweep"
        _register_plugins()
        search_path = ConfigSearchPathImpl()
        search_path.append("hydra", "pkg://hydra.conf")
        for folder in self.config_dirs:  # first, so that a user's experiment can take a built-in one's name
            if not folder.is_dir():
                raise UsageError(f"the config folder {folder} does not exist; name the one above experiment/")
            search_path.append("command-line", f"{ConfigFolder.scheme()}://{folder}")
        search_path.append("main", f"{ConfigFolder.scheme()}://{CONF}")
        search_path.append("schema", "structured://")
        self._hydra = Hydra("sweep", _ConfigLoader(search_path))

    def options(self, group: str) -> list[str]:
        return self._hydra.config_loader.get_group_options(group)

    def compose(self) -> list[Composition]:
        with _plain_errors():
            compositions: list[Composition] = self._hydra.multirun(
                self._config_name,
                lambda config: None,
                self._sorted_overrides[0],
                with_log_configuration=False,
            )
        if not isinstance(compositions, list) or not isinstance(compositions[0], Composition):
            raise UsageError(f"{self._config_name} lacks sweep's keys; put `sweep` first in its defaults")
        return compositions

    def handle_info_flags(self) -> bool:
        """Print what --help, --cfg and the like ask for. False when none was given."""
        flags, name = self.flags, self._config_name
        with _plain_errors():
            if flags.shell_completion:
                self._hydra.shell_completion(name, flags.overrides)
            elif flags.help or flags.hydra_help:
                flags.overrides = self._overrides_as_one_config()
                (self._hydra.app_help if flags.help else self._hydra.hydra_help)(name, self._parser, flags)
            elif flags.cfg:
                self._hydra.show_cfg(
                    name, self._overrides_as_one_config(), flags.cfg, flags.package, flags.resolve
                )
            elif flags.info:
                self._hydra.show_info(flags.info, name, self._overrides_as_one_config())
            else:
                return False
        return True

    @property
    def cli_values(self) -> KeyValues:
        """The command line's values, in its order."""
        return self._sorted_overrides[1]

    @property
    def swept_overrides(self) -> list[str]:
        """The overrides of values that need -m."""
        typed = self.cli_values
        return [
            line.lstrip("+")
            for line in self.flags.overrides
            if len(typed.get(split_override(line)[1], ())) > 1
        ]

    @cached_property
    def _sorted_overrides(self) -> tuple[list[str], KeyValues]:
        keys = {line.partition("=")[0].strip("+~ ") for line in self.flags.overrides}
        named_paths = ("task", "out")  # folders of these names are no config groups
        groups = {key: options for key in keys if key not in named_paths and (options := self.options(key))}
        return sort_overrides(self.flags.overrides, groups)

    def _overrides_as_one_config(self) -> list[str]:
        """Write the overrides for Hydra to show: swept values as lists, and a swept group by its first option."""
        lines = []
        for line in self._sorted_overrides[0]:
            override = parse_override(line)
            override.config_loader = self._hydra.config_loader
            if override.is_sweep_override():
                line = f"{override.get_key_element()}={_in_grammar(override_values(override)[0])}"
            lines.append(line)
        for key, values in self.cli_values.items():
            lines.append(f"++{key}={_in_grammar(values[0] if len(values) == 1 else bounded_list(values))}")
        return lines


def _in_grammar(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_in_grammar, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_in_grammar(item)}' for key, item in value.items())}}}"
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def _register_plugins() -> None:
    folder = str(Path(__file__).with_name("plugins"))
    if folder not in sys.path:
        sys.path.append(folder)
    from hydra_plugins.sweep_grid import GridSweeper

    Plugins.instance().register(GridSweeper)
    Plugins.instance().register(ConfigFolder)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if isinstance(error, UsageError):
            raise
        cause = one_line(str(error).partition("Config search path")[0] or error.__cause__)
        raise UsageError(
            f"the config does not compose: {cause}; check the overrides and config files"
        ) from error
