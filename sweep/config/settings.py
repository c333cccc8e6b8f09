"""This module reads and checks the config keys that are not axes."""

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

Reader = Callable[[Any], Any]  # converts a raw value to its type, or raises ValueError


@dataclass(frozen=True)
class ClusterSettings:
    """The values of the `cluster.` keys."""

    address: str  # "local" for an embedded cluster, "inline" for none
    workers: int | None
    gpu_model: str | None
    exclude: tuple[str, ...]  # hosts, and UUIDs of GPUs
    each: str | None
    isolation: str
    wait: float
    compilers: int | None  # the maximum number of compiler processes on a node


@dataclass(frozen=True)
class TuneSettings:
    """The values of the `tune.` keys that apply to the whole run."""

    count: int | None  # settings to try for each problem; if `seconds` is None too, all are tried
    seconds: float | None
    by: str | None  # the column to minimise; None means the time
    start_from: str | None
    has_budget: bool = True  # False if `count` is the default


@dataclass(frozen=True)
class RunSettings:
    """The config values that apply to the whole run."""

    device: str
    out: str | None
    dry_run: bool
    cluster: ClusterSettings
    tune: TuneSettings


def _choice_reader(*words: str, optional: bool = False) -> Reader:
    """Return a function that reads one of these words, in any letter case."""
    return Axis("", "text", optional=optional, choices={word: word for word in words}).read


def _int_reader(minimum: int, optional: bool = False) -> Reader:
    """Return a function that reads an integer of at least `minimum`."""
    return Axis("", "int", optional=optional, allowed=range(minimum, 2**63)).read


def _float_reader(
    minimum: float, inclusive: bool = True, as_float: Callable[[Any], float] = read_float
) -> Callable[[Any], float]:
    """Return a function that reads a number and checks it against `minimum`."""

    def read(raw: Any) -> float:
        number = as_float(raw)
        if number < minimum or (number == minimum and not inclusive):
            raise ValueError(
                f"{raw} is out of range; give {'at least' if inclusive else 'more than'} {minimum}"
            )
        return number

    return read


def _read_verify(raw: Any) -> Any:
    """Read the `verify` key, for which true means "ends" and false means "off"."""
    with suppress(ValueError):
        return "ends" if read_bool(raw) else "off"
    return _choice_reader("ends", "each", "off")(raw)


def _read_address(raw: Any) -> str:
    """Read and normalise `cluster.address`, which defaults to RAY_ADDRESS and then to `local`."""
    address = str(raw or os.environ.get("RAY_ADDRESS") or "local").strip()
    if address.casefold() in ("local", "inline", "auto", "slurm"):
        return address.casefold()
    match = re.fullmatch(r"(ray://)?([\w.-]+|\[[\da-f:]+\]):(\d{1,5})/?", address, re.IGNORECASE)
    if not match or int(match[3]) > 65535:
        origin = "" if raw else " (from RAY_ADDRESS)"
        raise ValueError(
            f"'{address}'{origin} is no Ray address; give local, inline, auto, slurm, HOST:PORT or ray://HOST:PORT"
        )
    return f"{(match[1] or '').lower()}{match[2]}:{match[3]}"


def _read_host_or_gpu(raw: Any) -> str | None:
    """Read one value of `cluster.exclude`. A GPU's index is refused, as CUDA, NVML and Slurm count differently."""
    name = "" if raw is None else str(raw).strip()
    if name and not re.fullmatch(r"(?!\d+$)[\w.-]*\w|[\da-f]*:[\da-f]*:[\da-f:]+", name, re.IGNORECASE):
        raise ValueError(
            f"'{name}' is no host or GPU; give hosts' names or addresses, or UUIDs from `nvidia-smi -L`, "
            "with commas between them"
        )
    return name or None


def _read_budget(raw: Any) -> tuple[int | None, float | None] | None:
    """Read `tune.budget` as (count of settings, seconds). As in other times, 5m is five minutes."""
    if raw is None:
        return None
    text = str(raw).strip()
    if text.casefold() == "all":
        return None, None
    try:
        if re.search(r"(m|(?i:s|min|h))$", text):
            return None, _read_positive_time(text)
        return _int_reader(1)(text), None
    except ValueError:
        raise ValueError(f"'{text}' is no budget; give a count from 1, a time such as 2min, or all") from None


_read_time = _float_reader(0, as_float=read_seconds)
_read_positive_time = _float_reader(0, inclusive=False, as_float=read_seconds)
_read_text = Axis("", "text", optional=True).read
RUN_READERS: dict[str, Reader] = {
    "device": _choice_reader("auto", "cuda", "cpu"),
    "out": _read_text,
    "dry_run": read_bool,
    "cluster.address": _read_address,
    "cluster.workers": _int_reader(1, optional=True),
    "cluster.gpu_model": _read_text,
    "cluster.exclude": _read_host_or_gpu,
    "cluster.each": _choice_reader("model", "gpu", optional=True),
    "cluster.isolation": _choice_reader("worker", "point"),
    "cluster.wait": _read_time,
    "cluster.compilers": _int_reader(0, optional=True),
}
# A config that was written for an earlier release lacks these, and then reads them as null.
ADDED_KEYS = ("cluster.exclude", "cluster.compilers")
METHOD_READERS: dict[str, Reader] = {
    "verify": _read_verify,
    "seed": _int_reader(0),
    "repeats": _int_reader(1),
    "timeout": _read_positive_time,
}
_STOP_READERS: dict[str, Reader] = {
    "stop.name": _choice_reader(*STOP_RULES),
    "stop.growth": _float_reader(1),
    "stop.tolerance": _float_reader(0, inclusive=False),
    **{f"stop.{name}": _int_reader(0) for name in ("warmups", "batch")},
    **{
        f"stop.{name}": _int_reader(1) for name in ("samples", "min_samples", "max_samples", "max_iterations")
    },
    **{f"stop.{name}": _read_time for name in ("min_time", "max_time", "warmup_time")},
}
# These keys are absent from conf/sweep.yaml and read null as their default; see namespaced_keys.py.
NAMESPACED_READERS: dict[str, Reader] = {
    "baseline.task": _read_text,
    "energy.time": lambda raw: _read_time(0 if raw in (None, "off") else raw),
    "tune.over": _read_text,
    "tune.budget": _read_budget,
    "tune.by": _read_text,
    "tune.start_from": _read_text,
}
READERS = {
    "task": Axis("", "text").read,
    "timer": _choice_reader(*TIMERS, optional=True),
    "where": _read_text,
    **RUN_READERS,
    **METHOD_READERS,
    **_STOP_READERS,
    **NAMESPACED_READERS,
}


def read_config_value(key: str, raw: Any) -> Any:
    """Convert the raw value of a config key to its type. Raise UsageError if it is invalid."""
    try:
        return READERS[key](raw)
    except ValueError as error:
        raise UsageError(f"{key}: {error}") from error


def run_settings(values: Mapping[str, Any]) -> RunSettings:
    """Build the run-wide settings from config values that are already read."""
    cluster = {key.removeprefix("cluster."): values[key] for key in RUN_READERS if key.startswith("cluster.")}
    count, seconds = (budget := values["tune.budget"]) or (DEFAULT_BUDGET, None)
    tune = TuneSettings(count, seconds, values["tune.by"], values["tune.start_from"], bool(budget))
    return RunSettings(values["device"], values["out"], values["dry_run"], ClusterSettings(**cluster), tune)


def make_method(values: Mapping[str, Any], cli_keys: Sequence[str]) -> Method:
    """Build a point's measurement method from config values, and check its stop rule's parameters."""
    stop = {key.removeprefix("stop."): value for key, value in values.items() if key.startswith("stop.")}
    name = stop.pop("name")
    fields = [field.name for field in dataclasses.fields(STOP_RULES[name])]
    for key in stop.keys() - fields:
        rules_with_key = [other for other, rule in STOP_RULES.items() if key in rule.__dataclass_fields__]
        remedy = (
            f"add stop={rules_with_key[0]}, or set one of {', '.join(fields)}"
            if rules_with_key
            else suggest(key, fields)
        )
        raise UsageError(f"stop={name} has no setting '{key}'; {remedy}")
    if missing := [key for key in fields if key not in stop]:
        raise UsageError(f"stop={name} lacks stop.{missing[0]}; set it, or choose the rule with stop={name}")
    # A lowered max_time overrides the minimum times, but must not silently cancel one raised on the command line.
    needed_s = 2 * stop.get("warmup_time", 0) * ("stop.warmup_time" in cli_keys)
    needed_s = max(
        needed_s, stop.get("min_time", 0) + stop.get("warmup_time", 0) if "stop.min_time" in cli_keys else 0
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
