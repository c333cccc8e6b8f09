"""What a machine has of the things that sweep needs, and what to install for the rest."""

import importlib
import platform
import socket
from typing import Any

from sweep.device import nvml
from sweep.errors import one_line


def install_advice(missing: str | None, cuda_major: int | None = None) -> str:
    if missing != "cupy":
        return f"install {missing} there" if missing else "run `sweep doctor` to see what it has"
    return f"install CuPy there: {cupy_command(cuda_major)}"


def cupy_command(cuda_major: int | None) -> str:
    if cuda_major:
        return f'pip install "cupy-cuda{min(cuda_major, 13)}x[ctk]"'
    return 'pip install "cupy-cuda13x[ctk]", or cupy-cuda12x for a CUDA 12 driver'


def take_inventory(with_ray: bool = True) -> dict[str, Any]:
    """Creates no CUDA context, so it disturbs no measurement."""
    found: dict[str, Any] = {"host": socket.gethostname(), "python": platform.python_version()}
    found |= {"gpus": nvml.gpu_names(), "driver": nvml.driver_version()}
    for name in ("ray", "numpy", "cupy") if with_ray else ("numpy", "cupy"):
        try:
            found[name] = importlib.import_module(name).__version__
        except Exception as error:
            found[name] = None
            found[f"{name}_error"] = f"{type(error).__name__}: {one_line(error)[:200]}"
    found["cuda_major"] = nvml.driver_cuda_major()
    found["nvrtc"] = None
    if found["cupy"]:
        try:
            found["nvrtc"] = ".".join(map(str, importlib.import_module("cupy").cuda.nvrtc.getVersion()))
        except Exception as error:
            found["nvrtc_error"] = one_line(error)[:200]
    return found


def problems(found: dict[str, Any], has_gpus: bool) -> list[str]:
    """What keeps the machine from running points, each with its remedy."""
    if not has_gpus:
        return []
    if not found["cupy"]:
        return [
            f"CuPy does not import ({found['cupy_error']}); {install_advice('cupy', found['cuda_major'])}"
        ]
    if not found["nvrtc"]:
        return [
            f"NVRTC does not load ({found['nvrtc_error']}); {install_advice('cupy', found['cuda_major'])}"
        ]
    if found["cuda_major"] and int(found["nvrtc"].partition(".")[0]) > found["cuda_major"]:
        return [f"CuPy is for a newer CUDA than the driver; {install_advice('cupy', found['cuda_major'])}"]
    return []
