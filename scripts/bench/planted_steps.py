"""Measure how well and how quickly `sweep history` finds steps planted in simulated rows.

    python scripts/bench/planted_steps.py [--histories N]

Each history has 100 commits of 200 points, with 0.3% of noise. In a changed one, each point steps by 2% once.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from sweep.analysis.history.steps import find_history
from sweep.report.html.document import read_plotly_js
from sweep.results import schema
from sweep.results.files import write_arrow
from targets import Targets

COMMITS, POINTS, NOISE, STEP = 100, 200, 0.003, 0.02


def simulate(seed: int, step: float, points: int = POINTS) -> tuple[pa.Table, list[int]]:
    """Return the rows of nightly runs, and for each point the index of the commit at which it steps."""
    random = np.random.default_rng(seed)
    hashes = [random.bytes(20).hex() for _ in range(COMMITS)]
    planted = random.integers(1, COMMITS, points).tolist()
    rows = []
    for night, commit in enumerate(hashes):
        for point, error in enumerate(random.normal(0, NOISE, points)):
            time_s = 1e-4 * (1 + point) * math.exp(error) * (1 + step * (night >= planted[point]))
            rows.append(
                {
                    "task": "kernel",
                    "n": point,
                    "status": "ok",
                    "run": f"night-{night}",
                    "sweep.git_commit": commit,
                }
                | {
                    "device": "cuda",
                    "gpu_name": "H100",
                    "timer": "hot",
                    "warnings": [],
                    "samples_s": [time_s] * 9,
                }
                | {"median_s": time_s, "ci_low_s": time_s * 0.9995, "ci_high_s": time_s * 1.0005}
            )
    commits = {
        commit: {
            "parent": hashes[night - 1] if night else None,
            "time": night,
            "subject": f"Change number {night}",
        }
        for night, commit in enumerate(hashes)
    }
    return schema.with_metadata(schema.rows_to_table(rows, {"n": "int"}), commits=commits), planted


def count_found(seed: int, step: float, points: int = POINTS) -> tuple[int, int]:
    """Return how many planted steps are found within one commit, and how many steps are reported in all."""
    table, planted = simulate(seed, step, points)
    steps = find_history(table, schema.commits(table)).steps
    ends = [(one.series.labels["n"], one.before.position + 1, one.after.position) for one in steps]
    found = {n for n, first, last in ends if planted[n] - 1 <= first and last <= planted[n] + 1}
    return len(found), len(steps)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=20, help="unchanged ones")
    histories, targets = parser.parse_args().histories, Targets()
    targets.show("share of planted steps found", count_found(0, STEP)[0] / POINTS, at_least=0.95)
    false = sum(count_found(seed, 0)[1] > 0 for seed in range(1, histories + 1))
    targets.show("share of unchanged histories with a step", false / histories, at_most=0.05)
    with tempfile.TemporaryDirectory() as folder:
        write_arrow(simulate(0, STEP)[0], Path(folder, "results.arrow"))
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "sweep", "history", folder], check=True, capture_output=True)
        targets.show("the command (s)", time.perf_counter() - started, at_most=10)
        data_bytes = Path(folder, "history.html").stat().st_size - len(read_plotly_js())
        targets.show("the page without Plotly (MB)", data_bytes / 1e6, at_most=2)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
