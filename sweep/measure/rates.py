"""The rates of a run, and whether the GPU can reach them."""

from collections.abc import Callable

from sweep.api.case import Case
from sweep.device.backend import Properties
from sweep.model import units
from sweep.model.columns import COLUMNS, Row
from sweep.model.warnings import warn

MARGIN = 1.02
# The most operations that an SM does in a cycle, on the narrowest type of its tensor cores. The key is the
# compute capability, or its major version for the others of that generation.
OPERATIONS_PER_CYCLE = {7: 4096, (8, 0): 8192, (8, 7): 8192, 8: 4096, 9: 8192, 10: 49152, 11: 49152, 12: 4096}
SM_BYTES_PER_CYCLE = 256  # twice what L1 and shared memory deliver


def rates(case: Case, gpu: Properties, median_s: float) -> Row:
    """Return the columns for the work of one run, its rates per second and its share of peak bandwidth."""
    row: Row = {
        "bytes_processed": case.bytes_processed,
        "items_processed": case.items_processed,
        "flops": case.flops,
    }
    if median_s > 0:
        for name, work in list(row.items()):
            if work is not None:
                row[f"{name.removesuffix('_processed')}_per_second"] = work / median_s
        if gpu.peak_bytes_per_second and case.device_memory and case.bytes_processed is not None:
            row["peak_fraction"] = row["bytes_per_second"] / gpu.peak_bytes_per_second
    return row


def warn_if_impossible(row: Row, gpu: Properties, data_bytes: Callable[[], int]) -> None:
    """Warn if the row has a rate that this GPU cannot reach. `data_bytes` gives the size of the data, or 0."""
    cycles_per_second = gpu.sm_count * max(gpu.clock_hz, (row.get("sm_clock_mhz") or 0) * 1e6)
    per_cycle = OPERATIONS_PER_CYCLE.get(gpu.compute_capability[0], 0)
    per_cycle = OPERATIONS_PER_CYCLE.get(gpu.compute_capability, per_cycle)
    limits = [("flops_per_second", per_cycle * cycles_per_second, "its tensor cores on their narrowest type")]
    # Each run may find the cache full of its data, or leave it full of unwritten results.
    if "peak_fraction" in row and row["bytes_processed"] > (
        gpu.l2_bytes + MARGIN * gpu.peak_bytes_per_second * row["median_s"]
    ):
        if 0 < data_bytes() <= gpu.l2_bytes:  # a run may read it many times
            limits.append(("bytes_per_second", SM_BYTES_PER_CYCLE * cycles_per_second, "its caches"))
        else:
            limits.append(("bytes_per_second", gpu.peak_bytes_per_second, "its memory"))
    for column, limit, part in limits:
        if limit and row.get(column, 0) > MARGIN * limit:
            rate, peak = (units.format_cell(COLUMNS[column].key, value) for value in (row[column], limit))
            warn(row, "impossible_rate", f"{rate} is more than the {peak} that this GPU reaches with {part}")
