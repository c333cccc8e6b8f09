"""The source of jobs for a grid over commits, which reuses a row while nothing that the task uses changes."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from sweep.model.columns import COLUMNS, Row
from sweep.model.job import GpuGroup, Job, NoJob
from sweep.model.point import Point
from sweep.model.status import FAILED_STATUSES
from sweep.model.warnings import warn
from sweep.taskfile.versions.task_version import TaskVersion
from sweep.taskfile.versions.trees import Tree

_MEASURED = ("verified", "warnings")  # `base_row` has only placeholders for these
_BASELINE_STATUS = COLUMNS["baseline_status"].key


class CommitSource:
    """Hands out a grid's points commit by commit, so that few commits are extracted and imported at a time.

    In a range, a job waits behind the same point of the commit before, if the commit seems not to affect the task.
    When that row arrives, all that the task used is known, and the waiting job gets a copy of it or is measured.
    """

    note = ""

    def __init__(
        self,
        points: Sequence[Point],
        is_done: Callable[[Point, int, GpuGroup], bool],
        base_row: Callable[[Point, int, GpuGroup], Row],
    ) -> None:
        self._points = points
        self._is_done = is_done
        self._base_row = base_row
        # The points of one tree run together, and among them those of one task.
        trees = {tree: rank for rank, tree in enumerate(dict.fromkeys(_tree(point) for point in points))}
        ranks = {(point.task, point.version): trees[_tree(point)] for point in points}
        self._order = {key: rank for rank, key in enumerate(sorted(ranks, key=ranks.__getitem__))}
        self._ready: dict[GpuGroup, list[tuple[int, int, int, Job]]] = {}  # heaps
        self._next: dict[Job, Job] = {}  # the job that waits behind each
        self._behind: Counter[GpuGroup] = Counter()
        self._unfinished: Counter[object] = Counter()  # jobs, by the trees that they need
        self._sequence = itertools.count()
        self.reused_rows: list[Row] = []  # copies for later commits, which the run takes from here and stores
        self.total = 0

    def add_gpu_group(self, gpu_group: GpuGroup) -> None:
        if gpu_group in self._ready:
            return
        self._ready[gpu_group] = []
        last: dict[Hashable, Job] = {}
        for point in self._points:
            baseline = point.baseline.point if point.baseline else None
            for repeat in range(point.method.repeats):
                if self._is_done(point, repeat, gpu_group):
                    continue
                job = Job((point,), repeat, gpu_group, baseline)
                self.total += 1
                self._unfinished.update(map(_tree, job.all_points))
                series = (point.series, repeat)
                if series in last and _may_reuse(last[series], job):
                    self._next[last[series]] = job
                    self._behind[gpu_group] += 1
                else:
                    self._push(job)
                last[series] = job

    def waiting(self) -> dict[GpuGroup, int]:
        counts = {group: len(ready) or min(self._behind[group], 1) for group, ready in self._ready.items()}
        return {gpu_group: count for gpu_group, count in counts.items() if count}

    def ask(self, worker: Hashable, gpu_group: GpuGroup) -> Job | NoJob:
        if ready := self._ready[gpu_group]:
            return heapq.heappop(ready)[-1]
        return NoJob.WAIT if self._behind[gpu_group] else NoJob.DONE

    def upcoming(self, worker: Hashable, gpu_group: GpuGroup, count: int) -> list[Point]:
        jobs = [entry[-1] for entry in heapq.nsmallest(count, self._ready[gpu_group])]
        same_commit = itertools.takewhile(
            lambda job: job.points[0].version is jobs[0].points[0].version, jobs
        )
        return [point for job in same_commit for point in job.all_points][:count]

    def tell(self, job: Job, rows: Sequence[Row]) -> None:
        finished, (row,) = [job], rows
        has_failed = row["status"] in FAILED_STATUSES or row.get(_BASELINE_STATUS) in FAILED_STATUSES
        while following := self._next.pop(finished[-1], None):
            self._behind[job.gpu_group] -= 1
            if has_failed or not _may_reuse(job, following):
                self._push(following)
                break
            self.reused_rows.append(self._copy(row, following))
            self.total -= 1
            finished.append(following)
        for tree in (_tree(point) for one in finished for point in one.all_points):
            self._unfinished[tree] -= 1
            if tree and not self._unfinished[tree]:
                tree.remove()

    def remove_worker(self, worker: Hashable) -> None:
        """Do nothing, since no job is reserved for a worker."""

    def _push(self, job: Job) -> None:
        entry = (
            self._order[job.points[0].task, job.points[0].version],
            job.repeat,
            next(self._sequence),
            job,
        )
        heapq.heappush(self._ready[job.gpu_group], entry)

    def _copy(self, row: Row, job: Job) -> Row:
        """Return a copy of a measured row for the job of a later commit."""
        own = self._base_row(job.points[0], job.repeat, job.gpu_group)
        copy = row | {key: value for key, value in own.items() if key not in _MEASURED} | {"elapsed_s": 0.0}
        warn(copy, "reused")
        return copy


def _tree(point: Point) -> Tree | None:
    return point.version.tree if isinstance(point.version, TaskVersion) else None


def _may_reuse(measured: Job, job: Job) -> bool:
    """Return whether a job's commit changes nothing that an earlier job is known to use."""
    earlier, later = measured.points[0].version, job.points[0].version
    return (
        isinstance(earlier, TaskVersion)
        and isinstance(later, TaskVersion)
        and later.is_in_range
        and len(measured.all_points) == len(job.all_points)  # a commit may be its own baseline
        and later.is_unchanged_since(earlier)
    )
