"""Arranges rows as series, one for each point over the revisions, and splits a series into comparable tracks."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from sweep.analysis import noise
from sweep.analysis.gpu_speeds import GpuOffsets, GpuSpeeds
from sweep.analysis.history.revisions import Revision, baseline_commit, revision_key
from sweep.analysis.points import PooledPoint, by_task, distinct, group_by
from sweep.analysis.provenance import versions
from sweep.analysis.rows import BASELINE, SPEEDUP
from sweep.model.identity import CONDITION_COLUMNS, CONFIRMATION, GIT
from sweep.model.units import printable
from sweep.model.versions import SHORT_HASH
from sweep.results.calibration import reference_points

Environment = Mapping[str, str]
_CONDITIONS = [name for name in CONDITION_COLUMNS if name not in (GIT, "device")]
_WORKING_TREE, _CLEAN = "working tree", "clean"

log = logging.getLogger(__name__)


class Observation(NamedTuple):
    """One measurement, as the logarithm of its time or of its ratio to the baseline's time."""

    revision: Revision
    value: float
    sampling_variance: float
    model_variance: float  # what the noise model expects between runs, which includes the sampling variance
    point: PooledPoint | None  # None for a baseline's own commit, where the ratio is 1 by definition
    gpu: frozenset[str] = frozenset()  # its GPU, with those whose difference from it has been corrected


@dataclass
class Track:
    """Observations of one series that share an environment and any baseline, so that only the code differs."""

    environment: dict[str, str]
    baseline: str | None
    observations: list[Observation] = field(default_factory=list)


@dataclass(eq=False)
class Series:
    """One point over the revisions."""

    labels: dict[str, Any]
    points: list[tuple[Revision, PooledPoint]]  # oldest first, with failed and reused ones
    times: list[Track]
    pairs: list[list[Track]]  # for each baseline


def make_series(points: Sequence[PooledPoint], revisions: Mapping[str, Revision]) -> Iterator[Series]:
    """Yield the series of these points. An axis that is missing from a row counts as its default."""
    rows = points[0].rows
    speeds = GpuSpeeds(reference_points(rows.table))  # not the repeats, which may be of different commits
    names = ["task", *rows.axes, *_CONDITIONS]
    for task, of_task in by_task(points).items():
        _warn_if_several_tasks(task, of_task)
        offsets = speeds.offsets(task, {gpu for point in of_task for gpu in point.gpu_uuids})
        defaults = rows.defaults.get(task, {})
        for identity, members in group_by(of_task, partial(_identity, names, defaults)).items():
            placed = [(revisions[revision_key(point)], point) for point in members]
            placed.sort(key=lambda entry: (entry[0].position, entry[1].started_us))
            measured = [(revision, point) for revision, point in placed if "reused" not in point.warnings]
            times = _tracks((_time(revision, point, offsets) for revision, point in measured), None)
            paired = group_by(measured, lambda entry: entry[1].labels.get(BASELINE))
            pairs = [
                _pair_tracks(entries, baseline, revisions) for baseline, entries in paired.items() if baseline
            ]
            labels = {name: value for name, value in zip(names, identity, strict=True) if value is not None}
            yield Series(labels, placed, times, pairs)


def _warn_if_several_tasks(name: str, points: Sequence[PooledPoint]) -> None:
    """Warn if clean checkouts of one commit gave this name to several sources."""
    clean = [one for one in points if one.first("sweep.git_dirty") is False and not one.labels.get(GIT)]
    for commit, alike in group_by(clean, revision_key).items():
        if len(distinct(alike, "source_hash")) > 1:
            log.warning(
                "several sources have the task name %s at commit %s, so its steps may be false; "
                "give each benchmark's function its own name, or run history on each file's runs",
                printable(name),
                commit[:SHORT_HASH],
            )
            return


def _identity(names: Sequence[str], defaults: Mapping[str, Any], point: PooledPoint) -> tuple[Any, ...]:
    variant = point.labels.get("settings_variant", "").removesuffix(CONFIRMATION).rstrip()
    labels = {**defaults, **point.labels, "settings_variant": variant or None}
    return tuple(map(labels.get, names))


def _time(revision: Revision, point: PooledPoint, offsets: GpuOffsets) -> Observation | None:
    if not (point.time_s and (uncertainty := point.uncertainty(offsets))):
        return None
    value = math.log(point.time_s / offsets.mean_slowdown(point.gpu_uuids))
    samples = sum(point.rows.sample_counts[index] for index in point.indices)
    low, high = point.interval()
    sampling = noise.sampling_error(point.time_s, low, high, samples) ** 2 / len(point.indices)
    gpu = frozenset[str]().union(*map(offsets.links.of, point.gpu_uuids))
    return Observation(revision, value, sampling, uncertainty.assumed + uncertainty.observed, point, gpu)


def _pair(revision: Revision, point: PooledPoint) -> Observation | None:
    if not (uncertainty := point.speedup_uncertainty()):
        return None
    variance = uncertainty.assumed + uncertainty.observed
    return Observation(revision, -math.log(point.pooled(SPEEDUP)), variance, variance, point)


def _pair_tracks(
    entries: Sequence[tuple[Revision, PooledPoint]], baseline: str, revisions: Mapping[str, Revision]
) -> list[Track]:
    """Return the tracks of the pairs with one baseline. The baseline's commit joins the nearest clean one."""
    tracks = _tracks((_pair(*entry) for entry in entries), baseline)
    if tracks and (own := revisions.get(baseline_commit(entries[0][1]) or "")):
        if not (clean := [track for track in tracks if track.environment[_WORKING_TREE] == _CLEAN]):
            return [Track({_WORKING_TREE: _CLEAN}, baseline, [Observation(own, 0, 0, 0, None)]), *tracks]
        earlier = [track for track in clean if track.observations[0].revision.position < own.position]
        observations = (earlier[-1] if earlier else clean[0]).observations
        index = sum(other.revision.position < own.position for other in observations)
        observations.insert(index, Observation(own, 0, 0, 0, None))
    return tracks


def _tracks(observations: Iterable[Observation | None], baseline: str | None) -> list[Track]:
    """Put each observation in the latest track whose environment does not contradict its own."""
    tracks: list[Track] = []
    for observation in filter(None, observations):
        assert observation.point
        own = environment(observation.point)
        track = next((track for track in reversed(tracks) if not differences(track.environment, own)), None)
        if track is None:
            tracks.append(track := Track({}, baseline))
        track.environment |= own
        track.observations.append(observation)
    return tracks


def environment(point: PooledPoint) -> Environment:
    """Return what may change a point's time besides its commit, by display name."""
    return {
        "GPU": point.gpu,
        "timer": point.labels.get("timer", ""),
        "GPU use": "shared" if "shared_gpu" in point.warnings else "exclusive",
        _WORKING_TREE: "dirty" if point.first("sweep.git_dirty") else _CLEAN,
        **versions(point.rows, point.indices),
    }


def differences(before: Environment, after: Environment) -> list[str]:
    """Describe the entries that both environments have and that differ."""
    return [f"{what} {old} to {after[what]}" for what, old in before.items() if after.get(what, old) != old]
