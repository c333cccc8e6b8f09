"""Benchmark and tune a matrix product, computed by cuBLAS, a tiled CUDA kernel or a Triton kernel."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import numpy.typing as npt

import sweep
from matmul_data import operands_and_product

SOURCE = Path(__file__).with_suffix(".cu")
LIBRARIES = {"cublas": ("torch",), "cuda": (), "triton": ("torch", "triton")}
ACCUMULATOR_DTYPES = {
    "float16": np.float32,
    "bfloat16": np.float32,
    "float32": np.float32,
    "float64": np.float64,
}


@sweep.task(
    shares=("shape", "dtype"),
    tune={
        "block_m": (64, 128, 256),
        "block_n": (64, 128, 256),
        "block_k": (32, 64, 128),
        "warps": (4, 8),
        "stages": (0, 2, 3, 4),
        "group": (1, 4, 8, 16),
        "persistent": (False, True),
        "subtile": (False, True),
        "tile": (16, 32, 64, 128),
        "patch": (1, 2, 4, 8),
    },
    where=(
        # The axes of one impl stay at their defaults for the others, where they would change nothing.
        "impl == triton or (block_m == 128 and block_n == 256 and block_k == 64 and warps == 8)",
        "impl == triton or (stages == 0 and group == 8 and persistent == true and subtile == true)",
        "impl == cuda or (tile == 128 and patch == 8)",
        "tile % patch == 0 and 4 <= tile // patch <= 32",
        "block_m * block_n <= 128 * 32 * warps",  # more accumulators per thread would spill registers
        # The pipeline stages and the output tile must fit in Hopper's shared memory, counted in elements.
        "(block_m + block_n) * block_k * max(stages, 2) + block_m * block_n / (1 + subtile) <= 112Ki",
        "(block_m + block_n) * block_k * max(stages, 1) + block_m * block_n / (1 + subtile) <= 56Ki"
        " or dtype != float",
    ),
)
def matmul(
    device: sweep.Device,
    shape: tuple[int, int, int] = (4096, 4096, 4096),
    dtype: npt.DTypeLike = "bfloat16",
    impl: Literal["cublas", "cuda", "triton"] = "cublas",
    block_m: Annotated[int, range(16, 257)] = 128,
    block_n: Annotated[int, range(16, 257)] = 256,
    block_k: Annotated[int, range(16, 257)] = 64,
    warps: Annotated[int, range(1, 33)] = 8,
    stages: Annotated[int, range(17)] = 0,
    group: Annotated[int, range(1, 129)] = 8,
    persistent: bool = True,
    subtile: bool = True,
    tile: Annotated[int, range(1, 129)] = 128,
    patch: Annotated[int, range(1, 129)] = 8,
) -> sweep.Case:
    """Multiply an M x K matrix by a K x N one, for a shape of MxNxK."""
    (m, n, k), dtype, xp = shape, np.dtype(dtype), device.xp
    _skip_if_unsupported(device, shape, dtype, impl)
    moved_bytes = (m * k + k * n + m * n) * dtype.itemsize
    device.require_memory(moved_bytes + m * n * dtype.itemsize)
    a, b, expected = device.cached(
        (shape, dtype), lambda: [xp.asarray(host) for host in operands_and_product(shape, dtype, device.seed)]
    )
    c = xp.empty((m, n), dtype)
    metrics = None
    if device.kind == "cpu":
        run = _numpy_launcher(a, b, c)
    elif impl == "cublas":
        run = _cublas_launcher(*_as_tensors(a, b, c))
    elif impl == "cuda":
        run = _cuda_launcher(device, a, b, c, tile, patch)
    else:
        from matmul_triton import Tiling, launcher

        tiling = Tiling(block_m, block_n, block_k, warps, stages, group, persistent, subtile)
        run, metrics = launcher(tiling, *_as_tensors(a, b, c))
    return sweep.Case(
        run,
        output=c,
        expected=expected,
        rtol=0.0,
        inputs=(a, b),
        flops=2 * m * n * k,
        bytes_processed=moved_bytes,
        metrics=metrics,
    )


def _skip_if_unsupported(
    device: sweep.Device, shape: tuple[int, int, int], dtype: np.dtype[Any], impl: str
) -> None:
    if dtype.name not in ACCUMULATOR_DTYPES:
        raise sweep.Skip("matmul takes half, bfloat16, float or double")
    if not all(0 < size < 2**31 for size in shape):
        raise sweep.Skip("matmul takes sizes from 1 to 2**31 - 1")
    if device.kind == "cpu":
        return
    if missing := [name for name in LIBRARIES[impl] if not importlib.util.find_spec(name)]:
        raise sweep.Skip(
            f"impl={impl} needs {' and '.join(missing)} on this node; install it, or use impl=cuda"
        )
    if impl == "triton" and dtype == np.float64:
        raise sweep.Skip("impl=triton takes half, bfloat16 or float")


def _as_tensors(*arrays: Any) -> list[Any]:
    """Return PyTorch views of CuPy arrays, without copying, so that every impl is timed on the same data."""
    import torch

    if not torch.cuda.is_available():
        raise sweep.Skip("this node's PyTorch cannot use the GPU; install a CUDA build, or use impl=cuda")
    return [
        torch.from_dlpack(array.view(np.uint8)).view(getattr(torch, array.dtype.name)) for array in arrays
    ]


def _numpy_launcher(a: Any, b: Any, c: Any) -> Callable[[], Any]:
    return lambda: np.matmul(a, b, out=c, dtype=ACCUMULATOR_DTYPES[c.dtype.name], casting="unsafe")


def _cublas_launcher(a: Any, b: Any, c: Any) -> Callable[[], Any]:
    import torch

    # Otherwise cuBLAS may round partial sums to 16 bits, which the other impls never do.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    return lambda: torch.matmul(a, b, out=c)


def cuda_defines(dtype: np.dtype[Any], tile: int, patch: int) -> dict[str, object]:
    """Return the macros with which matmul.cu is compiled."""
    return {"T": dtype, "SUM": ACCUMULATOR_DTYPES[dtype.name], "TILE": tile, "PATCH": patch}


def _cuda_launcher(device: sweep.Device, a: Any, b: Any, c: Any, tile: int, patch: int) -> Callable[[], Any]:
    (m, n), k = c.shape, len(b)
    kernel = device.kernel(SOURCE, "matmul", defines=cuda_defines(c.dtype, tile, patch))
    grid, block = (-(-m // tile) * -(-n // tile),), (tile // patch, tile // patch)
    arguments = (a, b, c, np.int64(m), np.int64(n), np.int64(k))
    return lambda: kernel(grid, block, arguments)
