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
Snapshot = Mapping[str, Any]


class ProcessSetting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


def attribute(owner: object, name: str) -> ProcessSetting:
    return ProcessSetting(lambda: getattr(owner, name), lambda value: setattr(owner, name, value))


def read_environment() -> dict[bytes, bytes]:
    # The mapping itself decodes every entry, which would cost a trivial point a tenth of its time.
    return dict(os.environ._data)  # type: ignore[attr-defined]


def _write_environment(wanted: Mapping[bytes, bytes]) -> None:
    now = read_environment()
    for name in now.keys() - wanted.keys():
        del os.environb[name]
    os.environb.update(wanted.items() - now.items())


class ProcessSettings:
    """Each setting has a base value, from before any task could touch it."""

    def __init__(self) -> None:
        self._settings: dict[str, ProcessSetting] = {}
        self._base: dict[str, Any] = {}
        self.add(
            {
                ENVIRONMENT: ProcessSetting(read_environment, _write_environment),
                "garbage collection": ProcessSetting(
                    gc.isenabled, lambda on: gc.enable() if on else gc.disable()
                ),
                "gc.set_threshold": ProcessSetting(
                    gc.get_threshold, lambda counts: gc.set_threshold(*counts)
                ),
                "tracemalloc": ProcessSetting(
                    tracemalloc.is_tracing, lambda on: tracemalloc.start() if on else tracemalloc.stop()
                ),
                "the switch interval": ProcessSetting(sys.getswitchinterval, sys.setswitchinterval),
                "the CPU affinity": ProcessSetting(
                    lambda: os.sched_getaffinity(0), lambda to: os.sched_setaffinity(0, to)
                ),
                "numpy.seterr": ProcessSetting(np.geterr, lambda modes: np.seterr(**modes)),
                "numpy.setbufsize": ProcessSetting(np.getbufsize, np.setbufsize),
            }
        )

    def add(self, settings: Mapping[str, ProcessSetting]) -> None:
        """Watch these too, from their present values. They are written in the order given."""
        self._base |= {name: _read(setting) for name, setting in settings.items()}
        self._settings |= settings

    def keep_variables(self, variables: Iterable[tuple[bytes, bytes]]) -> None:
        """Make these environment variables part of the base."""
        self._base[ENVIRONMENT].update(variables)

    def keep_changes_since(self, earlier: Snapshot) -> None:
        """Make what has changed since `changes()` gave that part of the base."""
        for name, value in self.changes().items():
            if name == ENVIRONMENT:
                self.keep_variables(self.changed_variables().items() - earlier.get(name, {}).items())
            elif name not in earlier:
                self._base[name] = value

    def changed_variables(self) -> dict[bytes, bytes]:
        return dict(read_environment().items() - self._base[ENVIRONMENT].items())

    def changes(self) -> Snapshot:
        """The settings that differ from their base."""
        values = ((name, _read(setting)) for name, setting in self._settings.items())
        changes = {name: value for name, value in values if value != self._base[name]}
        if ENVIRONMENT in changes:  # only the difference, since the base gains what libraries set
            removed = dict.fromkeys(self._base[ENVIRONMENT].keys() - changes[ENVIRONMENT].keys())
            changes[ENVIRONMENT] = self.changed_variables() | removed
        return changes

    def apply(self, changes: Snapshot) -> list[str]:
        """Set everything to its base but for `changes`. Returns the settings that would not be set."""
        if self.changes() == changes:
            return []
        variables = self._base[ENVIRONMENT] | changes.get(ENVIRONMENT, {})
        wanted = {**self._base, **changes, ENVIRONMENT: {k: v for k, v in variables.items() if v is not None}}
        for name, setting in self._settings.items():
            if _read(setting) != wanted[name]:
                with suppress(Exception):
                    setting.write(wanted[name])
        return [name for name, setting in self._settings.items() if _read(setting) != wanted[name]]


def _read(setting: ProcessSetting) -> Any:
    try:
        return setting.read()
    except Exception as error:  # this version of the library lacks it, or refuses a mix of its flags
        return type(error)
