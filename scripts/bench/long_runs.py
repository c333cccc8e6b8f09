"""Check that a setting's cost is flat in a long inline search, and the memory of `compare` on two large runs.

    python scripts/bench/long_runs.py [search] [compare] [--peer FOLDER]

FOLDER is a checkout of another commit, whose `compare` is measured on the same runs. It needs no GPU.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa

from sweep.results import files, merge, schema
from targets import Targets

ROOT = Path(__file__).resolve().parents[2]
PARTS = ("search", "compare")
ROWS, ROWS_IN_A_PART = 100_000, 500
MAX_MIB = 370  # half of what format 2's release takes
TASK = """
import time
import sweep

@sweep.task(tune={"x": range(100), "y": range(100)})
def trivial(device, x: int = 0, y: int = 0):
    seconds = 1e-3 * (1 + abs(x - 17) + abs(y - 5))
    return sweep.Case(run=int, measure=lambda count: seconds, metrics={"cpu_s": time.process_time()})
"""
INLINE = (
    "task=trivial.py device=cpu cluster.address=inline stop=count stop.samples=2 stop.warmups=0 stop.batch=1"
)


def run_sweep(arguments: str, folder: Path, checkout: Path = ROOT) -> float:
    """Run a command, and return its peak memory in MiB."""
    command = [sys.executable, "-m", "sweep", *arguments.split()]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"sweep {arguments} failed with status {os.waitstatus_to_exitcode(status)}")
    return usage.ru_maxrss / 1024


def search(folder: Path, targets: Targets) -> None:
    """Compare the CPU time per setting early and late in a search of 10,000 settings."""
    run_sweep(f"tune {INLINE} tune.budget=all out=search", folder)
    rows = files.read_arrow(folder / "search" / merge.RESULTS_FILE, mapped=True)
    cpu_s = sorted(rows.filter(rows["settings_variant"].is_null())["cpu_s"].to_pylist())
    early_ms, late_ms = ((cpu_s[start + 1000] - cpu_s[start]) for start in (400, len(cpu_s) - 1001))
    targets.show("CPU time for each of settings 400 to 1,400 (ms)", early_ms)
    targets.show("for each of the last 1,000 of 10,000 (ms)", late_ms)
    targets.show("growth", late_ms / early_ms, at_most=1.3, note="flat is 1")


def write_runs(folder: Path) -> None:
    """Write two large runs whose rows are copies of one real row."""
    row, base = merge.load_runs([folder / "one"]), folder / "base"
    (base / merge.PARTS_FOLDER).mkdir(parents=True)
    for start in range(0, ROWS, ROWS_IN_A_PART):
        values = range(start, start + ROWS_IN_A_PART)
        part = schema.with_column(row.take([0] * ROWS_IN_A_PART), "x", pa.array(values))
        part = schema.with_column(part, "point_id", pa.array([f"{value:016x}" for value in values]))
        files.write_arrow(part, base / merge.PARTS_FOLDER / f"{start + 1:09d}.arrow")
    files.write_arrow(merge.merge_parts(base), base / merge.RESULTS_FILE)
    shutil.copytree(base, folder / "new")


def compare(folder: Path, targets: Targets, peer: Path | None) -> None:
    """Measure the peak memory of `sweep compare` on two large runs, here and in the peer checkout."""
    run_sweep(f"{INLINE} out=one", folder)
    # A child's peak memory starts from its parent's, so the parent stays small.
    writer = multiprocessing.get_context("spawn").Process(target=write_runs, args=(folder,))
    writer.start()
    writer.join()
    peak_mib = run_sweep("compare base new", folder)
    targets.show("compare on two runs of 100,000 rows (MiB)", peak_mib, at_most=MAX_MIB)
    if peer:
        peer_mib = run_sweep("compare base new", folder, peer)
        targets.show("the same for the peer (MiB)", peer_mib)
        targets.show("ratio to the peer", peak_mib / peer_mib, at_most=0.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--peer", type=lambda text: Path(text).resolve(), metavar="FOLDER")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part '{unknown.pop()}'; choose from {', '.join(PARTS)}")
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "trivial.py").write_text(TASK)
        if "compare" in (options.parts or PARTS):
            compare(Path(scratch), targets, options.peer)
        if "search" in (options.parts or PARTS):
            search(Path(scratch), targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
