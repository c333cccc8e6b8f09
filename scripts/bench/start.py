"""Time the main command from the shell to its report, beside the least that Ray and CuPy allow.

    python scripts/bench/start.py [--rounds N] [--cpu]

The peers are a bare Ray actor that makes one CuPy call, and a plain script that makes the same call.
Each round runs every command once, and each figure is the median over the rounds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pyarrow as pa

from targets import Targets

ROOT = Path(__file__).resolve().parents[2]
MAIN_COMMAND = ("-m", "sweep", "-m", "dtype=double,uint", "teams=208,10400")
PLAIN = """
def call():
    import {library} as xp
    return float(xp.arange(1000).sum())
"""
BARE_ACTOR = """
import ray
from ray._private.node import Node

Node.start_api_server = lambda *arguments, **keywords: None  # it asks cloud metadata services who it is

@ray.remote(num_gpus={gpus})
class Bare:
    def run(self):
        return call()

ray.init("local", num_cpus=1, num_gpus={gpus}, include_dashboard=False, _temp_dir={folder!r})
ray.get(Bare.remote().run.remote())
ray.shutdown()
"""
ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_TOKEN": os.urandom(32).hex(),
}


class Bench:
    """Times the main command, a plain script and a bare Ray actor, each in a new process."""

    def __init__(self, folder: Path, on_cpu: bool) -> None:
        self._folder = folder
        self._device = "cpu" if on_cpu else "cuda"
        self._call = PLAIN.format(library="numpy" if on_cpu else "cupy")
        self._actor = BARE_ACTOR.format(gpus=int(not on_cpu), folder=str(folder))

    def plain(self) -> float:
        return self._seconds("-c", f"{self._call}\ncall()")

    def bare_actor(self) -> float:
        return self._seconds("-c", self._call + self._actor, **ON_LOOPBACK)

    def sweep_command(self, address: str, has_empty_cache: bool = False) -> float:
        out = Path(tempfile.mkdtemp(dir=self._folder), "run")
        empty = {"XDG_CACHE_HOME": f"{out}-cache", "CUPY_CACHE_DIR": f"{out}-cupy", "CUDA_CACHE_DISABLE": "1"}
        settings = (f"device={self._device}", f"cluster.address={address}", f"out={out}")
        seconds = self._seconds(*MAIN_COMMAND, *settings, **empty if has_empty_cache else {})
        if pa.ipc.open_file(out / "results.arrow").read_all()["verified"].to_pylist() != [True] * 4:
            sys.exit("the main command did not give four verified rows")
        return seconds

    def _seconds(self, *arguments: str, **variables: str) -> float:
        caches = {"XDG_CACHE_HOME": str(self._folder / "cache"), "CUPY_CACHE_DIR": str(self._folder / "cupy")}
        environment = os.environ | caches | variables
        with tempfile.TemporaryFile("w+") as log:
            began = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *arguments], cwd=ROOT, env=environment, stdout=log, stderr=log
            )
            seconds = time.perf_counter() - began
            if done.returncode:
                log.seek(0)
                sys.exit(f"python {' '.join(arguments)} failed:\n{log.read()[-3000:]}")
        return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="try the script without a GPU")
    options = parser.parse_args()
    times: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # Ray's socket paths must be short
        bench = Bench(Path(scratch), options.cpu)
        bench.plain()  # these two fill the kernel cache
        bench.sweep_command("inline")
        for _ in range(options.rounds):
            times["plain script"].append(bench.plain())
            times["inline"].append(bench.sweep_command("inline"))
            times["bare actor"].append(bench.bare_actor())
            times["full cache"].append(bench.sweep_command("local"))
            times["empty cache"].append(bench.sweep_command("local", has_empty_cache=True))
    targets = Targets()
    median = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in times.items():
        targets.show(f"{name} (s)", median[name], note=f"{min(seconds):.2f} to {max(seconds):.2f}")
    targets.show(
        "through Ray, full cache / bare actor", median["full cache"] / median["bare actor"], at_most=0.8
    )
    targets.show(
        "through Ray, empty cache / bare actor", median["empty cache"] / median["bare actor"], at_most=1.1
    )
    targets.show(
        "inline, beyond the plain script (s)", median["inline"] - median["plain script"], at_most=1.5
    )
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
