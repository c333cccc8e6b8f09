"""The quantity that tells most about a task's points: a rate, a latency or the time."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweep.analysis import rows
from sweep.analysis.points import PooledPoint, group_by
from sweep.model import units
from sweep.model.columns import COLUMNS_BY_KEY

# The rate of a few scalars says nothing that their time does not.
_MIN_WORK_FOR_A_RATE = 1024
# With fewer operations for each byte than this, a GPU waits for its memory.
_MIN_ARITHMETIC_INTENSITY = 4
_BUSY_MEMORY = 0.6


@dataclass(frozen=True, eq=False)
class Quantity:
    column: str
    name: str
    units: units.Units
    is_rate: bool = False  # higher is faster

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]

    def of(self, point: PooledPoint) -> float:
        return float(point.pooled(self.column))

    def interval(self, point: PooledPoint) -> tuple[float, float]:
        """A speed-up's own interval, else the time's, carried over to this quantity."""
        value = self.of(point)
        if self is SPEEDUP:
            return point.speedup_interval() or (value, value)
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
    """Any numeric column or metric of which less is better."""
    unit = COLUMNS_BY_KEY[key].unit if key in COLUMNS_BY_KEY else ""
    return (
        TIME if key == TIME.column else Quantity(key, units.title(key), units.SCALED.get(unit, ((1, unit),)))
    )


def is_arithmetic_bound(point: PooledPoint) -> bool:
    """Whether it does much arithmetic for each byte and leaves the memory partly idle."""
    size, _, flops = point.work
    if not flops or flops < _MIN_ARITHMETIC_INTENSITY * (size or 0):
        return False
    return "cache_resident" in point.warnings or (point.pooled("peak_fraction") or 0) < _BUSY_MEMORY


def bandwidth_share(point: PooledPoint) -> float | None:
    """Its share of the memory's peak, unless arithmetic limits it, when that share would mislead."""
    return None if is_arithmetic_bound(point) else point.pooled("peak_fraction")


def by_quantity(points: Sequence[PooledPoint]) -> dict[Quantity, list[PooledPoint]]:
    """One task's ok points, by the most telling quantity that each has."""

    def is_worth_a_rate(work: str) -> bool:
        return any((point.first(work) or 0) >= _MIN_WORK_FOR_A_RATE for point in points)

    rates = [(BANDWIDTH, "bytes_processed"), (THROUGHPUT, "items_processed")]
    rates.insert(0 if any(map(is_arithmetic_bound, points)) else 1, (ARITHMETIC, "sweep.flops"))
    candidates = [quantity for quantity, work in rates if is_worth_a_rate(work)]
    has_cycles = bool(points) and LATENCY.column in points[0].rows.metrics

    def choose(point: PooledPoint) -> Quantity:
        cycles = point.pooled(LATENCY.column) if has_cycles else None
        if isinstance(cycles, int | float) and 0 <= cycles < 1e300:
            return LATENCY
        return next((quantity for quantity in candidates if point.pooled(quantity.column)), TIME)

    return group_by(points, choose)


def is_from_cache(point: PooledPoint) -> bool:
    """Whether the L2 cache sets its rate, which then says nothing about the memory."""
    return "cache_resident" in point.warnings and not is_arithmetic_bound(point)


def headline(points: Sequence[PooledPoint]) -> tuple[Quantity, list[PooledPoint], PooledPoint]:
    """The measure that most of these ok points have, the points that have it, and the best of them.

    A rate out of the cache leads only when there is no other.
    """
    quantity, members = max(by_quantity(points).items(), key=lambda item: len(item[1]))
    if not quantity.is_rate:
        return quantity, members, min(members, key=quantity.of)
    ordered = sorted(members, key=quantity.of, reverse=True)
    return quantity, members, next((point for point in ordered if not is_from_cache(point)), ordered[0])
