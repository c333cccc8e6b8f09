"""Measure how often `sweep compare` flags unchanged code on a GPU, and how often it finds a 5% slowdown."""

import argparse
import sys
import tempfile
from pathlib import Path

import sweep
from harness import ROOT
from peers_commands import timed
from sweep.analysis.compare import compare
from targets import Targets

# The slow version reduces 5% more elements than its axis says.
TASK = """
import sys
import sweep

sys.path[:0] = [{tasks!r} + "/reduction", {tasks!r}]
from reduction import reduction

@sweep.task(shares=("dtype", "n"))
def fold(device, op="sum", dtype="double", n=1, teams=0):
    return reduction(device, op=op, dtype=dtype, n=round(n * {work}), teams=teams)
"""
GRID = ("-m", "dtype=double,uint", "op=sum,max", "teams=208,0", "n=geom(1Ki,16Mi,10),geom(5e7,4e8,1.09)")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder for the three runs")
    keep = parser.parse_args().keep
    runs = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, work in (("base", 1), ("again", 1), ("slow", 1.05)):
            task, out = Path(scratch, f"{name}.py"), (keep or Path(scratch)).absolute() / name
            task.write_text(TASK.format(tasks=str(ROOT / "tasks"), work=work))
            timed(f"task={task}", *GRID, f"out={out}")
            runs[name] = sweep.load(out)
    print(runs["base"]["gpu_name"][0])
    targets = Targets()
    unchanged = compare(runs["base"], runs["again"]).matches
    flagged = sum(pair.verdict in ("faster", "slower") for pair in unchanged)
    targets.show(
        "unchanged points flagged, %", 100 * flagged / len(unchanged), at_most=1, note=f"of {len(unchanged)}"
    )
    slowed = [pair for pair in compare(runs["base"], runs["slow"]).matches if (pair.base_s or 0) >= 40e-6]
    caught = sum(pair.verdict == "slower" for pair in slowed)
    targets.show(
        "slowdowns caught from 40 us up, %", 100 * caught / len(slowed), at_least=95, note=f"of {len(slowed)}"
    )
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
