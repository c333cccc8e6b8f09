"""Check that 100,000 rows merge and report in 30 s and 2 GiB, into a page under 25 MB that opens.

    python scripts/bench/large_report.py [--rows 100000] [--samples 15]

The rows are synthetic. Opening the page needs Playwright and a chromium on PATH.
"""

import argparse
import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from sweep.model.columns import Row
from sweep.results.files import write_arrow
from sweep.results.schema import rows_to_table

LIMITS = {"time (s)": 30, "peak memory (MiB)": 2048, "page (MB)": 25}
AXES = {"op": "text", "dtype": "text", "n": "int", "teams": "int", "threads": "int"}
ROWS_IN_A_PART = 500
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def synthetic_rows(samples: int) -> Iterator[Row]:
    """Yield result rows without end. Each is a separate point, which is the most work for the report."""
    rng = np.random.default_rng(0)
    widths = {"double": 8, "float": 4, "uint": 4, "ulong": 8}
    sizes = [round(1000 * 1.7**step) for step in range(25)]
    for op in itertools.count():
        grid = itertools.product(widths, sizes, range(100, 1100, 100), range(64, 704, 64))
        for dtype, n, teams, threads in grid:
            size = n * widths[dtype]
            median = 3e-6 + size / (4.4e12 * min(1, teams * threads / 2e5))
            row: Row = dict(zip(AXES, (f"op{op}", dtype, n, teams, threads), strict=True))
            row |= {"point_id": str(list(row.values())), "task": "reduction", "repeat": 0}
            row |= {"device": "cuda", "gpu_name": "Made-up GPU", "host": "node", "timer_requested": "hot"}
            row |= {"peak_bytes_per_second": 4.8e12, "l2_bytes": 60 * 2**20, "started_at": datetime.now(UTC)}
            if rng.random() < 0.01:
                yield row | {"status": "error", "message": f"launch {row['point_id']} failed"}
                continue
            times = median * rng.normal(1, 0.002, samples)
            row |= {"status": "ok", "verified": True, "timer": "hot", "warnings": [], "samples_s": times}
            row |= {"median_s": median, "ci_low_s": median * 0.999, "ci_high_s": median * 1.001}
            row |= {"bytes_processed": size, "bytes_per_second": size / median, "teams_used": teams}
            yield row | {"peak_fraction": size / median / 4.8e12}


def write_runs(runs: list[Path], total: int, samples: int) -> None:
    """Write `total` synthetic rows as part files, spread evenly over the run folders."""
    rows = itertools.islice(synthetic_rows(samples), total)
    for number, run in enumerate(itertools.cycle(runs)):
        if not (part := list(itertools.islice(rows, ROWS_IN_A_PART))):
            return
        (run / "parts").mkdir(parents=True, exist_ok=True)
        write_arrow(rows_to_table(part, AXES), run / "parts" / f"{number:09d}.arrow")


def report(runs: list[Path], out: Path) -> dict[str, float]:
    """Run `sweep report`, and return its time, its peak memory and the size of the page."""
    command = [sys.executable, "-m", "sweep", "report", *map(str, runs), "--out", str(out)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    elapsed = time.perf_counter() - start
    if status:
        sys.exit(f"sweep report failed with status {os.waitstatus_to_exitcode(status)}")
    figures = (elapsed, usage.ru_maxrss / 1024, (out / "report.html").stat().st_size / 1e6)
    return dict(zip(LIMITS, figures, strict=True))


def seconds_to_open(page: Path, chromium: str) -> float:
    """Return the seconds that Chromium takes to draw the report's first chart and its table rows."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS).new_page()
        start = time.perf_counter()
        tab.goto(page.as_uri())
        tab.locator("[data-figure]").first.scroll_into_view_if_needed()
        tab.wait_for_selector("[data-figure] .main-svg")
        tab.wait_for_selector("#table tbody tr")
        return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--samples", type=int, default=15, help="in each row")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = [Path(scratch, "first"), Path(scratch, "second")]
        # A child's peak memory starts from its parent's, so the parent stays small.
        writer = multiprocessing.Process(target=write_runs, args=(runs, options.rows, options.samples))
        writer.start()
        writer.join()
        figures = report([run for run in runs if run.exists()], Path(scratch, "merged"))
        for name, figure in figures.items():
            print(f"{name}: {figure:.1f} (limit {LIMITS[name]})")
        if chromium := shutil.which("chromium"):
            print(f"opens in (s): {seconds_to_open(Path(scratch, 'merged', 'report.html'), chromium):.1f}")
        else:
            print("not opened: there is no chromium on PATH")
    return int(any(figure >= LIMITS[name] for name, figure in figures.items()))


if __name__ == "__main__":
    sys.exit(main())
