"""Deciding whether the memory that a case's runs touch fits the L2 cache.

Only a profiler can count that memory, so two upper bounds are used: the allocations that the captured kernels point
into, and the bytes that the memory can deliver in the time of a run. If neither these nor the case's own
`bytes_processed` decide it, a run is timed with and without a flush.
"""

from sweep.measure.check.fingerprints import views_in
from sweep.measure.graph_replay import GraphReplay
from sweep.measure.timers import Timer

MIN_DATA_BYTES = 256 * 1024  # less is not worth a warning, unless the case has a byte rate
MAX_FLUSHED_RUN_S = 500e-6  # a longer run gains little from finding its data in the cache


def is_cache_resident(timer: Timer, median_s: float) -> bool:
    """Return whether the timer's runs found their data in L2. This may run the case."""
    case, gpu, replay = timer.case, timer.backend.properties, timer.replay
    if timer.flushes_l2 or not gpu.l2_bytes or not case.device_memory:
        return False
    stated, reachable = case.bytes_processed or 0, reachable_bytes(timer)
    if not stated and reachable < MIN_DATA_BYTES:
        return False
    if max(stated, reachable) <= gpu.l2_bytes:
        return True
    if not replay or not replay.footprint or min(stated, reachable) > gpu.l2_bytes:
        return False
    runs = replay.footprint.distinct_runs
    if 0 < runs * median_s * gpu.peak_bytes_per_second <= gpu.l2_bytes:
        return True
    if runs == 1 and median_s < MAX_FLUSHED_RUN_S and not case.reset:
        return _is_slower_after_flush(replay)
    return min(runs * stated or reachable, reachable) <= gpu.l2_bytes


def reachable_bytes(timer: Timer) -> int:
    """Return the bytes of the allocations that the runs point into, or of the case's arrays if those are more.

    It is 0 if neither is known.
    """
    case, footprint = timer.case, timer.replay and timer.replay.footprint
    is_named = case.inputs is not None and not case.measure
    views = views_in((case.inputs, case.output), timer.backend.xp) if is_named else []
    named = sum({view.address: view.data.nbytes for view in views if view.is_on_device}.values())
    return max(named, footprint.allocated_bytes if footprint else 0)


def _is_slower_after_flush(replay: GraphReplay) -> bool:
    from sweep.device.timing.flushed_timer import FlushedTimer

    graph = replay.graph(1)
    return FlushedTimer(replay.event_timer).gains_from_cache(graph.replay, graph.replay, graph.nodes)
