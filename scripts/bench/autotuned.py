"""Compare `sweep tune` of unchanged `triton.autotune` kernels with Triton's own tuning, both with empty caches.

`gla` needs fla-core 0.6.2, and Triton takes about six minutes for it.
"""

import argparse
import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import sweep
from peers_commands import timed
from targets import Targets

TASKS = Path(__file__).with_name("autotuned_tasks.py")
# For each task: its shapes, and the most that our time may be of Triton's.
WORK = {
    "attention": ("1x32x2048x128,1x32x4096x128,8x32x512x128,4x32x1024x64,2x16x4096x64,16x16x256x64", 0.7),
    "gla": ("4x2048x16x128", 0.2),
}


def tune_with_triton(name: str, module: Path, began: float) -> tuple[float, list[float]]:
    """Let Triton tune a task. Return when that ended, and each shape's speed-up with the winners in `module`."""
    import torch
    import triton

    import autotuned_tasks

    shapes = [tuple(map(int, shape.split("x"))) for shape in WORK[name][0].split(",")]
    runs = [getattr(autotuned_tasks, name)(None, shape=shape).run for shape in shapes]
    for run in runs:
        run()
    torch.cuda.synchronize()
    ended = time.monotonic()
    print(f"{name}: Triton took {ended - began:.1f} s", flush=True)
    kernels = [one for one in gc.get_objects() if issubclass(type(one), triton.runtime.Autotuner)]
    theirs = {kernel: kernel.cache for kernel in kernels if kernel.cache}
    ours: dict[Any, Any] = {kernel: {} for kernel in theirs}
    runpy.run_path(str(module))["apply"]()

    def run_with(caches: dict[Any, Any], run: Callable[[], Any]) -> Any:
        for kernel, cache in caches.items():
            kernel.cache = cache
        return run()

    def speedup(run: Callable[[], Any]) -> float:
        """Pair the two sets of winners on one shape, unless they are the same."""
        winners = []
        for caches in (ours, theirs):
            run_with(caches, run)
            winners.append([kernel.best_config for kernel in caches])
        if len(theirs) == 1 and winners[0] == winners[1]:  # with more, a kernel may have had several keys
            return 1.0
        pair = sweep.bench(partial(run_with, ours, run), baseline=partial(run_with, theirs, run))
        print(f"{name}: {pair}", flush=True)
        return float(pair.speedup)

    return ended, [speedup(run) for run in runs]


def compare(name: str, folder: Path, targets: Targets, is_ours_only: bool) -> None:
    """Tune a task both ways, and compare the commands' wall times and the winners."""
    shapes, share = WORK[name]
    run, module = folder / name, folder / f"{name}_configs.py"
    os.environ["TRITON_CACHE_DIR"] = f"{run}-sweep"
    arguments = (f"task={TASKS}:{name}", f"shape={shapes}", f"out={run}")
    ours_s = timed("tune", *arguments, kernel_cache=Path(f"{run}-kernels"))
    configs = sweep.load(run)["settings_variant"].null_count
    print(f"{name}: sweep tried {configs} configs in {ours_s:.1f} s", flush=True)
    if is_ours_only:
        return
    timed("export", str(run), str(module))
    os.environ["TRITON_CACHE_DIR"] = f"{run}-triton"
    began = time.monotonic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        ended, speedups = fresh.submit(tune_with_triton, name, module, began).result()
    note = f"{ours_s:.1f} s against {ended - began:.1f} s"
    targets.show(f"{name}: our time over Triton's", ours_s / (ended - began), at_most=share, note=note)
    note = ", ".join(f"{speedup:.3f}" for speedup in speedups)
    targets.show(f"{name}: our winners' least speed over Triton's", min(speedups), at_least=0.99, note=note)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORK)
    parser.add_argument("--ours-only", action="store_true", help="leave out Triton's own tuning")
    parser.add_argument("--keep", type=Path, help="a new folder for the runs")
    flags, targets = parser.parse_args(), Targets()
    subprocess.run(
        [sys.executable, "-c", "import torch, triton"], check=True
    )  # so neither waits for the disk
    with tempfile.TemporaryDirectory() as scratch:
        for name in [flags.only] if flags.only else WORK:
            compare(name, (flags.keep or Path(scratch)).absolute(), targets, flags.ours_only)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
