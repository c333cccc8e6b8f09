"""Time whole commands, from the shell to the report."""

import os
import subprocess
import sys
import time
from pathlib import Path

import sweep
from harness import ROOT
from targets import Targets


def timed(*arguments: str, status: int = 0, kernel_cache: Path | None = None) -> float:
    """Run `sweep` in a new process and return its wall time. Raise if it does not exit with `status`."""
    environment = os.environ | (
        {"CUPY_CACHE_DIR": str(kernel_cache), "CUDA_CACHE_DISABLE": "1"} if kernel_cache else {}
    )
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "sweep", *arguments], cwd=ROOT, env=environment, capture_output=True
    )
    if done.returncode != status:
        raise RuntimeError(
            f"sweep {' '.join(arguments)} exited {done.returncode}:\n{done.stderr.decode()[-3000:]}"
        )
    return time.perf_counter() - began


def commands(folder: Path, targets: Targets) -> None:
    """Time two sweeps with an empty kernel cache, and the commands that should answer at once."""

    def time_verified_sweep(name: str, points: int, *arguments: str) -> float:
        seconds = timed(*arguments, f"out={folder / name}", kernel_cache=folder / f"{name}-kernels")
        if sweep.load(folder / name)["verified"].to_pylist() != [True] * points:
            raise RuntimeError(f"{name} does not have {points} verified rows")
        return seconds

    main = ("-m", "dtype=double,uint", "teams=208,10400")
    targets.show(
        "the four-point command, cold kernel cache, s", time_verified_sweep("main", 4, *main), at_most=15
    )
    full = ("experiment=xteam_full", "timer=hot", "stop=precision", "verify=ends")
    targets.show("xteam_full, cold kernel cache, s", time_verified_sweep("full", 674, *full), at_most=45)
    quick = {"--help": (["--help"], 0), "tasks": (["tasks"], 0), "a mistake": (["team=1"], 2)}
    for name, (arguments, status) in (quick | {"a dry run": ([*main, "dry_run=true"], 0)}).items():
        targets.show(f"{name}, s", min(timed(*arguments, status=status) for _ in range(2)), at_most=1.5)
