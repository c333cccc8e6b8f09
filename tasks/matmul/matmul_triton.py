"""Define and launch the Triton kernel. This file is separate because the driver may not have Triton."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

MAX_STAGES = 6
BARRIER_BYTES = 1024  # of shared memory, left for the pipeline's own use


class Tiling(NamedTuple):
    """The tuned parameters of the Triton kernel."""

    block_m: int
    block_n: int
    block_k: int
    warps: int
    stages: int  # depth of the software pipeline; 0 means as many as fit
    group: int  # rows of tiles that run together, so that they share their operands in L2
    persistent: bool  # run one program per SM, which loads its next tile while it stores the last
    subtile: bool  # store a tile in two halves, which leaves more shared memory for stages


@triton.jit
def _block_pointers(matrix, top, left, rows, columns, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    """Return the pointers to a block of a row-major matrix, and a mask of those that are in bounds."""
    row, column = top + tl.arange(0, HEIGHT)[:, None], left + tl.arange(0, WIDTH)[None, :]
    return matrix + row.to(tl.int64) * columns + column, (row < rows) & (column < columns)


@triton.jit
def _load(matrix, top, left, rows, columns, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, TMA: tl.constexpr):
    if TMA:
        block = matrix.load([top, left])
    else:
        pointers, inside = _block_pointers(matrix, top, left, rows, columns, HEIGHT, WIDTH)
        block = tl.load(pointers, inside, other=0.0)
    return block


@triton.jit
def _store(matrix, top, left, rows, columns, block, TMA: tl.constexpr):
    if TMA:
        matrix.store([top, left], block.to(matrix.dtype))
    else:
        pointers, inside = _block_pointers(matrix, top, left, rows, columns, block.shape[0], block.shape[1])
        tl.store(pointers, block, inside)


@triton.jit
def _tile_origin(tile, m, n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, GROUP: tl.constexpr):
    """Return a tile's first row and column. Tiles are numbered down the columns of each group of rows."""
    tiles_per_group = GROUP * tl.cdiv(n, BLOCK_N)
    first_row, index = tile // tiles_per_group * GROUP, tile % tiles_per_group
    height = min(tl.cdiv(m, BLOCK_M) - first_row, GROUP)
    return (first_row + index % height) * BLOCK_M, index // height * BLOCK_N


@triton.jit
def matmul_kernel(
    a,
    b,
    c,
    m,
    n,
    k,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP: tl.constexpr,
    PERSISTENT: tl.constexpr,
    SUBTILE: tl.constexpr,
    TMA: tl.constexpr,
):
    """Compute c = a @ b. With TMA the matrices are tensor descriptors, and otherwise pointers."""
    tiles = tl.cdiv(m, BLOCK_M) * tl.cdiv(n, BLOCK_N)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=PERSISTENT):
        top, left = _tile_origin(tile, m, n, BLOCK_M, BLOCK_N, GROUP)
        sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(tl.cdiv(k, BLOCK_K)):
            a_block = _load(a, top, step * BLOCK_K, m, k, BLOCK_M, BLOCK_K, TMA)
            b_block = _load(b, step * BLOCK_K, left, k, n, BLOCK_K, BLOCK_N, TMA)
            sums = tl.dot(a_block, b_block, sums, input_precision="ieee")
        if SUBTILE:
            first, second = sums.reshape(BLOCK_M, 2, BLOCK_N // 2).permute(0, 2, 1).split()
            _store(c, top, left, m, n, first, TMA)
            _store(c, top, left + BLOCK_N // 2, m, n, second, TMA)
        else:
            _store(c, top, left, m, n, sums, TMA)


def launcher(tiling: Tiling, a: Any, b: Any, c: Any) -> tuple[Callable[[], Any], dict[str, Any]]:
    """Return a function that launches the kernel, and metrics: the stages used, and whether TMA is."""
    gpu = torch.cuda.get_device_properties(c.device)
    (m, n), k = c.shape, len(b)
    block_m, block_n, block_k = tiling.block_m, tiling.block_n, tiling.block_k
    blocks = ([block_m, block_k], [block_k, block_n], [block_m, block_n // 2 if tiling.subtile else block_n])
    a_bytes, b_bytes, c_bytes = (height * width * c.itemsize for height, width in blocks)
    free_bytes = gpu.shared_memory_per_block_optin - BARRIER_BYTES - c_bytes
    stages = tiling.stages or min(max(1, free_bytes // (a_bytes + b_bytes)), MAX_STAGES)
    # The tensor memory accelerator came with Hopper, and needs every row to start at a multiple of 16 bytes.
    tma = gpu.major >= 9 and all(size * c.itemsize % 16 == 0 for size in (n, k))
    matrices = list(map(TensorDescriptor.from_tensor, (a, b, c), blocks)) if tma else [a, b, c]
    tiles = triton.cdiv(m, block_m) * triton.cdiv(n, block_n)
    grid = (min(tiles, gpu.multi_processor_count) if tiling.persistent else tiles,)
    arguments = (
        *matrices,
        m,
        n,
        k,
        block_m,
        block_n,
        block_k,
        tiling.group,
        tiling.persistent,
        tiling.subtile,
        tma,
    )

    # Some tilings need more shared memory for the output than estimated, which only the compiler knows.
    while not tiling.stages and stages > 1:
        compiled = matmul_kernel.warmup(*arguments, grid=grid, num_warps=tiling.warps, num_stages=stages)
        if compiled.metadata.shared <= gpu.shared_memory_per_block_optin:
            break
        stages -= 1

    def run() -> None:
        matmul_kernel[grid](*arguments, num_warps=tiling.warps, num_stages=stages)

    return run, {"stages_used": stages, "uses_tma": tma}
