"""Check that a point's time is the same in three orders of a mixed grid, and in fresh processes.

Needs PyTorch, and a GPU with more than 60 GiB.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import sweep
from harness import ROOT
from targets import Targets

GRID = f"""
task: {ROOT / "scripts/bench/mixed_task.py"}
grids:
  - {{kind: small, n: 2000}}
  - {{kind: memory, spare_gib: [0, 1, 60]}}
  - {{kind: memory, spare_gib: 40, freed_by: [torch, set-up]}}
  - {{kind: tensor, n: [4096, 8192]}}
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inline", action="store_true", help="leave out Ray and the fresh processes")
    is_inline = parser.parse_args().inline
    variants = [
        [f"seed={seed}", "copy=0,1" if seed == 1 else "copy=0", "cluster.address=inline"]
        for seed in (1, 2, 3)
    ]
    if not is_inline:
        variants.insert(0, ["cluster.isolation=point", "cluster.address=local"])
    rows = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "experiment").mkdir()
        Path(folder, "experiment/mixed.yaml").write_text(GRID)
        for number, variant in enumerate(variants):
            table = sweep.run(["-cd", folder, "experiment=mixed", *variant, f"out={folder}/{number}"])
            for row in table.to_pylist():
                if row["status"] != "ok":
                    sys.exit(row["message"])
                freed = f", {row['spare_gib']} GiB freed by {row['freed_by']}" * bool(row["spare_gib"])
                rows[f"{row['kind']} {row['n']}{freed}"].append(row)
    print(table["gpu_name"][0])
    targets = Targets()
    for name, point_rows in rows.items():
        times = [row["median_s"] for row in point_rows]
        warnings = {code for row in point_rows for code in row["warnings"]}
        is_limited = name.startswith("tensor")
        note = " ".join([*(f"{seconds * 1e6:.2f}" for seconds in times), "us", *sorted(warnings)])
        targets.show(
            f"{name}: spread, %", 100 * (max(times) / min(times) - 1), at_most=1 + is_limited, note=note
        )
        if is_limited:  # the median, as a process's first point also imports PyTorch
            targets.show(
                f"{name}: a point takes, s",
                sorted(row["elapsed_s"] for row in point_rows)[len(point_rows) // 2],
                at_most=2,
            )
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
