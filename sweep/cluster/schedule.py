"""Which job goes to which worker next. Plain code, without Ray."""

import random
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from sweep.point import Point

# The model or card that a job must run on. None when any will do.
Lane = str | None


@dataclass(slots=True)
class Job:
    point: Point
    repeat: int
    lane: Lane
    faults: int = 0  # that were its own doing
    lost_nodes: int = 0


@dataclass
class _Queue:
    groups: deque[list[Job]]
    waiting: int
    claimed: dict[Hashable, list[Job]] = field(default_factory=dict)  # each worker's present group
    retries: deque[Job] = field(default_factory=deque)


class Schedule:
    """Repeats come in rounds. Within one, points that share inputs form a group; groups and their points
    are shuffled. A worker keeps to one group, and takes from another's only when none is left."""

    def __init__(
        self,
        points: Sequence[Point],
        shares: Mapping[str, Sequence[str]],
        is_done: Callable[[Point, int, Lane], bool],
    ) -> None:
        self._points = points
        self._shares = shares
        self._is_done = is_done
        self._queues: dict[Lane, _Queue] = {}
        self.total = 0  # jobs in the lanes opened so far

    def open_lane(self, lane: Lane) -> None:
        if lane in self._queues:
            return
        groups: dict[tuple[int, Hashable], list[Job]] = {}
        for point in self._points:
            shared = self._shares[point.task]
            key = (point.task, *(point.axes[name] for name in shared)) if shared else point.id
            for repeat in range(point.method.repeats):
                if not self._is_done(point, repeat, lane):
                    groups.setdefault((repeat, key), []).append(Job(point, repeat, lane))
        shuffler = random.Random(self._points[0].method.seed)
        order = list(groups.values())
        shuffler.shuffle(order)
        for jobs in order:
            shuffler.shuffle(jobs)
        order.sort(key=lambda group: group[0].repeat)
        count = sum(map(len, order))
        self._queues[lane] = _Queue(deque(order), count)
        self.total += count

    def waiting(self, lane: Lane) -> int:
        return self._queues[lane].waiting

    def waiting_by_lane(self) -> dict[Lane, int]:
        return {lane: queue.waiting for lane, queue in self._queues.items() if queue.waiting}

    def take(self, worker: Hashable, lane: Lane, is_fresh: bool) -> Job | None:
        """A job that is tried again goes only to a worker that has run nothing yet."""
        queue = self._queues[lane]
        if is_fresh and queue.retries:
            job = queue.retries.popleft()
        elif own := queue.claimed.get(worker):
            job = own.pop()
        elif queue.groups:
            queue.claimed[worker] = queue.groups.popleft()
            job = queue.claimed[worker].pop()
        elif longest := max(queue.claimed.values(), key=len, default=None):
            job = longest.pop()
        else:
            return None
        queue.waiting -= 1
        return job

    def put_back(self, job: Job) -> None:
        queue = self._queues[job.lane]
        if job.faults:
            queue.retries.append(job)
        else:
            queue.groups.appendleft([job])
        queue.waiting += 1

    def forget(self, worker: Hashable) -> None:
        for queue in self._queues.values():
            if group := queue.claimed.pop(worker, None):
                queue.groups.appendleft(group)
