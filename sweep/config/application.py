"""The Hydra application parses the command line and composes the config."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from sweep.config.arguments import parse_flags, separate_overrides, split_override
from sweep.config.config_files import ConfigFolder
from sweep.config.hydra_internals import StandaloneHydra
from sweep.config.sweeper import Composition
from sweep.config.values import KeyValues, bounded_list, override_values, parse_override, quoted
from sweep.errors import UsageError, one_line
from sweep.model.user_path import user_path
from sweep.paths import CONF


class Application:
    """One command line, parsed into flags and overrides, with the Hydra instance that composes its config."""

    def __init__(self, argv: Sequence[str]) -> None:
        self.flags, self._parser = parse_flags(argv)
        named = (self.flags.config_dir, self.flags.config_path)
        self.config_dirs = [Path(os.path.abspath(user_path(name))) for name in named if name]
        self._config_name = self.flags.config_name or "sweep"
        _register_plugins()
        for folder in self.config_dirs:
            if not folder.is_dir():
                raise UsageError(f"the config folder {folder} does not exist; name the one above experiment/")
        # The user's folders come first, so that their experiments can shadow the built-in ones.
        folders = [*(("command-line", folder) for folder in self.config_dirs), ("main", CONF)]
        self._hydra = StandaloneHydra([(name, f"{ConfigFolder.scheme()}://{path}") for name, path in folders])

    def options(self, group: str) -> list[str]:
        """List the options of a config group, such as `experiment`."""
        return self._hydra.config_loader.get_group_options(group)

    def compose(self) -> list[Composition]:
        """Compose one config for each combination of the chosen config group options."""
        with _as_usage_errors():
            compositions = self._hydra.run_sweeper(self._config_name, self._split_overrides[0])
        if not isinstance(compositions, list) or not isinstance(compositions[0], Composition):
            raise UsageError(f"{self._config_name} lacks sweep's keys; put `sweep` first in its defaults")
        return compositions

    def handle_info_flags(self) -> bool:
        """Print what --help, --cfg and similar flags ask for. Return False if none was given."""
        with _as_usage_errors():
            return self._hydra.print_info(
                self._config_name, self.flags, self._parser, self._display_overrides
            )

    @property
    def cli_values(self) -> KeyValues:
        """Return the values that the command line gives for each key, in command-line order."""
        return self._split_overrides[1]

    @property
    def swept_overrides(self) -> list[str]:
        """Return the overrides that give a key several values, and so need -m."""
        return [
            line.lstrip("+")
            for line in self.flags.overrides
            if (key := split_override(line)[1]) != "cluster.exclude" and len(self.cli_values.get(key, ())) > 1
        ]

    @cached_property
    def _split_overrides(self) -> tuple[list[str], KeyValues]:
        """Return the overrides that Hydra handles, and the values of all other keys."""
        keys = {line.partition("=")[0].strip("+~ ") for line in self.flags.overrides}
        path_keys = ("task", "out")  # a folder with one of these names is not a config group
        groups = {key: options for key in keys if key not in path_keys and (options := self.options(key))}
        return separate_overrides(self.flags.overrides, groups)

    def _display_overrides(self) -> list[str]:
        """Rewrite the overrides for --cfg: swept values become lists, and a swept group its first option."""
        lines = []
        for line in self._split_overrides[0]:
            override = parse_override(line)
            override.config_loader = self._hydra.config_loader
            if override.is_sweep_override():
                line = f"{override.get_key_element()}={_to_override_syntax(override_values(override)[0])}"
            lines.append(line)
        for key, values in self.cli_values.items():
            lines.append(
                f"++{key}={_to_override_syntax(values[0] if len(values) == 1 else bounded_list(values))}"
            )
        return lines


def _to_override_syntax(value: object) -> str:
    """Format a value in Hydra's override grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(_to_override_syntax, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_to_override_syntax(item)}' for key, item in value.items())}}}"
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def _register_plugins() -> None:
    """Register sweep's sweeper and config source with Hydra."""
    folder = str(Path(__file__).with_name("plugins"))
    if folder not in sys.path:
        sys.path.append(folder)
    from hydra_plugins.sweep_grid import GridSweeper

    Plugins.instance().register(GridSweeper)
    Plugins.instance().register(ConfigFolder)


@contextmanager
def _as_usage_errors() -> Iterator[None]:
    """Convert the exceptions of Hydra and OmegaConf into a one-line UsageError."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if isinstance(error, UsageError):
            raise
        cause = one_line(str(error).partition("Config search path")[0] or error.__cause__)
        raise UsageError(
            f"the config does not compose: {cause}; check the overrides and config files"
        ) from error
