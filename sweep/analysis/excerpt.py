"""Selects representative points when a run is too long to print in full."""

from collections.abc import Sequence

from sweep.analysis.points import Item, PooledPoint, group_by, split
from sweep.analysis.roles import roles, size_key
from sweep.model import units


def excerpt(points: Sequence[PooledPoint], limit: int) -> tuple[list[PooledPoint], str]:
    """Return at most `limit` of one task's points, in their order, and a description of how they were chosen."""
    timed = [point for point in points if point.ok]
    # Cap the failures, so that the best setting of a search is always shown.
    failed = [point for point in points if point.failed][: limit // 3 if timed else limit]
    remaining = limit - len(failed)
    kept, rule = set(failed), ["failures"] if failed else []
    if failed and len(failed) < sum(point.failed for point in points):
        rule = ["the first failures"]
    if timed:
        role = roles(timed)
        problems = split(timed, [name for name in role.varying if name not in (*role.sizes, *role.tuning)])
        quota = max(remaining // len(problems), 1)
        for problem in _evenly_spaced(problems, remaining):
            by_size = group_by(problem, lambda point: size_key(point, role.sizes))
            sizes = _evenly_spaced(sorted(by_size), quota)
            for size in sizes:
                kept.update(sorted(by_size[size], key=lambda point: point.time_s or 0)[: quota // len(sizes)])
        what = f"the fastest {', '.join(map(units.title, role.tuning))}" if role.tuning else "a sample"
        where = " at the largest size" if quota == 1 else " at spaced sizes"
        some = " of some groups" if role.tuning and len(problems) > remaining else ""
        rule.append(f"{what}{some}{where if role.sizes else ''}")
    if not kept:
        return list(points[:limit]), "the first"
    return [point for point in points if point in kept], ", and ".join(rule)


def _evenly_spaced(items: Sequence[Item], limit: int) -> Sequence[Item]:
    """Return at most `limit` evenly spaced items, always including the last."""
    if len(items) <= limit:
        return items
    return [items[(step + 1) * len(items) // limit - 1] for step in range(limit)]
