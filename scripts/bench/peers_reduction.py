"""The reduction kernels beside CuPy's CUB reductions, PyTorch and cuBLAS."""

import dataclasses
from typing import Any

import numpy as np
import yaml

import reduction
import sweep
from card import ROOT, Card
from sweep.api import dtypes
from targets import Targets

N = 177_777_777
DTYPES = {name: dtypes.DTYPES[name] for name in ("double", "uint", "ulong")}


def suite_sizes() -> list[int]:
    return list(yaml.safe_load((ROOT / "conf/experiment/xteam_full.yaml").read_text())["grids"][0]["n"])


def peers(card: Card, op: str, dtype: np.dtype[Any], n: int) -> dict[str, sweep.Case]:
    import torch

    xp = card.device.xp
    torch.cuda.set_stream(torch.cuda.ExternalStream(xp.cuda.get_current_stream().ptr))
    library = reduction.reduction(card.device, op=op, dtype=dtype, n=n, impl="cupy")
    # PyTorch reduces only signed integers. The bits of a sum are the same, and the data stays below the sign.
    signed = np.dtype(dtype.str.replace("u", "i"))
    x, y = (torch.from_dlpack(array.view(signed)) for array in reduction.inputs(card.device, op, dtype, n))
    calls = {"sum": lambda: x.sum(dtype=x.dtype), "max": x.amax, "dot": lambda: (x * y).sum(dtype=x.dtype)}
    in_torch = dataclasses.replace(library, run=calls[op], expected=library.expected.view(signed))
    if op == "dot" and dtype.kind == "f":
        return {"cupy": library, "cublas": dataclasses.replace(in_torch, run=lambda: torch.dot(x, y))}
    return {"cupy": library, "torch": in_torch}


def against_peers(
    card: Card, op: str, dtype: np.dtype[Any], n: int, *teams: int
) -> tuple[list[float], str, float]:
    """Our seconds for each count of teams, then the fastest peer and its seconds."""
    theirs = peers(card, op, dtype, n)
    ours = {
        str(count): reduction.reduction(card.device, op=op, dtype=dtype, n=n, teams=count) for count in teams
    }
    seconds = card.interleaved(ours | theirs, rounds=3 if n == N else 2)
    best = min(theirs, key=lambda name: seconds[name])
    return [seconds[name] for name in ours], best, seconds[best]


def large(card: Card, targets: Targets) -> None:
    peak = card.device.properties.peak_bytes_per_second
    for name, dtype in DTYPES.items():
        for op in ("sum", "max", "dot"):
            (fixed, chosen), peer, theirs = against_peers(card, op, dtype, N, 208, 0)
            size = N * dtype.itemsize * (2 if op == "dot" else 1)
            note = f"{size / fixed / 1e9:.0f} GB/s, {peer} {size / theirs / 1e9:.0f}"
            targets.show(f"{op} {name}, 208 teams, over the peer", theirs / fixed, least=0.98, note=note)
            targets.show(
                f"{op} {name}, teams=0, over the peer",
                theirs / chosen,
                least=1.02,
                note=f"{size / chosen / 1e9:.0f} GB/s",
            )
            targets.show(f"{op} {name}, teams=0, % of peak", 100 * size / chosen / peak, least=92)


def other_ops(card: Card, targets: Targets) -> None:
    for name, dtype in DTYPES.items():
        for teams in (208, 0):
            seconds: dict[str, float] = {}
            for ops in (("sum", "indirect", "kernel_part", "mult"), ("combined", "combined_separate")):
                cases = {op: reduction.reduction(card.device, op=op, dtype=dtype, teams=teams) for op in ops}
                seconds |= card.interleaved(cases, rounds=2)
            ratios = {
                op: seconds[op] / seconds["sum"] for op in ("combined", "indirect", "mult", "kernel_part")
            }
            slowest = max(ratios, key=lambda op: ratios[op])
            targets.show(
                f"{name}, teams={teams}: slowest op's time over sum's",
                ratios[slowest],
                most=1.03,
                note=slowest,
            )
            least = 1.8 if teams else 1.0  # a small team's second read comes from the cache
            separate = seconds["combined_separate"] / seconds["sum"]
            targets.show(f"{name}, teams={teams}: combined_separate's over sum's", separate, least=least)


def sizes(card: Card, targets: Targets) -> None:
    for name, dtype in DTYPES.items():
        for n in suite_sizes():
            (ours,), peer, theirs = against_peers(card, "sum", dtype, n, 0)
            note = f"{ours * 1e6:.2f} us, {peer} {theirs * 1e6:.2f}"
            targets.show(
                f"sum of {n} {name}, over the peer", theirs / ours, least=1.3 if n <= 10**6 else 1, note=note
            )
