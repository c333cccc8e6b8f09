"""The source of jobs for `sweep bisect`, which runs one bisection for each point and GPU group."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from sweep.analysis.noise import interval_error
from sweep.model.columns import COLUMNS, Row
from sweep.model.identity import CONFIRMATION, commit_source_hash
from sweep.model.job import GpuGroup, Job, NoJob
from sweep.model.point import Baseline, Point
from sweep.model.status import Status
from sweep.model.versions import Commit
from sweep.search.bisection import Bisection, Conclusion, Pair, Slowdown

_SPEEDUP, _LOW, _HIGH = (COLUMNS[name].key for name in ("speedup", "speedup_low", "speedup_high"))

StoredByKey = Mapping[tuple[str, str, GpuGroup], Sequence[Row]]  # by point id, settings hash and GPU group


class PointBisection:
    """The bisection of one point on one GPU group."""

    def __init__(self, candidates: Sequence[Point], gpu_group: GpuGroup, stored: StoredByKey) -> None:
        """`candidates` has the point at each commit after the good one, which is their baseline."""
        assert candidates[0].baseline
        self.points = [candidates[0].baseline.point, *candidates]
        self.commits: list[Commit] = [point.commit for point in self.points if point.commit]
        self.gpu_group = gpu_group
        self.failures: dict[Pair, Row] = {}
        self._stored = stored
        self._samples: dict[Pair, list[Slowdown | None]] = {}
        self.search = Bisection(len(candidates), self._samples, candidates[0].method.repeats)
        self._advance()

    @property
    def wanted(self) -> list[Pair]:
        return [] if isinstance(self.step, Conclusion) else self.step

    def job(self, pair: Pair) -> Job:
        point = self._point(pair)
        assert point.baseline
        return Job((point,), len(self._samples[pair]), self.gpu_group, point.baseline.point)

    def tell(self, pair: Pair, row: Row) -> None:
        self._add(pair, row)
        self._advance()

    def _add(self, pair: Pair, row: Row) -> None:
        if row["status"] == Status.OK and row.get(_LOW):
            error = interval_error(row[_LOW], row[_HIGH])
            self._samples[pair].append(Slowdown(-math.log(row[_SPEEDUP]), error))
        else:
            self._samples[pair].append(None)
            self.failures[pair] = row

    def _advance(self) -> None:
        """Find the next step, taking the stored rows of each pair when it is first wanted."""
        self.step = self.search.next_step()
        while unseen := [pair for pair in self.wanted if pair not in self._samples]:
            for pair in unseen:
                point, self._samples[pair] = self._point(pair), []
                for row in self._stored.get((point.id, point.settings_hash, self.gpu_group), ()):
                    if row.get(_LOW):  # the cause of a failure may have been fixed since
                        self._add(pair, row)
            self.step = self.search.next_step()

    def _point(self, pair: Pair) -> Point:
        """Return the later commit's point, with the earlier commit as its baseline."""
        earlier, later = (self.points[index] for index in pair)
        if not pair[0]:
            return later
        commit = self.commits[pair[0]].hash
        baseline = Baseline(replace(earlier, baseline=None), f"git={commit}", commit_source_hash(commit))
        return replace(later, baseline=baseline, variant=f"{later.variant or ''} {CONFIRMATION}".lstrip())


class BisectionSource:
    """Hands out the pair that each bisection needs next. Further GPUs get the pairs that may be needed later."""

    note = ""

    def __init__(self, candidates: Sequence[Point], stored: Iterable[Row]) -> None:
        self._series: dict[Hashable, list[Point]] = defaultdict(list)
        for point in candidates:
            self._series[point.series].append(point)
        self._stored: dict[tuple[str, str, GpuGroup], list[Row]] = defaultdict(list)
        for row in sorted(stored, key=lambda row: row["repeat"]):
            self._stored[row["point_id"], row["settings_hash"], row["pinned_to"]].append(row)
        self._by_group: dict[GpuGroup, list[PointBisection]] = {}
        self._running: dict[Job, tuple[PointBisection, Pair]] = {}
        self._rows_recorded = 0

    @property
    def bisections(self) -> list[PointBisection]:
        return [one for own in self._by_group.values() for one in own]

    @property
    def total(self) -> int:
        expected = sum(len(one.commits).bit_length() + 2 for one in self.bisections)
        unfinished = sum(bool(one.wanted) for one in self.bisections)
        return max(expected * bool(unfinished), self._rows_recorded + max(unfinished, len(self._running)))

    def add_gpu_group(self, gpu_group: GpuGroup) -> None:
        if gpu_group not in self._by_group:
            self._by_group[gpu_group] = [
                PointBisection(points, gpu_group, self._stored) for points in self._series.values()
            ]

    def waiting(self) -> dict[GpuGroup, int]:
        return {
            gpu_group: len(self._ready(gpu_group))
            for gpu_group, bisections in self._by_group.items()
            if any(one.wanted for one in bisections)
        }

    def ask(self, worker: Hashable, gpu_group: GpuGroup) -> Job | NoJob:
        if ready := self._ready(gpu_group):
            bisection, pair = ready[0]
            self._running[job := bisection.job(pair)] = ready[0]
            return job
        return NoJob.WAIT if gpu_group in self.waiting() else NoJob.DONE

    def upcoming(self, worker: Hashable, gpu_group: GpuGroup, count: int) -> list[Point]:
        return []

    def tell(self, job: Job, rows: Sequence[Row]) -> None:
        bisection, pair = self._running.pop(job)
        bisection.tell(pair, rows[0])
        self._rows_recorded += 1

    def remove_worker(self, worker: Hashable) -> None:
        """Do nothing, since no job is reserved for a worker."""

    def _ready(self, gpu_group: GpuGroup) -> list[tuple[PointBisection, Pair]]:
        """List the pairs that are wanted and not running, those that are surely needed first."""
        running = set(self._running.values())
        ready = [(one, pair) for one in self._by_group[gpu_group] for pair in one.wanted]
        return sorted(
            (entry for entry in ready if entry not in running),
            key=lambda entry: entry[0].wanted.index(entry[1]),
        )
