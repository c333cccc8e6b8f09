"""The keys that are not axes, read and checked."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sweep.api.axes import Axis
from sweep.api.task import TIMERS
from sweep.errors import UsageError, suggest
from sweep.measure.stop import STOP_RULES
from sweep.model.numbers import read_bool, read_float, read_seconds
from sweep.model.point import Method

DEFAULT_BUDGET = 100


@dataclass(frozen=True)
class ClusterSettings:
    address: str  # "local" for an embedded cluster, "inline" for none
    workers: int | None
    gpu_model: str | None
    each: str | None
    isolation: str
    wait: float
    compilers: int | None  # the most compiling processes on a node


@dataclass(frozen=True)
class TuneSettings:
    count: int | None  # of settings for each problem; with `seconds` None too, all of them
    seconds: float | None
    by: str | None  # None for the time
    start_from: str | None


@dataclass(frozen=True)
class RunSettings:
    device: str
    out: str | None
    dry_run: bool
    cluster: ClusterSettings
    tune: TuneSettings


def _one_of(*words: str, optional: bool = False) -> Callable[[Any], Any]:
    return Axis("", "text", optional=optional, choices={word: word for word in words}).read


def _whole(least: int, optional: bool = False) -> Callable[[Any], Any]:
    return Axis("", "int", optional=optional, allowed=range(least, 2**63)).read


def _number(
    least: float, inclusive: bool = True, as_float: Callable[[Any], float] = read_float
) -> Callable[[Any], float]:
    def read(typed: Any) -> float:
        number = as_float(typed)
        if number < least or (number == least and not inclusive):
            raise ValueError(
                f"{typed} is out of range; give {'at least' if inclusive else 'more than'} {least}"
            )
        return number

    return read


def _verify(typed: Any) -> Any:
    with suppress(ValueError):
        return "ends" if read_bool(typed) else "off"
    return _one_of("ends", "each", "off")(typed)


def _address(typed: Any) -> str:
    address = str(typed or os.environ.get("RAY_ADDRESS") or "local").strip()
    if address.casefold() in ("local", "inline", "auto"):
        return address.casefold()
    match = re.fullmatch(r"(ray://)?([\w.-]+|\[[\da-f:]+\]):(\d{1,5})/?", address, re.IGNORECASE)
    if not match or int(match[3]) > 65535:
        origin = "" if typed else " (from RAY_ADDRESS)"
        raise ValueError(
            f"'{address}'{origin} is no Ray address; give local, inline, auto, HOST:PORT or ray://HOST:PORT"
        )
    return f"{(match[1] or '').lower()}{match[2]}:{match[3]}"


def _budget(typed: Any) -> tuple[int | None, float | None]:
    """Read a count of settings or a time. As in other times, 5m is five minutes."""
    text = str(DEFAULT_BUDGET if typed is None else typed).strip()
    if text.casefold() == "all":
        return None, None
    try:
        if re.search(r"(m|(?i:s|min|h))$", text):
            return None, _number(0, inclusive=False, as_float=read_seconds)(text)
        return _whole(1)(text), None
    except ValueError:
        raise ValueError(f"'{text}' is no budget; give a count from 1, a time such as 2min, or all") from None


_TEXT = Axis("", "text", optional=True).read
RUN_READERS: dict[str, Callable[[Any], Any]] = {
    "device": _one_of("auto", "cuda", "cpu"),
    "out": _TEXT,
    "dry_run": read_bool,
    "cluster.address": _address,
    "cluster.workers": _whole(1, optional=True),
    "cluster.gpu_model": _TEXT,
    "cluster.each": _one_of("model", "gpu", optional=True),
    "cluster.isolation": _one_of("worker", "point"),
    "cluster.wait": _number(0, as_float=read_seconds),
    "cluster.compilers": _whole(0, optional=True),
}
# A config that was written for an earlier release lacks these, and then reads them as null.
ADDED_KEYS = ("cluster.compilers",)
METHOD_READERS: dict[str, Callable[[Any], Any]] = {
    "verify": _verify,
    "seed": _whole(0),
    "repeats": _whole(1),
    "timeout": _number(0, inclusive=False, as_float=read_seconds),
}
_STOP_READERS: dict[str, Callable[[Any], Any]] = {
    "stop.name": _one_of(*STOP_RULES),
    "stop.growth": _number(1),
    "stop.tolerance": _number(0, inclusive=False),
    **{f"stop.{name}": _whole(0) for name in ("warmups", "batch")},
    **{f"stop.{name}": _whole(1) for name in ("samples", "min_samples", "max_samples", "max_iterations")},
    **{f"stop.{name}": _number(0, as_float=read_seconds) for name in ("min_time", "max_time", "warmup_time")},
}
# These are not in the config, and read a null as their default; namespaced_keys.py says why.
NAMESPACED_READERS: dict[str, Callable[[Any], Any]] = {
    "baseline.task": _TEXT,
    "energy.time": lambda typed: _number(0, as_float=read_seconds)(0 if typed in (None, "off") else typed),
    "tune.over": _TEXT,
    "tune.budget": _budget,
    "tune.by": _TEXT,
    "tune.start_from": _TEXT,
}
READERS = {
    "task": Axis("", "text").read,
    "timer": _one_of(*TIMERS, optional=True),
    "where": _TEXT,
    **RUN_READERS,
    **METHOD_READERS,
    **_STOP_READERS,
    **NAMESPACED_READERS,
}


def read_config_value(key: str, typed: Any) -> Any:
    try:
        return READERS[key](typed)
    except ValueError as error:
        raise UsageError(f"{key}: {error}") from error


def run_settings(values: Mapping[str, Any]) -> RunSettings:
    cluster = {key.removeprefix("cluster."): values[key] for key in RUN_READERS if key.startswith("cluster.")}
    count, seconds = values["tune.budget"]
    tune = TuneSettings(count, seconds, values["tune.by"], values["tune.start_from"])
    return RunSettings(values["device"], values["out"], values["dry_run"], ClusterSettings(**cluster), tune)


def make_method(values: Mapping[str, Any], typed: Sequence[str]) -> Method:
    stop = {key.removeprefix("stop."): value for key, value in values.items() if key.startswith("stop.")}
    name = stop.pop("name")
    fields = [field.name for field in dataclasses.fields(STOP_RULES[name])]
    for key in stop.keys() - fields:
        owners = [other for other, rule in STOP_RULES.items() if key in rule.__dataclass_fields__]
        remedy = (
            f"add stop={owners[0]}, or set one of {', '.join(fields)}" if owners else suggest(key, fields)
        )
        raise UsageError(f"stop={name} has no setting '{key}'; {remedy}")
    if missing := [key for key in fields if key not in stop]:
        raise UsageError(f"stop={name} lacks stop.{missing[0]}; set it, or choose the rule with stop={name}")
    # A cap that was lowered simply wins, but a floor that was just raised must not be passed over in silence.
    needed_s = 2 * stop.get("warmup_time", 0) * ("stop.warmup_time" in typed)
    needed_s = max(
        needed_s, stop.get("min_time", 0) + stop.get("warmup_time", 0) if "stop.min_time" in typed else 0
    )
    if needed_s > stop.get("max_time", needed_s):
        raise UsageError(
            f"stop.max_time={stop['max_time']:g} would cut that short; raise it to {needed_s:g} or more"
        )
    return Method(
        {"name": name, **{key: stop[key] for key in fields}},
        **{k: values[k] for k in METHOD_READERS},
        energy_time=values["energy.time"],
    )
