"""Measure the scatter of identical pairs, and whether a pair detects a 0.5% slowdown. Needs PyTorch."""

import argparse
import statistics
import sys
import tempfile

import sweep
from harness import ROOT
from sweep.model.columns import Row
from targets import Targets

# In 16-byte elements: from about 2 us to 350 us.
SIZES = "2**14,2**19,2**22,2**23,2**25"
LONG_FROM_S = 40e-6


def pairs(*overrides: str) -> list[Row]:
    """Run the mixed task inline with these overrides, and return its rows. Exit if any is unpaired."""
    with tempfile.TemporaryDirectory() as folder:
        task = f"task={ROOT / 'scripts/bench/mixed_task.py'}"
        rows: list[Row] = sweep.run([task, *overrides, "cluster.address=inline", f"out={folder}"]).to_pylist()
    if unpaired := [row for row in rows if row["speedup_low"] is None]:
        sys.exit(unpaired[0]["message"])
    return rows


def scatter(rows: list[Row]) -> float:
    """Return the root mean square of the speed-ups' distance from 1, in percent."""
    return 100 * float(statistics.fmean((row["speedup"] - 1) ** 2 for row in rows) ** 0.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pairs", type=int, default=200, help="identical ones; the other counts follow from it"
    )
    count = parser.parse_args().pairs
    targets = Targets()
    same = pairs(f"n={SIZES}", f"copy=range(1,{count // 5 + 1})", "baseline.copy=0")
    print(same[0]["gpu_name"])
    for n in dict.fromkeys(row["n"] for row in same):
        size_rows = [row for row in same if row["n"] == n]
        seconds = size_rows[0]["median_s"]
        half_width = 50 * statistics.median(row["speedup_high"] - row["speedup_low"] for row in size_rows)
        limit = 0.15 if seconds >= LONG_FROM_S else float("inf")
        targets.show(
            f"identical pairs of {seconds * 1e6:.1f} us: scatter, %",
            scatter(size_rows),
            at_most=limit,
            note=f"interval ±{half_width:.2f}%, mean {statistics.fmean(row['speedup'] for row in size_rows):.4f}",
        )
    covered = statistics.fmean(row["speedup_low"] <= 1 <= row["speedup_high"] for row in same)
    targets.show("intervals that cover 1, %", 100 * covered, at_least=93, note=f"of {len(same)}")
    targets.show("a pair takes, s", statistics.median(row["elapsed_s"] for row in same), at_most=1)
    planted = pairs(
        "n=2**22,2**23,2**25", "more=0.005", f"copy=range(0,{max(count // 25, 1)})", "baseline.more=0"
    )
    found = statistics.fmean(row["speedup_high"] < 1 for row in planted)
    targets.show("a planted 0.5% is found, %", 100 * found, at_least=95, note=f"of {len(planted)}")
    limited = pairs(
        "kind=tensor", "n=4096,8192", f"copy=range(1,{max(count // 60, 1) + 1})", "baseline.copy=0"
    )
    targets.show(
        "identical pairs at the power limit: scatter, %",
        scatter(limited),
        at_most=0.5,
        note=f"of {len(limited)}",
    )
    targets.show(
        "such a pair takes, s", statistics.median_low(row["elapsed_s"] for row in limited), at_most=5
    )
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
