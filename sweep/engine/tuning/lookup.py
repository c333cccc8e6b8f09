"""`sweep.best_setting`. Production code calls it, so a JSON file must need neither Ray, Arrow nor Hydra."""

import json
import math
import os
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from sweep.device.monitoring import nvml
from sweep.engine.tuning.distance import SHAPE_TYPES, parse_sizes, squared_distance, value_distance
from sweep.errors import UsageError, suggest
from sweep.model.placement import Placement
from sweep.model.units import as_text
from sweep.model.user_path import user_path
from sweep.space.constraint import Constraint

BEST_FILE = "best.json"
FAR_FACTOR = 4  # a size this many times beyond the tuned range gets a warning
_EXTENT = re.compile(r"\s*(\w+)\s*\[\s*(-?\d+)\s*\]\s*")
_NON_AXIS_KEYS = ("pinned_to", "settings_variant", "timer_requested")

Winner = Mapping[str, Any]  # an entry of the file


def best_setting(path: str | os.PathLike[str], problem: Mapping[str, Any]) -> dict[str, Any]:
    """Return the winning setting of the tuned problem in `path` that is nearest to `problem`, if it is valid there."""
    winners, wrong = _read_winners(user_path(path))
    if not winners:
        raise UsageError(f"{path} holds no winner; `sweep report` lists why its settings failed")
    asked = dict(problem)
    gpu = asked.pop("gpu_name", None)
    known = dict.fromkeys(name for winner in winners for name in _problem(winner))
    exact = _pop_exact(asked, known)
    for name in asked.keys() - known.keys():
        if asked[name] is not None:  # the file leaves out an axis that is null
            raise UsageError(f"no problem in {path} has '{name}'; {suggest(name, known)}")
    sources = _Sources(winners)
    left_out = [name for name in known if name not in asked]
    matches = _matches(path, _for_gpu(winners, gpu), asked, exact)
    winners = [winner for _, winner in matches]
    # Of equally near problems, take that of the latest source, and then that with the most axes tuned.
    matches.sort(key=lambda match: (match[0], -sources.position(match[1]), -len(match[1]["best"])))
    by_distance = [winner for _, winner in matches if not sources.is_superseded(winner, winners, left_out)]
    nearest = by_distance[0]
    for name in left_out:
        if not sources.has_fixed(nearest, name) or name in nearest.get("across", ()):
            continue
        comparable = [winner for winner in by_distance if sources.has_fixed(winner, name)]
        if len({_tuned_value(winner, name) for winner in comparable}) > 1:
            tuned = [_problem(winner).get(name) for winner in winners if winner in comparable]
            raise UsageError(
                f"{path} has winners for several values of {name}; give one: {_join_distinct(tuned)}"
            )
    setting = _valid_setting(path, by_distance, sources.newest(nearest), wrong, asked)
    for name, value in asked.items():
        _warn_if_far(name, value, [_problem(winner).get(name) for winner in winners])
    return setting


class _Sources:
    """The versions of the tasks' code with which a file's winners were tuned. The latest are last in the file."""

    def __init__(self, winners: Sequence[Winner]) -> None:
        self._positions = {winner.get("source_hash"): index for index, winner in enumerate(winners)}
        self._newest = {winner.get("task"): winner for winner in winners}
        self._axes = {(winner.get("source_hash"), name) for winner in winners for name in _problem(winner)}

    def position(self, winner: Winner) -> int:
        """Return a number that is higher for a winner of a later source."""
        return self._positions[winner.get("source_hash")]

    def newest(self, winner: Winner) -> Winner:
        """Return an entry of the latest source of this winner's task."""
        return self._newest[winner.get("task")]

    def has_fixed(self, winner: Winner, name: str) -> bool:
        """Return whether its task had this axis when it was tuned, and the search did not choose its value."""
        return name not in winner["best"] and (winner.get("source_hash"), name) in self._axes

    def is_superseded(self, winner: Winner, others: Sequence[Winner], left_out: Sequence[str]) -> bool:
        """Return whether `others` has winners of the latest source, all for other values of a left-out axis."""
        if (source := self.newest(winner).get("source_hash")) == winner.get("source_hash"):
            return False
        names = [name for name in left_out if self.has_fixed(winner, name)]
        later = [one for one in others if one.get("source_hash") == source]
        return bool(later) and all(
            any(
                self.has_fixed(one, name) and _tuned_value(one, name) != _tuned_value(winner, name)
                for name in names
            )
            for one in later
        )


def _matches(
    path: object, winners: Sequence[Winner], asked: Mapping[str, Any], exact: Mapping[str, list[int]]
) -> list[tuple[float, Winner]]:
    """Return a (distance, winner) pair for each winner that may serve the asked problem."""
    matches = [(0.0, winner) for winner in winners]
    for name, value in asked.items():
        tuned = [_problem(winner).get(name) for _, winner in matches]
        gaps = (value_distance(value, stored, exact.get(name, ())) for stored in tuned)
        matches = [
            (so_far + gap, one) for (so_far, one), gap in zip(matches, gaps, strict=True) if gap < math.inf
        ]
        if not matches:
            raise UsageError(
                f"{path} has no {'exact ' * (name in exact)}winner for {name}={value} with the rest of that problem; "
                f"tune it, or choose from {_join_distinct(tuned)}"
            )
    return matches


def _tuned_value(winner: Winner, name: str) -> str:
    """Return the value of an axis that a winner was tuned for. For the timer, that is the requested one."""
    return as_text(winner["group"].get("timer_requested") if name == "timer" else _problem(winner).get(name))


def _pop_exact(asked: dict[str, Any], axes: Collection[str]) -> dict[str, list[int]]:
    """Remove `exact` from `asked`, and return the axes that it names, whose values must match exactly.

    Each maps to the indices of the dimensions that must match, which are none unless it is a shape. If the
    task has an axis named `exact`, the key is removed only if its value is a list of names.
    """
    words = asked.get("exact")
    is_list = isinstance(words, Collection) and not isinstance(words, str)
    if "exact" in axes and not (is_list and all(isinstance(word, str) for word in words or ())):
        return {}
    asked.pop("exact", None)
    exact: dict[str, list[int]] = {}
    for word in map(str, words or () if is_list or words is None else [words]):
        name, index = match.groups() if (match := _EXTENT.fullmatch(word)) else (word.strip(), None)
        if name not in asked:
            remedy = f"give {name}= too" if name in axes else suggest(name, axes)
            raise UsageError(f"exact names '{name}', which is not in the problem; {remedy}")
        rank = len(parse_sizes(asked[name]) or ())
        if index and not -rank <= int(index) < rank:
            raise UsageError(f"exact names {word}, and {name}={asked[name]} has no such extent; count from 0")
        exact.setdefault(name, []).extend([int(index)] if index else range(rank))
    return exact


def _valid_setting(
    path: object, by_distance: list[Winner], newest: Winner, wrong: list[Winner], asked: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the nearest problem's best setting that meets the constraints and was not wrong on a nearer problem.

    `newest` is an entry of the task's latest source, whose own constraints also hold for older winners.
    """
    nearest = by_distance[0]
    alike = [
        w
        for w in by_distance
        if (w.get("task"), w["best"].keys()) == (nearest.get("task"), nearest["best"].keys())
    ]
    # An entry of an earlier release has no constraints, but a later entry of the same source may have them.
    same_source = (one for one in alike if one.get("source_hash") == nearest.get("source_hash"))
    stored = next((one["constraints"] for one in same_source if "constraints" in one), ())
    constraints = list(map(Constraint.from_json, stored))
    values = _problem(nearest) | {"timer": nearest["group"].get("timer_requested")}
    for name, value in asked.items():
        # An equal value keeps the file's spelling, which the constraints can read.
        if value_distance(value, values.get(name)):
            values[name] = tuple(value) if isinstance(value, SHAPE_TYPES) else value
    if newest.get("source_hash") != nearest.get("source_hash"):
        added = map(Constraint.from_json, newest.get("constraints", ()))
        constraints += [
            one for one in added if one.is_declared and one.where.names <= {*values, *nearest["best"]}
        ]
    unmet: dict[str, None] = {}
    was_wrong = False
    for winner in alike:
        avoided = _wrong_when_nearer(winner, wrong, asked)
        for setting in (winner["best"], *winner.get("fallbacks", ())):
            point = {**values, **setting}
            broken = [
                one.where.text for one in constraints if one.task == point["task"] and not one.is_met(point)
            ]
            if not broken and setting not in avoided:
                return dict(setting)
            unmet |= dict.fromkeys(broken)
            was_wrong |= not broken
    at = " ".join(f"{name}={value}" for name, value in asked.items())
    if was_wrong:
        raise UsageError(
            f"each setting that {path} has for {at} was wrong on a nearer problem; fix the kernel, or tune that problem"
        )
    raise UsageError(
        f"no setting in {path} meets {' and '.join(map(repr, unmet))} at {at}; tune that problem"
    )


def _wrong_when_nearer(winner: Winner, wrong: list[Winner], asked: Mapping[str, Any]) -> list[Any]:
    """Return the settings that were wrong, with this winner's source and GPU, on a problem nearer than its own."""

    def distance(entry: Winner) -> float:
        own = _problem(entry)
        wanted = _problem(winner) | dict(asked) | {"timer": own["timer"]}
        return sum(value_distance(value, own.get(name)) for name, value in wanted.items())

    alike = (
        one for one in wrong if all(one.get(key) == winner.get(key) for key in ("source_hash", "gpu_name"))
    )
    limit = distance(winner) if wrong else 0
    return [setting for one in alike if distance(one) < limit for setting in one["settings"]]


def _warn_if_far(name: str, value: Any, tuned: Sequence[Any]) -> None:
    """Warn if a number, or an extent of a shape, is far below or far above all the tuned ones."""
    wanted = parse_sizes(value) or ()
    sizes = [one for stored in tuned if (one := parse_sizes(stored)) and len(one) == len(wanted)]
    for index, (size, known) in enumerate(zip(wanted, zip(*sizes, strict=True), strict=False)):
        low, high = min(known), max(known)
        if squared_distance((size,), (min(max(size, low), high),)) > math.log(FAR_FACTOR) ** 2 * (1 - 1e-9):
            label = f"{name}[{index}]" if len(wanted) > 1 else name
            warnings.warn(
                f"{label}={as_text(size)} is far outside the tuned range, {as_text(low)} to {as_text(high)}, "
                "so the setting may be slow there; tune a problem nearer to it",
                stacklevel=4,
            )
            return


def _read_winners(path: Path) -> tuple[list[Winner], list[Winner]]:
    """Read the winners and the wrong settings from a JSON file such as best.json, or compute them from a run's rows."""
    file = path / BEST_FILE if path.is_dir() else path
    if file.suffix.lower() == ".arrow" or (path.is_dir() and not file.exists()):
        return _winners_from_rows(path)
    try:
        content = json.loads(file.read_bytes())
        # An entry of `best --across` is the winner of each of its problems.
        return [
            {**one, "group": {**one["group"], **problem["group"]}, "best": dict(one["best"])}
            for one in content["winners"]
            for problem in one.get("problems", [one])
        ], list(content.get("wrong", ()))
    except OSError as error:
        raise UsageError(
            f"cannot read {file}: {error.strerror}; name a run's folder or its {BEST_FILE}"
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{file} is not a file of winners; name a run's folder or its {BEST_FILE}"
        ) from error


def _winners_from_rows(path: Path) -> tuple[list[Winner], list[Winner]]:
    from sweep.analysis.best import find_best
    from sweep.report.winners_file import winner_entries, wrong_entries
    from sweep.results.merge import load_runs

    rankings = find_best(load_runs([path]))
    return list(winner_entries(rankings)), list(wrong_entries(rankings))


def _problem(winner: Winner) -> dict[str, Any]:
    """Return the fixed axes, task, device and timer for which a winner was tuned."""
    axes = {name: value for name, value in winner["group"].items() if name not in _NON_AXIS_KEYS}
    return {**axes, **{name: winner.get(name) for name in ("task", "device", "timer")}}


def _join_distinct(values: Sequence[object]) -> str:
    return ", ".join(dict.fromkeys(map(as_text, values)))


def _for_gpu(winners: list[Winner], asked: str | None) -> list[Winner]:
    """Return the winners for the named GPU model or, if none is named, for this machine's."""
    tuned = list(dict.fromkeys(winner.get("gpu_name") or "CPU" for winner in winners))
    if asked:
        gpus = [gpu for gpu in tuned if gpu.casefold() == asked.strip().casefold()]
        gpus = gpus or [gpu for gpu in tuned if Placement(asked, None).accepts({"gpu_name": gpu})]
    else:
        local_gpus = list(dict.fromkeys(nvml.gpu_names())) if tuned != ["CPU"] else []
        gpus = [gpu for gpu in tuned if [gpu] == local_gpus] or tuned
        if len(gpus) == 1 and local_gpus not in ([], gpus):
            warnings.warn(
                f"the setting was tuned on {gpus[0]}, and this machine has {_join_distinct(local_gpus)}; "
                f"tune it here, or accept it with gpu_name={gpus[0]!r}",
                stacklevel=4,
            )
    if len(gpus) != 1:
        cause = f"gpu_name={asked!r} names {len(gpus)} of the" if asked else "there are several"
        raise UsageError(f"{cause} tuned GPUs; give gpu_name= one of {_join_distinct(tuned)}")
    return [winner for winner in winners if (winner.get("gpu_name") or "CPU") == gpus[0]]
