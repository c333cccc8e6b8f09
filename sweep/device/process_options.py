"""The switches of a process that one point could leave changed for the next."""

import gc
import os
import sys
import tracemalloc
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

ENVIRONMENT = "the environment"
# Values by the name of their setting.
OptionValues = Mapping[str, Any]


class ProcessOption(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


def attribute_option(owner: object, name: str) -> ProcessOption:
    return ProcessOption(lambda: getattr(owner, name), lambda value: setattr(owner, name, value))


def read_environment() -> dict[bytes, bytes]:
    # The mapping itself decodes every entry, which would cost a trivial point a tenth of its time.
    return dict(os.environ._data)  # type: ignore[attr-defined]


def _write_environment(wanted: Mapping[bytes, bytes]) -> None:
    now = read_environment()
    for name in now.keys() - wanted.keys():
        del os.environb[name]
    os.environb.update(wanted.items() - now.items())


class ProcessOptions:
    """Each setting has a base value, from before any task could touch it."""

    def __init__(self) -> None:
        self._options: dict[str, ProcessOption] = {}
        self._base: dict[str, Any] = {}
        self.add(
            {
                ENVIRONMENT: ProcessOption(read_environment, _write_environment),
                "garbage collection": ProcessOption(
                    gc.isenabled, lambda on: gc.enable() if on else gc.disable()
                ),
                "gc.set_threshold": ProcessOption(gc.get_threshold, lambda counts: gc.set_threshold(*counts)),
                "tracemalloc": ProcessOption(
                    tracemalloc.is_tracing, lambda on: tracemalloc.start() if on else tracemalloc.stop()
                ),
                "the switch interval": ProcessOption(sys.getswitchinterval, sys.setswitchinterval),
                "the CPU affinity": ProcessOption(
                    lambda: os.sched_getaffinity(0), lambda to: os.sched_setaffinity(0, to)
                ),
                "numpy.seterr": ProcessOption(np.geterr, lambda modes: np.seterr(**modes)),
                "numpy.setbufsize": ProcessOption(np.getbufsize, np.setbufsize),
            }
        )

    def add(self, options: Mapping[str, ProcessOption]) -> None:
        """Watch these too, from their present values. They are written in the order given."""
        self._base |= {name: _read(option) for name, option in options.items()}
        self._options |= options

    def keep_variables(self, variables: Iterable[tuple[bytes, bytes]]) -> None:
        """Make these environment variables part of the base."""
        self._base[ENVIRONMENT].update(variables)

    def keep_changes_since(self, earlier: OptionValues) -> None:
        """Make what has changed since `changes()` gave that part of the base."""
        for name, value in self.changes().items():
            if name == ENVIRONMENT:
                self.keep_variables(self.changed_variables().items() - earlier.get(name, {}).items())
            elif name not in earlier:
                self._base[name] = value

    def changed_variables(self) -> dict[bytes, bytes]:
        return dict(read_environment().items() - self._base[ENVIRONMENT].items())

    def changes(self) -> OptionValues:
        """The settings that differ from their base."""
        values = ((name, _read(option)) for name, option in self._options.items())
        changes = {name: value for name, value in values if value != self._base[name]}
        if ENVIRONMENT in changes:  # only the difference, since the base gains what libraries set
            removed = dict.fromkeys(self._base[ENVIRONMENT].keys() - changes[ENVIRONMENT].keys())
            changes[ENVIRONMENT] = self.changed_variables() | removed
        return changes

    def apply(self, changes: OptionValues) -> list[str]:
        """Set everything to its base but for `changes`. Returns the settings that would not be set."""
        if self.changes() == changes:
            return []
        variables = self._base[ENVIRONMENT] | changes.get(ENVIRONMENT, {})
        wanted = {**self._base, **changes, ENVIRONMENT: {k: v for k, v in variables.items() if v is not None}}
        for name, option in self._options.items():
            if _read(option) != wanted[name]:
                with suppress(Exception):
                    option.write(wanted[name])
        return [name for name, option in self._options.items() if _read(option) != wanted[name]]


def _read(option: ProcessOption) -> Any:
    try:
        return option.read()
    except Exception as error:  # this version of the library lacks it, or refuses a mix of its flags
        return type(error)
