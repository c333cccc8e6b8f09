"""Compare the transform, writer and roundtrip tasks with a device copy, a host copy, JAX and plain CuPy."""

import dataclasses
import os
from typing import Any

import numpy as np

import sweep
from harness import Harness, stop_rule
from roundtrip import roundtrip
from sweep.api.dtypes import DTYPES
from targets import Targets
from transform import transform
from writer import writer


def transforms(gpu: Harness, targets: Targets) -> None:
    for name in ("long", "int", "short", "int8", "double", "float", "half"):
        _transform(gpu, targets, name)


def _transform(gpu: Harness, targets: Targets, name: str) -> None:
    """Compare the default and best launch shapes of `transform` with a device copy, for one dtype."""
    dtype = DTYPES[name]
    default = transform(gpu.device, dtype=dtype)
    source, copy = default.expected, gpu.device.xp.empty_like(default.expected)

    def copy_in(piece: int) -> sweep.Case:
        def run() -> None:
            for at in range(0, source.nbytes, piece):
                (copy.data + at).copy_from_device_async(source.data + at, min(piece, source.nbytes - at))

        return dataclasses.replace(default, run=run, output=copy)

    # In a graph, CUDA gives a very large copy to the slower copy engine, which would flatter us.
    copies = {"whole": copy_in(source.nbytes), "pieces": copy_in(256 * 2**20)}
    shapes = [(threads, size // dtype.itemsize) for threads in (128, 256, 512, 1024) for size in (16, 32)]

    def shaped(shape: tuple[int, int]) -> sweep.Case:
        return transform(gpu.device, dtype=dtype, threads=shape[0], items_per_thread=shape[1])

    quick = stop_rule("count", samples=3)
    best = min(shapes, key=lambda shape: gpu.measure(shaped(shape), rule=quick)["median_s"])
    seconds = gpu.interleaved({**copies, "default": default, "best": shaped(best)})
    seconds["copy"] = min(seconds[kind] for kind in copies)
    note = ", ".join(
        f"{kind} {2 * source.nbytes / seconds[kind] / 1e9:.0f} GB/s" for kind in ("default", "copy")
    )
    targets.show(
        f"transform {name}, default over a copy",
        seconds["copy"] / seconds["default"],
        at_least=0.97,
        note=note,
    )
    targets.show(
        f"transform {name}, best over a copy",
        seconds["copy"] / seconds["best"],
        at_least=0.99,
        note=str(best),
    )


def writers(gpu: Harness, targets: Targets) -> None:
    """Compare buffered with unbuffered writes, and the tuned writer with a host copy."""
    small = 8 * 2**20  # unbuffered, the full size takes seconds a pass at the same cost for each write
    source = memoryview(np.random.default_rng(0).bytes(128 * 2**20))

    def do_nothing(data: memoryview) -> None:
        pass

    def calls_alone() -> None:
        for offset in range(0, small, 256):
            do_nothing(source[offset : offset + 256])

    cases = {str(size): writer(gpu.device, total=small, chunk=256, buffer=size) for size in (0, 2**20)}
    seconds = gpu.interleaved(cases, "wall", rounds=1)
    unbuffered, buffered = (seconds[name] / (small / 256) * 1e9 for name in cases)
    empty = gpu.measure(sweep.Case(calls_alone), "wall")["median_s"] / (small / 256) * 1e9
    note = f"{unbuffered:.0f} ns, {buffered:.0f} ns a write; slicing and an empty call {empty:.0f} ns"
    targets.show("writer, 256 bytes, buffered over unbuffered", unbuffered / buffered, at_least=10, note=note)

    def host_copy(size: int) -> sweep.Case:
        target = memoryview(bytearray(size))

        def run() -> None:
            for offset in range(0, len(source), 65536):
                target[offset % size : offset % size + 65536] = source[offset : offset + 65536]

        return sweep.Case(run, output=np.asarray(target), expected=np.asarray(source[-size:]))

    cases = {impl: writer(gpu.device, impl=impl) for impl in ("tuned", "plain")}
    cases |= {"host copy": host_copy(len(source)), "staging alone": host_copy(small)}
    seconds = gpu.interleaved(cases, "wall", rounds=11, rule=stop_rule("count", samples=3, warmups=1))
    note = ", ".join(f"{name} {len(source) / value / 1e9:.2f} GB/s" for name, value in seconds.items())
    over = {name: value / seconds["tuned"] for name, value in seconds.items()}
    targets.show("writer, 64 KiB, tuned over a host copy", over["host copy"], at_least=0.9, note=note)
    targets.show("writer, 64 KiB, tuned over staging that sends nothing", over["staging alone"])
    targets.show("writer, 64 KiB, tuned over plain", over["plain"])


def roundtrips(gpu: Harness, targets: Targets) -> None:
    """Compare the tuned round trip with the same work in JAX and in plain CuPy."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for program, over_cupy in (("add_two", 2.5), ("add_many", 15)):
        tuned = roundtrip(gpu.device, program=program)
        seconds = gpu.interleaved(
            {"tuned": tuned, **_ordinary_roundtrips(gpu, program, tuned.expected)}, "wall", rounds=3
        )
        for peer, min_speedup in (("JAX", 20), ("CuPy", over_cupy)):
            note = f"{seconds['tuned'] * 1e6:.1f} us, {peer} {seconds[peer] * 1e6:.0f}"
            targets.show(
                f"roundtrip {program}, over {peer}",
                seconds[peer] / seconds["tuned"],
                at_least=min_speedup,
                note=note,
            )


def _ordinary_roundtrips(gpu: Harness, program: str, expected: Any) -> dict[str, sweep.Case]:
    import jax

    scalars = [np.float32(value) for value in ([42] if program == "add_two" else range(1, 11))]

    def add(*values: Any) -> list[Any]:
        return [a + b for a, b in zip(values[::2], values[1::2] or values, strict=True)]

    compiled = jax.jit(add).lower(*scalars).compile()
    calls = {
        "JAX": lambda: np.array([np.asarray(value) for value in compiled(*map(jax.device_put, scalars))]),
        "CuPy": lambda: np.array([value.get() for value in add(*map(gpu.device.xp.asarray, scalars))]),
    }
    return {name: sweep.Case(call, expected=expected) for name, call in calls.items()}
