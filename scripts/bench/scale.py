"""Check what a point costs the orchestrator, how that grows, and how busy it keeps its actors.

    python scripts/bench/scale.py [cpu] [overhead] [growth] [busy] [--peer-python PYTHON]

It needs no GPU, and takes about a quarter of an hour. `overhead` runs hydra-ray-launcher from an environment
of its own: the one whose Python is given, or else one that is made and installed for the run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil
import pyarrow as pa

from targets import Targets

ROOT = Path(__file__).resolve().parents[2]
PARTS = ("cpu", "overhead", "growth", "busy")
ACTORS, POINTS_FOR_EACH_ACTOR = 16, 45
TASK = """
import os, time
import sweep

@sweep.task
def trivial(device, i: int = 0, sleep_s: float = 0.0):
    if sleep_s:  # a sleep of 0 gives up the core too
        time.sleep(sleep_s)
    return sweep.Case(run=lambda: None, metrics={"actor": os.getpid(), "actor_cpu_s": time.process_time()})
"""
PEER = """
import hydra

@hydra.main(version_base=None)
def trivial(config):
    return config.i

trivial()
"""


@dataclass(frozen=True)
class Cost:
    """The wall time, CPU time and peak memory of one command."""

    wall_s: float
    cpu_s: float  # of the driver and its Ray proxy, not of the cluster's processes
    peak_mib: float


class Bench:
    """Runs a trivial grid through sweep or hydra-ray-launcher in a scratch folder, and measures its cost."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "trivial.py").write_text(TASK)
        (folder / "peer.py").write_text(PEER)
        # These keep the peer's Ray on loopback, and from asking cloud metadata services who it is.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._environment = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"} | {
            "HOME": str(folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        }

    def sweep(self, points: int, out: str, *more: str) -> Cost:
        grid = ["task=trivial.py", f"i=range(0,{points})", "device=cpu", f"out={out}"]
        brief = ["stop=count", "stop.samples=1", "stop.warmups=0", "stop.batch=1"]
        return self._cost([sys.executable, "-m", "sweep", "-m", *grid, *brief, *more])

    def peer(self, python: str, points: int) -> Cost:
        init = "hydra.launcher.ray.init"
        launcher = ["hydra/launcher=ray", f"++{init}.address=local", f"++{init}.include_dashboard=false"]
        return self._cost([python, "peer.py", "-m", *launcher, f"+i=range(0,{points})"])

    def rows(self, out: str, expected: int) -> pa.Table:
        """Return a run's results. Exit unless it has exactly `expected` rows, all of them ok."""
        table = pa.ipc.open_file(pa.memory_map(str(self.folder / out / "results.arrow"))).read_all()
        if table["status"].to_pylist() != ["ok"] * expected:
            sys.exit(f"{out} does not hold {expected} good rows")
        return table

    def _cost(self, command: list[str]) -> Cost:
        with tempfile.TemporaryFile("w+") as log:
            start = time.perf_counter()
            process = subprocess.Popen(
                command, cwd=self.folder, env=self._environment, stdout=subprocess.DEVNULL, stderr=log
            )
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            wall_s = time.perf_counter() - start
            cpu = psutil.Process(process.pid).cpu_times()
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                log.seek(0)
                sys.exit(f"{' '.join(command)} failed:\n{log.read()[-3000:]}")
        return Cost(
            wall_s, cpu.user + cpu.system + cpu.children_user + cpu.children_system, usage.ru_maxrss / 1024
        )


def install_peer(folder: Path) -> str:
    """Install hydra-ray-launcher in a new virtual environment, and return its Python."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = str(folder / "bin" / "python")
    packages = ["hydra-ray-launcher==1.2.2", f"ray=={version('ray')}"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python


def cpu_of_a_point(bench: Bench, targets: Targets, one: Cost) -> None:
    """Measure the CPU time per point in the driver and the actor. `one` is the cost of a one-point run."""
    many = bench.sweep(5000, "cpu")
    actor_s = bench.rows("cpu", 5000)["actor_cpu_s"].to_pylist()
    driver_ms, actor_ms = (many.cpu_s - one.cpu_s) / 4999 * 1e3, (max(actor_s) - min(actor_s)) / 4999 * 1e3
    targets.show("CPU time for a point, in the driver and proxy (ms)", driver_ms)
    targets.show("in the actor (ms)", actor_ms)
    targets.show("together (ms)", driver_ms + actor_ms, at_most=3)
    targets.show("GPUs that one driver can feed with 1 s points", 1e3 / driver_ms, note="extrapolated")


def overhead(bench: Bench, targets: Targets, one: Cost, peer_python: str) -> None:
    """Compare the wall time per point with hydra-ray-launcher's, leaving out start-up."""
    many = bench.sweep(2000, "overhead")
    bench.rows("overhead", 2000)
    ours_ms = (many.wall_s - one.wall_s) / 1999 * 1e3
    targets.show("a point among 2,000, start-up aside (ms)", ours_ms, at_least=0, at_most=5)
    bench.peer(peer_python, 1)  # fills the bytecode and file caches
    peer_ms = (bench.peer(peer_python, 200).wall_s - bench.peer(peer_python, 1).wall_s) / 199 * 1e3
    targets.show("the same for hydra-ray-launcher, among 200 (ms)", peer_ms)
    targets.show("times cheaper than hydra-ray-launcher", peer_ms / ours_ms, at_least=50)


def growth(bench: Bench, targets: Targets, one: Cost) -> None:
    """Check that time and memory grow linearly up to 100,000 points, and that resuming is quick."""
    planning = bench.sweep(100_000, "large", "dry_run=true")
    targets.show("planning 100,000 points (s)", planning.wall_s, at_most=60)
    small, large = bench.sweep(10_000, "small"), bench.sweep(100_000, "large")
    for name, cost in (("10,000", small), ("100,000", large)):
        targets.show(f"running {name} (s)", cost.wall_s)
        targets.show(f"the driver's peak memory for {name} (MiB)", cost.peak_mib, at_most=1024)
    note = "start-up aside; linear is 10"
    time_ratio = (large.wall_s - one.wall_s) / (small.wall_s - one.wall_s)
    memory_ratio = (large.peak_mib - one.peak_mib) / (small.peak_mib - one.peak_mib)
    targets.show("growth in time", time_ratio, at_most=13, note=note)
    cpu_ratio = (large.cpu_s - one.cpu_s) / (small.cpu_s - one.cpu_s)
    targets.show("growth in the driver's CPU time", cpu_ratio, at_most=13, note=note)
    targets.show("growth in memory", memory_ratio, at_most=13, note=note)
    resuming = bench.sweep(100_000, "large")
    targets.show(
        "resuming the finished run, beyond planning (s)", resuming.wall_s - planning.wall_s, at_most=30
    )
    targets.show("the driver's peak memory for that (MiB)", resuming.peak_mib, at_most=1024)
    targets.show("files in its folder", len(list((bench.folder / "large").rglob("*"))), at_most=1000)
    bench.rows("large", 100_000)


def busy(bench: Bench, targets: Targets) -> None:
    """Measure the fraction of the time that the actors spend on points of one second."""
    points = ACTORS * POINTS_FOR_EACH_ACTOR
    bench.sweep(points, "busy", "sleep_s=1", f"cluster.workers={ACTORS}")
    rows = bench.rows("busy", points).select(["actor", "started_at"]).to_pylist()
    starts = sorted((row["started_at"].timestamp(), row["actor"]) for row in rows)
    first_starts = {actor: start for start, actor in reversed(starts)}
    targets.show("actors that ran points", len(first_starts), at_least=ACTORS, at_most=ACTORS)
    # Only the second of sleep counts as busy, not the harness's work around it.
    begin, end = max(first_starts.values()), starts[-1][0]
    asleep_s = sum(max(0.0, min(start + 1, end) - max(start, begin)) for start, _ in starts)
    targets.show(
        "busy, from all started to queue empty (%)", 100 * asleep_s / ACTORS / (end - begin), at_least=95
    )
    targets.show("busy, from first point to last (%)", 100 * points / ACTORS / (end + 1 - starts[0][0]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--peer-python", type=os.path.abspath, help="one that has hydra-ray-launcher")
    options = parser.parse_args()
    parts = options.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part '{unknown.pop()}'; choose from {', '.join(PARTS)}")
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        # The quickest of three, so that a slow start cannot improve the figures that it is subtracted from.
        one = min((bench.sweep(1, f"one{i}") for i in range(3)), key=lambda cost: cost.wall_s)
        targets.show("a run of one point (s)", one.wall_s)
        if "cpu" in parts:
            cpu_of_a_point(bench, targets, one)
        if "overhead" in parts:
            overhead(bench, targets, one, options.peer_python or install_peer(Path(scratch, "peer-env")))
        if "growth" in parts:
            growth(bench, targets, one)
        if "busy" in parts:
            busy(bench, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
