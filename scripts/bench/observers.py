"""Measure how repeatable a run's energy is, and how long reading kernel attributes takes. Needs PyTorch."""

import statistics
import sys
import tempfile
import time
from functools import partial

import sweep
from harness import ROOT, Harness
from sweep.measure.graph_replay import GraphReplay
from targets import Targets


def main() -> int:
    targets = Targets()
    for point in (["kind=memory"], ["kind=tensor", "n=4096"]):
        with tempfile.TemporaryDirectory() as folder:
            settings = ["energy.time=1s", "repeats=3", "cluster.address=inline", f"out={folder}"]
            rows = sweep.run([f"task={ROOT / 'scripts/bench/mixed_task.py'}", *point, *settings]).to_pylist()
        joules = [row["energy_j"] for row in rows]
        note = f"{statistics.fmean(joules):.4g} J, or {joules[0] / rows[0]['median_s']:.0f} W"
        targets.show(
            f"{point[0]}: range of three energies, %",
            100 * (max(joules) / min(joules) - 1),
            at_most=2,
            note=note,
        )
    gpu = Harness()
    print(gpu.device.properties.name)
    spin = gpu.spin_kernel(10e-6)

    def spin_several(count: int) -> None:
        for _ in range(count):
            spin()

    assert gpu.backend.event_timer
    for count in (1, 20):
        replay = GraphReplay(partial(spin_several, count), gpu.backend.event_timer, time.perf_counter, 1e-3)
        began = time.perf_counter()
        launches = replay.kernels() or ()
        targets.show(
            f"the facts of {len(launches)} launches, ms", 1e3 * (time.perf_counter() - began), at_most=5
        )
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
