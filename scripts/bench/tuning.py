"""Compare `sweep tune`, with empty caches, with cuBLAS and with `triton.autotune`. Needs Triton."""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import sweep
from peers_commands import timed
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.paths import TASKS
from targets import Targets

SIZE = 4096
PROBLEM = ("task=matmul", "impl=triton", "dtype=bfloat16", f"shape={SIZE}x{SIZE}x{SIZE}")
AXES = ("block_m", "block_n", "block_k", "warps", "stages", "group", "persistent", "subtile")
RADIX = 257  # above any value of those

Values = Mapping[str, Any]


def tune(folder: Path, *arguments: str) -> tuple[float, Values]:
    """Run `sweep tune` on the matmul, and return its wall time and its entry in best.json."""
    os.environ["TRITON_CACHE_DIR"] = f"{folder}-triton"
    seconds = timed("tune", *PROBLEM, *arguments, f"out={folder}", kernel_cache=Path(f"{folder}-kernels"))
    return seconds, json.loads((folder / "best.json").read_text())["winners"][0]


def against_cublas(folder: Path, targets: Targets) -> None:
    """Check the time that tuning takes, and the winner's speed relative to cuBLAS."""
    seconds, winner = tune(folder / "cublas", "baseline.impl=cublas")
    targets.show("tuning a bfloat16 matmul of 4096 cubed, s", seconds, at_most=60)
    targets.show(
        "the winner's speed over cuBLAS's, paired", winner["speedup"], at_least=0.95, note=str(winner["best"])
    )


def against_autotune(folder: Path, targets: Targets, count: int) -> None:
    """Give both tuners the same `count` settings, and compare their wall times and their winners."""
    space = make_plan(Application(PROBLEM), tuning=True).problems[0].space
    settings = [space.values(setting) for setting in space.sample(count, random.Random(0))]
    # So that neither side waits for the disk.
    subprocess.run([sys.executable, "-c", "import torch, triton"], check=True)
    ours_s, ours = tune(folder / "same", "tune.budget=all", f"where='{_where_clause(settings)}'")
    rows = [row for row in sweep.load(folder / "same").to_pylist() if row["settings_variant"] is None]
    if len(rows) != len(settings):
        raise RuntimeError(f"sweep did not try exactly the {len(settings)} settings")
    os.environ["TRITON_CACHE_DIR"] = str(folder / "autotune-triton")
    began = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        call_s, theirs = fresh.submit(autotune, rows).result()
    theirs_s = time.perf_counter() - began
    note = f"{ours_s:.1f} s against {theirs_s:.1f} s, of which {call_s:.1f} s in the tuner"
    targets.show(
        f"our time over autotune's, {len(settings)} settings", ours_s / theirs_s, at_most=0.3, note=note
    )
    pair = [f"{name}={ours['best'][name]}" for name in AXES] + [
        f"baseline.{name}={theirs[name]}" for name in AXES
    ]
    timed(*PROBLEM, *pair, f"out={folder / 'winners'}")
    (row,) = sweep.load(folder / "winners").to_pylist()
    targets.show("our winner's speed over autotune's, paired", row["speedup"], at_least=0.995)


def _where_clause(settings: Sequence[Values]) -> str:
    """Return a `where` that keeps only these settings, by reading their values as a number's digits."""
    number = " + ".join(f"{name} * {RADIX**place}" for place, name in enumerate(AXES))
    numbers = (sum(values[name] * RADIX**place for place, name in enumerate(AXES)) for values in settings)
    return f"{number} in ({', '.join(map(str, numbers))},)"


def autotune(rows: Sequence[Values]) -> tuple[float, Values]:
    """Run Triton's autotuner on the settings of our rows, and return its time and its winner."""
    sys.path.insert(0, str(TASKS / "matmul"))
    import numpy as np
    import torch
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    from matmul_data import operands_and_product
    from matmul_triton import matmul_kernel

    hosts = operands_and_product((SIZE, SIZE, SIZE), np.dtype("float32"), seed=42)
    tensors = [torch.from_numpy(host).to("cuda", torch.bfloat16) for host in hosts]

    def shape_blocks(arguments: Values) -> None:
        m, n, k = (arguments[f"BLOCK_{letter}"] for letter in "MNK")
        for name, block in (("a", [m, k]), ("b", [k, n]), ("c", [m, n // (1 + arguments["SUBTILE"])])):
            if arguments["TMA"]:
                arguments[name].block_shape = block

    def grid(arguments: Values) -> tuple[int]:
        tiles = triton.cdiv(SIZE, arguments["BLOCK_M"]) * triton.cdiv(SIZE, arguments["BLOCK_N"])
        return (min(tiles, sms) if arguments["PERSISTENT"] else tiles,)

    sms, configs = torch.cuda.get_device_properties(0).multi_processor_count, {}
    for row in rows:
        constants = {name.upper(): row[name] for name in AXES if name not in ("warps", "stages")}
        stages = row["stages_used"] or row["stages"] or 1  # a setting that failed has no metrics
        configs[triton.Config(constants, row["warps"], stages, pre_hook=shape_blocks)] = row
    uses_tma = any(row["uses_tma"] for row in rows)
    matrices = [TensorDescriptor.from_tensor(one, [64, 64]) for one in tensors] if uses_tma else tensors
    kernel = triton.autotune(list(configs), key=["m", "n", "k"])(matmul_kernel)
    began = time.perf_counter()
    kernel[grid](*matrices, SIZE, SIZE, SIZE, TMA=uses_tma)
    torch.cuda.synchronize()
    return time.perf_counter() - began, configs[kernel.best_config]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("cublas", "autotune"))
    parser.add_argument("--count", type=int, default=200, help="the settings that both tuners try")
    parser.add_argument("--keep", type=Path, help="a new folder for the runs")
    flags, targets = parser.parse_args(), Targets()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (flags.keep or Path(scratch)).absolute()
        if flags.only != "autotune":
            against_cublas(folder, targets)
        if flags.only != "cublas":
            against_autotune(folder, targets, flags.count)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
