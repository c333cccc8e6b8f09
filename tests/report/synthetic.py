"""Builds synthetic rows, tables and run folders, some of them shaped like the built-in tasks."""

import hashlib
import itertools
import math
import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from sweep.model.columns import COLUMNS_BY_KEY, with_column_keys
from sweep.results import schema
from sweep.results.files import write_arrow

PEAK = 4.8e12
L2 = 60 * 2**20
WIDTHS = {
    "long": 8,
    "ulong": 8,
    "double": 8,
    "int": 4,
    "uint": 4,
    "float": 4,
    "short": 2,
    "half": 2,
    "int8": 1,
}
CPU = {"device": "cpu", "gpu_name": None, "timer": "wall", "peak_bytes_per_second": None, "l2_bytes": None}
TRACEBACK = 'Traceback (most recent call last):\n  File "task.py", line 3, in run\nValueError: bad launch\n'


def row(time_s=1e-4, *, spread=2e-4, samples=12, metrics=None, ours=None, **values):
    """Build a row. Keywords that are not format 1 columns are axes, and newer columns go in `ours`."""
    axes = {name: value for name, value in values.items() if name not in COLUMNS_BY_KEY}
    made = {
        "task": "demo",
        "repeat": 0,
        "status": "ok",
        "warnings": [],
        "timer_requested": "hot",
        "device": "cuda",
        "gpu_name": "GPU A",
        "peak_bytes_per_second": PEAK,
        "l2_bytes": L2,
        "host": "node1",
        "driver_version": "580.1",
        "sweep_version": "0.1.0",
        "started_at": datetime(2026, 1, 2, 3, 4, tzinfo=UTC),
        "source_hash": "aaaa",
        "settings_hash": "bbbb",
        "run": "first",
    }
    if values.get("status", "ok") == "ok":
        low, high = time_s * (1 - spread * (samples > 1)), time_s * (1 + spread * (samples > 1))
        made |= {"verified": True, "median_s": time_s, "mean_s": time_s, "min_s": low, "max_s": high}
        made |= {"ci_low_s": low, "ci_high_s": high, "iterations": samples, "stop_reason": "precision"}
        made["samples_s"] = [low + (high - low) * index / max(samples - 1, 1) for index in range(samples)]
        made["timer"] = values.get("timer_requested", "hot")
        for work in ("bytes", "items"):
            if values.get(f"{work}_processed") and time_s:
                made[f"{work}_per_second"] = values[f"{work}_processed"] / time_s
        if "bytes_per_second" in made and values.get("device") != "cpu":
            made["peak_fraction"] = made["bytes_per_second"] / PEAK
    made |= values | with_column_keys(ours or {})
    if made.get("sweep.flops") and made.get("median_s"):
        made["sweep.flops_per_second"] = made["sweep.flops"] / time_s
    identity = repr((made["task"], axes, made["timer_requested"], made.get("settings_variant")))
    return (
        made | (metrics or {}) | {"point_id": hashlib.sha1(identity.encode()).hexdigest()[:16], "axes": axes}
    )


def paired(speedup, time_s=1e-4, *, error=0.001, baseline="impl=old", ours=None, **values):
    """Build a row timed against a baseline. `error` is the half-width of its interval, or None for no interval."""
    pair = {"baseline": baseline, "speedup": speedup, "baseline_s": speedup and time_s * speedup}
    if speedup and error is not None:
        pair |= {"speedup_low": speedup / (1 + error), "speedup_high": speedup * (1 + error)}
    return row(time_s, ours=pair | (ours or {}), **values)


def finalist(speedup, time_s, *, second=1000, **values):
    """Build a row of a search's play-off."""
    values = {
        "baseline": "default",
        "error": None if speedup == 1 else 0.001,
        "settings_hash": "play",
    } | values
    return paired(speedup, time_s, settings_variant="play-off", started_at=at(second), **values)


def at(second):
    return datetime(2026, 1, 2, 3, 4, tzinfo=UTC) + timedelta(seconds=second)


def table(rows, defaults=None, **notes):
    kinds = {bool: "bool", int: "int", float: "float", str: "text"}
    seen = {}
    for made in rows:
        for name, value in made["axes"].items():
            seen.setdefault(name, set()).update([kinds[type(value)]] if value is not None else [])
    plain = [{name: value for name, value in made.items() if name != "axes"} for made in rows]
    built = schema.rows_to_table(plain, {name: schema.common_kind(found) for name, found in seen.items()})
    return schema.with_metadata(built, defaults=defaults or {}, **notes)


def write_run(folder, rows, defaults=None, command="python -m sweep -m n=1,2"):
    (folder / "parts").mkdir(parents=True)
    write_arrow(table(rows), folder / "parts" / "000000001.arrow")
    plan = pa.table({"point_id": list(dict.fromkeys(made["point_id"] for made in rows))})
    write_arrow(
        schema.with_metadata(plan, defaults=defaults or {}, commands={"": [command]}), folder / "plan.arrow"
    )
    return folder


def grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def reduction(sizes=(1, 1024, 81920, 1000000, 4194304, 23445657, 177777777)):
    rows = []
    rng = random.Random(1)
    for axes in grid(
        op=["sum", "max", "dot"], dtype=["double", "uint", "ulong"], n=sizes, teams=[208, 10400]
    ):
        size = axes["n"] * WIDTHS[axes["dtype"]] * (2 if axes["op"] == "dot" else 1)
        overhead, speed = (3e-6, 4.3e12) if axes["teams"] == 208 else (12e-6, 4.5e12)
        time_s = (overhead + size / speed) * rng.uniform(1, 1.01)
        work = {"bytes_processed": size, "items_processed": axes["n"]}
        notes = {"warnings": ["cache_resident"] * (size < L2), "metrics": {"teams_used": axes["teams"]}}
        rows.append(row(time_s, task="reduction", **axes, threads=512, **work, **notes))
    for teams in (208, 10400):
        axes = {"op": "pi", "dtype": "double", "n": 5 * 10**9, "teams": teams, "threads": 512}
        rows.append(row(0.005 + 0.2 / teams, task="reduction", **axes, items_processed=axes["n"]))
    return rows


def transform():
    rows = []
    rng = random.Random(2)
    dtypes = ["long", "int", "short", "int8", "double", "float", "half"]
    for axes in grid(dtype=dtypes, threads=[64, 128, 256, 512, 1024], items_per_thread=[1, 2, 4, 8, 16]):
        width = WIDTHS[axes["dtype"]]
        speed = 4.25e12 * min(1, (axes["threads"] * axes["items_per_thread"] * width / 4096) ** 0.7)
        size = 2**28 * width
        rows.append(
            row(size / speed * rng.uniform(1, 1.05), task="transform", **axes, n=2**27, bytes_processed=size)
        )
    return rows


def writer():
    shared = {"task": "writer", "total": 2**27, "bytes_processed": 2**27, "timer_requested": "wall"}
    return [
        row(
            0.025 + 2**27 / axes["chunk"] * (2e-7 if axes["buffer"] else 7e-6),
            spread=0.03,
            **axes,
            **shared,
            peak_fraction=None,
        )
        for axes in grid(chunk=[256, 4096, 65536], buffer=[0, 2**23])
    ]


def latency():
    rows = []
    for index, axes in enumerate(grid(fn=["isalnum", "isalpha"], mode=["thread", "warp", "block"])):
        cycles = 53.5 - 4 * index
        metrics = {"cycles_mean": cycles, "cycles_min": 30, "cycles_max": 60, "cycles_stddev": 0.5}
        rows.append(row(cycles / 1.98e9, task="latency", **axes, input="c", timer="self", metrics=metrics))
    return rows


def roundtrip():
    points = grid(program=["add_two", "add_many"], impl=["separate", "tuned"])
    return [
        row(time_s, spread=0.02, task="roundtrip", **axes, timer_requested="wall", items_processed=1)
        for time_s, axes in zip([43e-6, 14e-6, 358e-6, 16.5e-6], points, strict=True)
    ]


def matmul(shapes=("4096x4096x4096", "512x512x512", "8192x8192x128", "1024x1024x1024")):
    """Build matmul rows that are paired with cuBLAS and state flops and bytes."""
    rows = []
    for axes in grid(shape=shapes, dtype=["bfloat16", "float"], impl=["cublas", "triton", "cuda"]):
        m, n, k = map(int, axes["shape"].split("x"))
        size = (m * k + k * n + m * n) * (4 if axes["dtype"] == "float" else 2)
        best_s = 3e-6 + max(2 * m * n * k / (50e12 if axes["dtype"] == "float" else 700e12), size / 4e12)
        speedup = {"cublas": 1, "triton": 0.9 + k / 30_000, "cuda": 0.4}[axes["impl"]]
        ours = {"flops": 2 * m * n * k, "max_error": 0.01}
        pair = {"baseline": "impl=cublas", "error": None if speedup == 1 else 0.002, "ours": ours}
        rows.append(paired(speedup, best_s / speedup, task="matmul", **axes, **pair, bytes_processed=size))
    return rows


LIMITED = {"warnings": ["power_limited"], "stop_reason": "sustained"}


def gemm(shape, time_s, speedup=None, *, ours=None, **values):
    """Build a row of a bfloat16 matmul, which is paired with cuBLAS if it has a speed-up."""
    m, n, k = map(int, shape.split("x"))
    ours = {"flops": 2 * m * n * k, "sm_fraction": 1.0} | (ours or {})
    values = {"task": "matmul", "shape": shape, "impl": "triton"} | values
    values |= {"bytes_processed": 2 * (m * k + k * n + m * n), "ours": ours}
    return (
        paired(speedup, time_s, **{"baseline": "impl=cublas"} | values) if speedup else row(time_s, **values)
    )


def four_shapes():
    """Build pairs with cuBLAS: one at the power limit, one a little slower, and two that leave SMs idle."""
    few = {"warnings": ["launch_bound", "cache_resident"]}
    return [
        gemm("4096x4096x4096", 193e-6, 1.003, error=0.005, **LIMITED),
        gemm("2048x2048x2048", 27e-6, 0.95, warnings=["cache_resident"]),
        gemm("1024x1024x8192", 71e-6, 0.39, ours={"sm_fraction": 32 / 132, "launch_s": 8e-5}, **few),
        gemm("256x1024x8192", 70e-6, 0.4, ours={"sm_fraction": 8 / 132, "launch_s": 8e-5}, **few),
    ]


def tied_search():
    """Build a search at the power limit whose winner ties with the default and with every other finalist."""
    shape, default = "4096x4096x4096", {"block_n": 256, "group": 8}
    times = {64: 304e-6, 128: 200e-6, 256: 172e-6}
    settings = grid(block_n=[256, 64, 128], group=[8, 1, 2, 4, 16])
    rows = [gemm(shape, times[axes["block_n"]], **axes, started_at=at(n)) for n, axes in enumerate(settings)]
    final = {"baseline": "default", "settings_variant": "play-off", "settings_hash": "play", **LIMITED}
    for axes, speedup in zip(settings, [1, 1.001, 1.0005, 0.999, 0.998], strict=False):
        error = None if speedup == 1 else 0.015
        rows.append(gemm(shape, 193e-6 / speedup, speedup, error=error, **axes, **final, started_at=at(100)))
    rows.append(
        gemm(shape, 190e-6, 1.007, **settings[1], settings_variant="baseline", **LIMITED, started_at=at(200))
    )
    return table(rows, {"matmul": default}, tuning={"matmul": list(default)})


def energy_grid():
    """Build a grid in which cuBLAS ties with the faster tile in energy, and the slower tile costs more."""
    costs = [("cublas", 256, 192e-6, 0.134), ("triton", 256, 193e-6, 0.1335), ("triton", 128, 220e-6, 0.155)]
    rows = [
        gemm(shape, time_s / part, impl=impl, block_n=block_n, ours={"energy_j": joules / part})
        for shape, part in (("4096x4096x4096", 1), ("2048x2048x2048", 7))
        for impl, block_n, time_s, joules in costs
    ]
    return table(rows, {"matmul": {"block_n": 256}}, tuning={"matmul": ["block_n"]})


def search():
    """Build a search of sixty settings and its play-off. Settings with tile=16 are wrong, and tile=256 spills."""
    rng = random.Random(3)
    settings = rng.sample(grid(tile=[16, 32, 64, 128, 256], warps=[2, 4, 8, 16], stages=[1, 2, 3, 4]), 60)
    default = {"tile": 32, "warps": 4, "stages": 1}

    def facts(axes):
        time_s = (
            2e-4
            * (1 + abs(math.log2(axes["tile"] / 128)))
            * (1 + 0.3 / axes["warps"] + 0.01 / axes["stages"])
        )
        time_s *= 2 if axes["tile"] == 256 else 1
        ours = {
            "flops": 2 * 4096**3,
            "local_bytes": 96 * (axes["tile"] == 256),
            "registers": 32 + axes["tile"] // 2,
        }
        ours["energy_j"] = time_s * (300 + 20 * axes["warps"])
        return {"time_s": time_s, "ours": ours, "bytes_processed": 6 * 4096**2, "task": "matmul", **axes}

    rows = []
    for second, axes in enumerate([default, *(axes for axes in settings if axes != default)]):
        fault = {"status": "wrong", "message": f"output[{second}] is 0.{second}, not 1.5", "ours": None}
        rows.append(row(**facts(axes) | (fault if axes["tile"] == 16 else {}), started_at=at(second)))
    best = sorted((made for made in rows if made["status"] == "ok"), key=lambda made: made["median_s"])[:3]
    for made in (*best, rows[0]):
        rows.append(finalist(rows[0]["median_s"] / made["median_s"], **facts(made["axes"])))
    return table(rows, {"matmul": default}, tuning={"matmul": list(default)})
