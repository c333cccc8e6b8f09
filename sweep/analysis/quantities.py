"""Chooses the quantity in which to report a task's points: a rate, a latency or the time."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweep.analysis import noise, rows
from sweep.analysis.points import PooledPoint, group_by
from sweep.model import units
from sweep.model.columns import COLUMNS_BY_KEY

# For a few scalars, a rate adds nothing to the time.
_MIN_WORK_FOR_A_RATE = 1024
# Below this many FLOP per byte, a kernel is memory-bound.
_MIN_ARITHMETIC_INTENSITY = 4
_MEMORY_BOUND_FRACTION = 0.6


@dataclass(frozen=True, eq=False)
class Quantity:
    """A numeric column that can be reported or plotted, with its display name and units."""

    column: str
    name: str
    units: units.Units
    is_rate: bool = False  # higher is faster
    comparisons: int = 1  # how many intervals of speed-ups must hold together, as in `compare`

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]

    @property
    def is_speedup(self) -> bool:
        return self.column == rows.SPEEDUP

    def of(self, point: PooledPoint) -> float:
        """Return the point's value of this quantity."""
        return float(point.pooled(self.column))

    def interval(self, point: PooledPoint) -> tuple[float, float]:
        """Return the point's confidence interval in this quantity. A rate's is scaled from the time's."""
        value = self.of(point)
        if self.is_speedup:
            own = point.speedup_uncertainty()
            return noise.ratio_interval(value, [own], self.comparisons) if own else (value, value)
        if self.column == rows.ENERGY:
            return noise.ratio_interval(value, [noise.Uncertainty(noise.ENERGY_NOISE**2)], 1)
        low_s, high_s = point.interval()
        if not point.time_s or low_s is None or high_s is None:
            return value, value
        low, high = low_s / point.time_s, high_s / point.time_s
        if not self.is_rate:
            return value * low, value * high
        # A time's interval that reaches zero puts no upper limit on the rate.
        return value / high, value / max(low, 0.1)


ARITHMETIC = Quantity(rows.FLOP_RATE, "FLOP rate", units.FLOP_RATES, is_rate=True)
BANDWIDTH = Quantity("bytes_per_second", "bandwidth", units.BYTE_RATES, is_rate=True)
THROUGHPUT = Quantity("items_per_second", "throughput", units.ITEM_RATES, is_rate=True)
SPEEDUP = Quantity(rows.SPEEDUP, "speed-up", units.RATIO, is_rate=True)
ENERGY = Quantity(rows.ENERGY, "energy", units.JOULES)
LATENCY = Quantity("cycles_mean", "latency", units.CYCLES)
TIME = Quantity(rows.TIME, "time", units.SECONDS)


def quantity_for(key: str) -> Quantity:
    """Return a lower-is-better quantity for any numeric column or metric."""
    unit = COLUMNS_BY_KEY[key].unit if key in COLUMNS_BY_KEY else ""
    return (
        TIME if key == TIME.column else Quantity(key, units.title(key), units.SCALED.get(unit, ((1, unit),)))
    )


def is_compute_bound(point: PooledPoint) -> bool:
    """Return whether the point has a high arithmetic intensity and does not saturate the memory bandwidth."""
    size, _, flops = point.work
    if not flops or flops < _MIN_ARITHMETIC_INTENSITY * (size or 0):
        return False
    return "cache_resident" in point.warnings or (point.pooled("peak_fraction") or 0) < _MEMORY_BOUND_FRACTION


def bandwidth_fraction(point: PooledPoint) -> float | None:
    """Return the point's fraction of peak bandwidth, or None if it is compute-bound, where that would mislead."""
    return None if is_compute_bound(point) else point.pooled("peak_fraction")


def by_quantity(points: Sequence[PooledPoint]) -> dict[Quantity, list[PooledPoint]]:
    """Group one task's ok points by the most informative quantity that each has."""

    def has_enough_work(work: str) -> bool:
        return any((point.first(work) or 0) >= _MIN_WORK_FOR_A_RATE for point in points)

    rates = [(BANDWIDTH, "bytes_processed"), (THROUGHPUT, "items_processed")]
    rates.insert(0 if any(map(is_compute_bound, points)) else 1, (ARITHMETIC, "sweep.flops"))
    candidates = [quantity for quantity, work in rates if has_enough_work(work)]
    has_cycles = bool(points) and LATENCY.column in points[0].rows.metrics

    def choose(point: PooledPoint) -> Quantity:
        cycles = point.pooled(LATENCY.column) if has_cycles else None
        if isinstance(cycles, int | float) and 0 <= cycles < 1e300:
            return LATENCY
        return next((quantity for quantity in candidates if point.pooled(quantity.column)), TIME)

    return group_by(points, choose)


def is_from_cache(point: PooledPoint) -> bool:
    """Return whether the L2 cache limits the point's rate, which then says nothing about memory bandwidth."""
    return "cache_resident" in point.warnings and not is_compute_bound(point)


def headline(points: Sequence[PooledPoint]) -> tuple[Quantity, list[PooledPoint], PooledPoint]:
    """Return the quantity that most of these ok points have, the points that have it, and the best of them.

    A point that is served from the L2 cache is chosen as the best only when all of them are.
    """
    quantity, members = max(by_quantity(points).items(), key=lambda item: len(item[1]))
    if not quantity.is_rate:
        return quantity, members, min(members, key=quantity.of)
    ordered = sorted(members, key=quantity.of, reverse=True)
    return quantity, members, next((point for point in ordered if not is_from_cache(point)), ordered[0])
