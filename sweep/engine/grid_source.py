"""The source of jobs for a grid sweep."""

import itertools
import random
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from sweep.model.columns import Row
from sweep.model.job import GpuGroup, Job, NoJob
from sweep.model.point import Point


@dataclass
class _Queue:
    """The waiting jobs of one GPU group, in groups that should run on one GPU."""

    groups: deque[list[Job]]  # jobs are popped from the end of a group
    waiting: int
    claimed: dict[Hashable, list[Job]] = field(default_factory=dict)  # each worker's present group


class GridSource:
    """Hands out every unfinished point of a grid, in a shuffled order.

    Repeats come in rounds. Within a round, points that agree on their task's axes in `together` form a
    group, and both the groups and their points are shuffled. A worker stays with one group, and takes from
    another worker's only when no group is left.
    """

    note = ""

    def __init__(
        self,
        points: Sequence[Point],
        together: Mapping[str, Sequence[str]],
        is_done: Callable[[Point, int, GpuGroup], bool],
    ) -> None:
        self._points = points
        self._together = together
        self._is_done = is_done
        self._queues: dict[GpuGroup, _Queue] = {}
        self.total = 0

    def add_gpu_group(self, gpu_group: GpuGroup) -> None:
        if gpu_group in self._queues:
            return
        groups: dict[tuple[int, Hashable], list[Job]] = {}
        for point in self._points:
            shared = self._together[point.task]
            key = (point.task, *(point.axes[name] for name in shared)) if shared else point.id
            baseline = point.baseline.point if point.baseline else None
            for repeat in range(point.method.repeats):
                if not self._is_done(point, repeat, gpu_group):
                    groups.setdefault((repeat, key), []).append(Job((point,), repeat, gpu_group, baseline))
        rng = random.Random(self._points[0].method.seed)
        order = list(groups.values())
        rng.shuffle(order)
        for jobs in order:
            rng.shuffle(jobs)
        order.sort(key=lambda group: group[0].repeat)
        count = sum(map(len, order))
        self._queues[gpu_group] = _Queue(deque(order), count)
        self.total += count

    def waiting(self) -> dict[GpuGroup, int]:
        return {gpu_group: queue.waiting for gpu_group, queue in self._queues.items() if queue.waiting}

    def ask(self, worker: Hashable, gpu_group: GpuGroup) -> Job | NoJob:
        queue = self._queues[gpu_group]
        if not queue.claimed.get(worker) and queue.groups:
            queue.claimed[worker] = queue.groups.popleft()
        group = queue.claimed.get(worker) or max(queue.claimed.values(), key=len, default=None)
        if not group:
            return NoJob.DONE
        queue.waiting -= 1
        return group.pop()

    def upcoming(self, worker: Hashable, gpu_group: GpuGroup, count: int) -> list[Point]:
        queue = self._queues[gpu_group]
        groups = itertools.chain([queue.claimed.get(worker, [])], queue.groups)
        points = (point for group in groups for job in reversed(group) for point in job.all_points)
        return list(itertools.islice(points, count))

    def tell(self, job: Job, rows: Sequence[Row]) -> None:
        """Ignore the rows, since a grid does not depend on its results."""

    def remove_worker(self, worker: Hashable) -> None:
        for queue in self._queues.values():
            if group := queue.claimed.pop(worker, None):
                queue.groups.appendleft(group)
