"""`sweep.best_setting`. Production code calls it, so a JSON file must need neither Ray, Arrow nor Hydra."""

import json
import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sweep.api.dtypes import dtype_name
from sweep.device.monitoring import nvml
from sweep.engine.tuning.distance import sizes_of, squared_distance
from sweep.errors import UsageError, suggest
from sweep.model.numbers import read_float
from sweep.model.placement import Placement
from sweep.model.units import as_text
from sweep.model.user_path import user_path

BEST_FILE = "best.json"
_SHAPE_TYPES = (tuple, list, np.ndarray)
_NON_AXIS_KEYS = ("pinned_to", "settings_variant", "timer_requested")

Winner = Mapping[str, Any]  # an entry of the file


def best_setting(path: str | os.PathLike[str], problem: Mapping[str, Any]) -> dict[str, Any]:
    """Return the winning setting of the tuned problem in `path` that is nearest to `problem`."""
    winners = _read_winners(user_path(path))
    if not winners:
        raise UsageError(f"{path} holds no winner; `sweep report` lists why its settings failed")
    asked = dict(problem)
    gpu = asked.pop("gpu_name", None)
    known = dict.fromkeys(name for winner in winners for name in _problem(winner))
    for name in asked.keys() - known.keys():
        if asked[name] is not None:  # the file leaves out an axis that is null
            raise UsageError(f"no problem in {path} has '{name}'; {suggest(name, known)}")
    latest = {winner.get("source_hash"): index for index, winner in enumerate(winners)}
    axes_of_source = {(winner.get("source_hash"), name) for winner in winners for name in _problem(winner)}

    def has_fixed(winner: Winner, name: str) -> bool:
        """Return whether its task had this axis when it was tuned, and the search did not choose its value."""
        return name not in winner["best"] and (winner.get("source_hash"), name) in axes_of_source

    winners = _for_gpu(winners, gpu)
    distances = [0.0] * len(winners)
    for name, value in asked.items():
        tuned = [_problem(winner).get(name) for winner in winners]
        near = [
            (gap, one) for one, stored in enumerate(tuned) if (gap := _distance(value, stored)) < math.inf
        ]
        if not near:
            raise UsageError(
                f"{path} has no winner for {name}={value} with the rest of that problem; "
                f"tune it, or choose from {_join_distinct(tuned)}"
            )
        winners, distances = [winners[one] for _, one in near], [distances[one] + gap for gap, one in near]
    # Of equally near problems, take that of the latest source, and then that with the most axes tuned.
    ranks = [
        (gap, -latest[one.get("source_hash")], -len(one["best"]))
        for gap, one in zip(distances, winners, strict=True)
    ]
    nearest = winners[ranks.index(min(ranks))]
    for name in (name for name in known if name not in asked and has_fixed(nearest, name)):
        comparable = [winner for winner in winners if has_fixed(winner, name)]
        tuned = [_problem(winner).get(name) for winner in comparable]
        # A timer that differs only by a fallback is not a choice that the caller has to make.
        chosen = (
            [winner["group"].get("timer_requested") for winner in comparable] if name == "timer" else tuned
        )
        if len(set(map(as_text, chosen))) > 1:
            raise UsageError(
                f"{path} has winners for several values of {name}; give one: {_join_distinct(tuned)}"
            )
    return dict(nearest["best"])


def _read_winners(path: Path) -> list[Winner]:
    """Read the winners from a JSON file such as best.json, or compute them from a run's rows."""
    file = path / BEST_FILE if path.is_dir() else path
    if file.suffix.lower() == ".arrow" or (path.is_dir() and not file.exists()):
        return _winners_from_rows(path)
    try:
        winners = json.loads(file.read_bytes())["winners"]
        return [{**one, "group": dict(one["group"]), "best": dict(one["best"])} for one in winners]
    except OSError as error:
        raise UsageError(
            f"cannot read {file}: {error.strerror}; name a run's folder or its {BEST_FILE}"
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{file} is not a file of winners; name a run's folder or its {BEST_FILE}"
        ) from error


def _winners_from_rows(path: Path) -> list[Winner]:
    from sweep.analysis.best import find_best
    from sweep.report.winners import winner_entries
    from sweep.results.merge import load_runs

    return list(winner_entries(find_best(load_runs([path]))))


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


def _distance(value: Any, stored: Any) -> float:
    """Return the squared distance between two axis values, or infinity if one cannot replace the other."""
    if _canonical_text(value) == _canonical_text(stored):
        return 0.0
    # A shape of one extent is stored as a number's text, which only a shape may be near to.
    tuned = _parse_sizes(stored) if isinstance(value, _SHAPE_TYPES) else sizes_of(stored)
    wanted = _parse_sizes(value)
    return squared_distance(tuned, wanted) if tuned and wanted and len(tuned) == len(wanted) else math.inf


def _canonical_text(value: Any) -> str:
    """Return a value as comparable text, with one spelling for the dtypes of NumPy, JAX and PyTorch."""
    with suppress(ValueError, TypeError):
        is_numpy = isinstance(value, type | np.dtype)
        return dtype_name(value if is_numpy else str(value).removeprefix("torch."))
    return as_text(value).strip().casefold()


def _parse_sizes(value: Any) -> tuple[float, ...] | None:
    """Parse a number or a shape, such as `4Ki` or `8x8`, into a tuple. Return None for any other value."""
    is_shape = isinstance(value, _SHAPE_TYPES)
    parts = value if is_shape else re.split(r"[x×]", str(value), flags=re.IGNORECASE)  # noqa: RUF001
    try:
        return tuple(map(read_float, parts))
    except ValueError:
        return None
