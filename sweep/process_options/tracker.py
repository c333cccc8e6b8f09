"""Find the process options that a task has changed, and restore them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any

from sweep.device.backend import Backend
from sweep.device.frameworks.registry import LoadedFrameworks
from sweep.process_options.frameworks import OPTIONS_BY_MODULE
from sweep.process_options.option import ENVIRONMENT, PYTHON_OPTIONS, ProcessOption, read_environment

OptionValues = Mapping[str, Any]  # by the option's name
# By default, JAX allocates three quarters of the GPU's memory with its first array.
GPU_ENVIRONMENT_DEFAULTS = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class ProcessOptions:
    """Tracks each process option against its base value, which is read before any task can change it."""

    def __init__(self, frameworks: LoadedFrameworks) -> None:
        self._options: dict[str, ProcessOption] = {}
        self._base: dict[str, Any] = {}
        self._stream = frameworks.stream
        self.add(PYTHON_OPTIONS)
        frameworks.subscribe(OPTIONS_BY_MODULE, self._add_framework)

    def _add_framework(self, module: ModuleType) -> None:
        self.add(OPTIONS_BY_MODULE[module.__name__](module, self._stream is not None))

    def add(self, options: Mapping[str, ProcessOption]) -> None:
        """Track these options too, with their current values as the base. They are restored in this order."""
        self._base |= {name: _read(option) for name, option in options.items()}
        self._options |= options

    def keep_variables(self, variables: Iterable[tuple[bytes, bytes]]) -> None:
        """Add these environment variables to the base, so that they are not reset."""
        self._base[ENVIRONMENT].update(variables)

    def keep_changes_since(self, earlier: OptionValues) -> None:
        """Add to the base every change made since `changes()` returned `earlier`."""
        for name, value in self.changes().items():
            if name == ENVIRONMENT:
                self.keep_variables(self.changed_variables().items() - earlier.get(name, {}).items())
            elif name not in earlier:
                self._base[name] = value

    def changed_variables(self) -> dict[bytes, bytes]:
        return dict(read_environment().items() - self._base[ENVIRONMENT].items())

    def changes(self) -> OptionValues:
        """Return the current value of each option that differs from its base."""
        values = ((name, _read(option)) for name, option in self._options.items())
        changes = {name: value for name, value in values if value != self._base[name]}
        if ENVIRONMENT in changes:  # only the difference, since the base gains what libraries set
            removed = dict.fromkeys(self._base[ENVIRONMENT].keys() - changes[ENVIRONMENT].keys())
            changes[ENVIRONMENT] = self.changed_variables() | removed
        return changes

    def apply(self, changes: OptionValues) -> list[str]:
        """Set the options to `changes` and all others to their base. Return the names that could not be set."""
        if self.changes() == changes:
            return []
        variables = self._base[ENVIRONMENT] | changes.get(ENVIRONMENT, {})
        wanted = {**self._base, **changes, ENVIRONMENT: {k: v for k, v in variables.items() if v is not None}}
        for name, option in self._options.items():
            if _read(option) != wanted[name]:
                with suppress(Exception):
                    option.write(wanted[name])
        return [name for name, option in self._options.items() if _read(option) != wanted[name]]


@contextmanager
def open_with_options(backend: Backend) -> Iterator[ProcessOptions]:
    """Open the backend for a worker and track the process options. On exit, restore them and close it."""
    with ExitStack() as stack:
        if backend.kind == "cuda":
            for name in GPU_ENVIRONMENT_DEFAULTS.keys() - os.environ.keys():
                os.environ[name] = GPU_ENVIRONMENT_DEFAULTS[name]
                stack.callback(os.environ.pop, name, None)
        backend.open()
        stack.callback(backend.close)
        options = ProcessOptions(backend.frameworks)
        if backend.kind == "cuda":
            from sweep.process_options.cuda import cuda_options

            options.add(cuda_options(backend.stream))
        stack.callback(options.apply, {})
        yield options


def _read(option: ProcessOption) -> Any:
    """Return the option's value, or the type of the exception if it cannot be read."""
    try:
        return option.read()
    except Exception as error:  # this version of the library lacks it, or rejects a mix of old and new flags
        return type(error)
