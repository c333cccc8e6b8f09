"""Builds the commands that measure one row's point again, and that profile it with Nsight Compute."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import yaml

from sweep.analysis.rows import BASELINE, Rows
from sweep.model import autotune
from sweep.model.command_line import SEARCH, CommandLine
from sweep.model.identity import GIT
from sweep.model.overrides import override
from sweep.model.status import FAILED_STATUSES
from sweep.model.units import shell_quote
from sweep.paths import CONF
from sweep.results import schema
from sweep.results.tuned_problems import is_play_off

# The checked run of each point is marked with this NVTX range.
PROFILER = "ncu --nvtx --nvtx-include sweep/"
OVERRIDES = "sweep.overrides"

_NOT_PROFILED = ("baseline.", "energy.time=", "timeout=")


class Command(NamedTuple):
    """A command that many rows share. Each row's axes go after `start`."""

    purpose: str
    start: str
    note: str = ""


class _Request(NamedTuple):
    """All that a row's commands depend on, besides its axes."""

    run: str
    task: str
    commit: str | None
    timer: str
    device: str
    seed: int
    stop_rule: str | None
    overrides: tuple[str, ...]  # empty before format 3
    variant: str | None
    is_paired: bool  # with a baseline that the user chose
    is_config: bool  # of a `triton.autotune` kernel
    is_failed_finalist: bool


class RowCommands:
    """The commands of a table's rows."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._specs = schema.task_specs(rows.table)
        self._axes = [name for name in rows.axes if name not in autotune.AXES]
        self._commands: dict[_Request, tuple[Command, ...]] = {}

    def axes(self, index: int) -> str:
        """Return the overrides that end each of a row's commands."""
        rows = self._rows
        defaults = rows.defaults.get(rows["task"][index], {})
        values = ((name, rows[name][index]) for name in self._axes)
        return " ".join(
            _word(name, value) for name, value in values if (value, defaults.get(name)) != (None, None)
        )

    def commands(self, index: int) -> tuple[Command, ...]:
        """Return a row's commands, or none if no `task=` finds its task."""
        rows = self._rows
        variant = rows["settings_variant"][index]
        request = _Request(
            run=rows["run"][index],
            task=rows["task"][index],
            commit=rows[GIT][index],
            timer=rows["timer_requested"][index],
            device=rows["device"][index],
            seed=rows["seed"][index],
            stop_rule=rows["stop_rule"][index],
            overrides=tuple(rows[OVERRIDES][index] or ()),
            variant=variant,
            is_paired=bool(rows[BASELINE][index]) and not is_play_off(variant),
            is_config=bool(rows[autotune.CONFIG][index]),
            is_failed_finalist=is_play_off(variant) and rows["status"][index] in FAILED_STATUSES,
        )
        if request not in self._commands:
            self._commands[request] = tuple(self._build(request))
        return self._commands[request]

    def _build(self, request: _Request) -> Iterator[Command]:
        if not (spec := self._specs.get(request.run, {}).get(request.task)):
            return
        keys = {"task": spec, "git": request.commit, "timer": request.timer, "device": request.device}
        words = [
            override(key, value)
            for key, value in (keys | {"seed": request.seed}).items()
            if value is not None
        ]
        words += [*_stop_overrides(request.stop_rule), *(request.overrides or self._typed_overrides(request))]
        notes = []
        if not request.overrides:
            notes.append(
                "This row does not store verify, timeout, energy.time or its baseline's keys. "
                "They are taken from the run's last command, so add any that a config file set."
            )
        if request.commit:
            notes.append("Leave out any axis that the task did not have at this commit.")
        unpaired = [word for word in words if not word.startswith("baseline.")]
        if request.is_config:
            notes.append("A config cannot be chosen alone, so this tries every config of the problem.")
            yield Command("To repeat", _start(unpaired, SEARCH), " ".join(notes))
            return
        if request.is_failed_finalist and (tuned := self._rows.tuning_axes.get(request.task)):
            notes.append("A search of this one setting repeats the further checks of the play-off.")
            yield Command("To repeat", _start([*unpaired, f"tune.over={tuned[0]}"], SEARCH), " ".join(notes))
        else:
            yield Command("To repeat", _start(words), " ".join(notes))
        if request.device != "cpu":
            alone = [word for word in words if not word.startswith(_NOT_PROFILED)]
            yield Command("To profile", f"{PROFILER} {_start([*alone, 'cluster.address=inline'])}")

    def _typed_overrides(self, request: _Request) -> list[str]:
        """Recover the verify, timeout, energy and baseline overrides of a format 2 row, which stores none.

        They are read from its run's last command line and from its `settings_variant` label.
        """
        typed = CommandLine.parse((self._rows.commands.get(request.run) or [""])[-1]).words
        keys = r"verify|timeout|energy\.time" + r"|baseline\.\w+" * request.is_paired
        words = [*typed, *(request.variant or "").split()]
        found = filter(None, (re.fullmatch(rf"\+*(({keys})=.*)", word) for word in words))
        return list({match[2]: match[1] for match in found}.values())


def _start(words: list[str], mode: tuple[str, ...] = ()) -> str:
    return str(CommandLine(words, mode))


@lru_cache(maxsize=4096, typed=True)
def _word(key: str, value: object) -> str:
    return shell_quote(override(key, value))


@cache
def _stop_overrides(stop_rule: str | None) -> list[str]:
    """Convert a stored rule, such as `count(warmups=2, samples=5)`, to the overrides of its default config."""
    name, _, parameters = (stop_rule or "").partition("(")
    if not (name.isidentifier() and (path := CONF / "stop" / f"{name}.yaml").is_file()):
        return []
    defaults = yaml.safe_load(path.read_bytes())
    changed = (
        f"stop.{key}={value}"
        for key, value in re.findall(r"(\w+)=([\d.e+-]+)", parameters)
        if float(value) != defaults.get(key)
    )
    return [f"stop={name}", *changed]
