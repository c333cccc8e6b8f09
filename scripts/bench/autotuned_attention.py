"""Causal attention under `triton.autotune`, written without regard to sweep. `autotuned.py` tunes it."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import itertools
import math
from typing import Any

import torch
import triton
import triton.language as tl

TILES = ((64, 32), (64, 64), (128, 32), (128, 64), (128, 128))
CONFIGS = [
    triton.Config({"QUERIES": queries, "KEYS": keys}, num_warps=warps, num_stages=stages)
    for (queries, keys), warps, stages in itertools.product(TILES, (4, 8), (2, 3))
]


@triton.autotune(CONFIGS, key=["heads", "length", "WIDTH"])
@triton.jit
def causal_attention(
    q, k, v, out, scale, heads, length, WIDTH: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr
):
    """Compute one tile of queries with an online softmax. `length` is a multiple of the tile."""
    head = tl.program_id(1).to(tl.int64) * length * WIDTH + tl.arange(0, WIDTH)[None, :]
    diagonal = tl.program_id(0) * QUERIES
    rows = diagonal + tl.arange(0, QUERIES)
    queries = tl.load(q + head + rows[:, None] * WIDTH)
    peak = tl.full([QUERIES], float("-inf"), tl.float32)
    total = tl.zeros([QUERIES], tl.float32)
    weighted = tl.zeros([QUERIES, WIDTH], tl.float32)
    for is_masked in tl.static_range(2):  # only the keys on the diagonal need the mask
        for first in range(diagonal * is_masked, diagonal + QUERIES * is_masked, KEYS):
            columns = first + tl.arange(0, KEYS)
            scores = tl.dot(queries, tl.load(k + head + columns[:, None] * WIDTH).T) * scale
            if is_masked:
                scores = tl.where(columns[None, :] <= rows[:, None], scores, float("-inf"))
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
            values = tl.load(v + head + columns[:, None] * WIDTH)
            weighted = tl.dot(weights.to(values.dtype), values, weighted * decay[:, None])
            peak, total = new_peak, total * decay + tl.sum(weights, 1)
    tl.store(out + head + rows[:, None] * WIDTH, (weighted / total[:, None]).to(out.dtype.element_ty))


def attention(q: Any, k: Any, v: Any) -> Any:
    batch, heads, length, width = q.shape
    out, scale = torch.empty_like(q), math.log2(math.e) / math.sqrt(width)
    launch = causal_attention[lambda config: (length // config["QUERIES"], batch * heads)]
    launch(q, k, v, out, scale, batch * heads, length, width)
    return out
