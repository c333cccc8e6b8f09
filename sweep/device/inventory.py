"""What a machine has of the things that sweep needs, and what to install for the rest."""

import importlib
import platform
import socket
from contextlib import suppress
from importlib import metadata
from typing import Any

from sweep.device import nvml
from sweep.device.library import find_nvcc as find_nvcc
from sweep.errors import one_line

OLDEST_CARD_FOR_CUDA_13 = 75  # as in scripts/environment
OPTIONAL = {
    "cuda-bindings": "timer=hot and timer=cold",
    "ml_dtypes": "bfloat16 and float8",
    "nvcc": "device.library",
    "cupti-python": "timer=trace",
}


def install_advice(missing: str | None, cuda_major: int | None = None) -> str:
    if missing != "cupy":
        return f"install {missing} there" if missing else "run `sweep doctor` to see what it has"
    return f"install CuPy there: {cupy_command(cuda_major)}"


def cupy_command(cuda_major: int | None) -> str:
    if cuda_major:
        return f'pip install "cupy-cuda{min(cuda_major, 13)}x[ctk]"'
    return 'pip install "cupy-cuda13x[ctk]", or cupy-cuda12x for a CUDA 12 driver or a card older than a T4'


def fitting_cuda_major() -> int | None:
    """The newest CUDA that this machine's driver can run and that can compile for each of its cards."""
    driver, oldest = nvml.driver_cuda_major(), _oldest_card()
    return min(driver, 12) if driver and oldest and oldest < OLDEST_CARD_FOR_CUDA_13 else driver


def _oldest_card() -> int | None:
    """The lowest compute capability here, as 70 for sm_70. None where NVML cannot say."""
    with suppress(Exception):
        import pynvml

        pynvml.nvmlInit()
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return int(
            min(10 * major + minor for major, minor in map(pynvml.nvmlDeviceGetCudaComputeCapability, cards))
        )
    return None


def take_inventory(with_ray: bool = True) -> dict[str, Any]:
    """Find this machine's cards and versions. It creates no CUDA context, so it disturbs no measurement."""
    found: dict[str, Any] = {"host": socket.gethostname(), "python": platform.python_version()}
    found |= {"gpus": nvml.gpu_names(), "driver": nvml.driver_version()}
    found |= {"cuda_major": nvml.driver_cuda_major(), "fitting_cuda_major": fitting_cuda_major()}
    found |= {name: _version(name) for name in OPTIONAL} | {"nvcc": _nvcc()}
    if with_ray:
        found["ray"] = _version("ray")
    for name in ("numpy", "cupy"):
        try:
            found[name] = importlib.import_module(name).__version__
        except Exception as error:
            found[name] = None
            found[f"{name}_error"] = f"{type(error).__name__}: {one_line(error)[:200]}"
    found["nvrtc"] = None
    if found["cupy"]:
        try:
            found["nvrtc"] = ".".join(map(str, importlib.import_module("cupy").cuda.nvrtc.getVersion()))
        except Exception as error:
            found["nvrtc_error"] = one_line(error)[:200]
    return found


def _nvcc() -> str | None:
    with suppress(FileNotFoundError):
        return find_nvcc()
    return None


def _version(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return None


def problems(found: dict[str, Any]) -> list[str]:
    """What keeps the machine from running points on its cards, each with its remedy."""
    fitting = found["fitting_cuda_major"]
    remedy = install_advice("cupy", fitting)
    if not found["cupy"]:
        return [f"CuPy does not import ({found['cupy_error']}); {remedy}"]
    if not found["nvrtc"]:
        return [f"NVRTC does not load ({found['nvrtc_error']}); {remedy}"]
    ours = int(found["nvrtc"].partition(".")[0])
    if fitting and ours > fitting:
        fault = "the driver cannot run" if ours > found["cuda_major"] else "cannot compile for so old a card"
        return [f"CuPy is for CUDA {ours}, which {fault}; pip uninstall cupy-cuda{ours}x, then {remedy}"]
    return []
