"""List a machine's GPUs and packages, and give the commands that install what is missing."""

import importlib
import importlib.util
import platform
import re
import runpy
import socket
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from sweep.device.compiler.library import find_nvcc
from sweep.device.monitoring import nvml
from sweep.errors import one_line

OLDEST_GPU_FOR_CUDA_13 = 75  # as in scripts/environment
OLDEST_CUPY, TOO_NEW_CUPY = "14", "14.4"  # as in the extras of pyproject.toml
OPTIONAL_PACKAGES = {
    "cuda-bindings": "timer=hot and timer=cold",
    "ml_dtypes": "bfloat16 and float8",
    "nvcc": "device.library",
    "cupti-python": "timer=trace",
    "torch": "tasks in PyTorch or Triton",
}
# The wheels of CUDA 13. Even a CuPy for CUDA 12 loads these if it finds them.
_LIBRARIES = ("cuda-nvrtc", "cuda-runtime", "cublas", "cufft", "curand", "cusolver", "cusparse", "nvjitlink")
# What to ask pip for, by CUDA's major version. A bare name would get the build for the newest CUDA.
_REQUIREMENTS = {
    "cuda-bindings": {12: "cuda-bindings>=12.8,<13", 13: "cuda-bindings>=12.8,<14"},
    "cupti-python": {12: "cupti-python>=12.8,<13", 13: "cupti-python>=13,<14"},
    "torch": {12: "torch>=2.6,<2.11", 13: "torch>=2.11"},
}


def install_advice(missing: str | None, cuda_major: int | None = None) -> str:
    """Return the remedy for a node that cannot import the module `missing`."""
    if missing != "cupy":
        return f"install {missing} there" if missing else "run `sweep doctor` to see what it has"
    return f"install CuPy there: {cupy_command(cuda_major)}"


def cupy_command(cuda_major: int | None, with_libraries: bool = True) -> str:
    """Return the pip command that installs CuPy for this CUDA version, optionally with NVIDIA's libraries."""
    major, extra = min(cuda_major or 13, 13), "[ctk]" * with_libraries
    command = f'pip install "cupy-cuda{major}x{extra}>={OLDEST_CUPY},<{TOO_NEW_CUPY}"'
    return (
        command if cuda_major else f"{command}, or cupy-cuda12x for a CUDA 12 driver or a GPU older than a T4"
    )


def optional_command(name: str, found: dict[str, Any]) -> str | None:
    """Return the pip command that installs one of OPTIONAL_PACKAGES for the machine's CUDA, or None if pip cannot."""
    if name not in _REQUIREMENTS:
        return None if name == "nvcc" else f"pip install {name}"
    major = min(filter(None, (found["supported_cuda_major"], _major(found["nvrtc"]), 13)))
    wanted = [_REQUIREMENTS[name].get(major)]
    if name == "cupti-python" and found["torch_cuda"]:  # or pip would replace the CUPTI that PyTorch pins
        wanted.append("torch>=2.8,<2.10" if major == 12 else f"torch=={found['torch']}")
    return "pip install " + " ".join(f'"{one}"' for one in wanted) if major >= 12 else None


def supported_cuda_major() -> int | None:
    """Return the newest CUDA major version that supports both this machine's driver and all its GPUs."""
    driver, oldest = nvml.driver_cuda_major(), nvml.oldest_compute_capability()
    return min(driver, 12) if driver and oldest and oldest < OLDEST_GPU_FOR_CUDA_13 else driver


def collect_inventory(with_ray: bool = True) -> dict[str, Any]:
    """Return this machine's GPUs and versions. It creates no CUDA context, so it disturbs no measurement."""
    found: dict[str, Any] = {"host": socket.gethostname(), "python": platform.python_version()}
    found |= {"gpus": nvml.gpu_names(), "driver": nvml.driver_version()}
    found |= {"cuda_major": nvml.driver_cuda_major(), "supported_cuda_major": supported_cuda_major()}
    found |= {name: _version(name) for name in OPTIONAL_PACKAGES} | {
        "nvcc": _nvcc(),
        "torch_cuda": _torch_cuda(),
    }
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


def _torch_cuda() -> str | None:
    """Return the CUDA version that PyTorch was built for, without the slow import of PyTorch."""
    with suppress(Exception):
        spec: Any = importlib.util.find_spec("torch")
        return runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"]  # type: ignore[no-any-return]
    return None


def _major(version: str | None) -> int:
    return int((version or "0").partition(".")[0])


def _version(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return None


def find_problems(found: dict[str, Any]) -> list[str]:
    """Return a message, with its remedy, for each thing in an inventory that prevents running on the GPUs."""
    supported, problems = found["supported_cuda_major"], _cupy_problems(found)
    if supported and _major(found["cuda-bindings"]) > found["cuda_major"]:
        remedy = optional_command("cuda-bindings", found)
        problems.append(
            f"cuda-bindings {found['cuda-bindings']} needs a newer driver; {remedy or 'update it'}"
        )
    if supported and _major(found["torch_cuda"]) > supported:
        remedy = optional_command("torch", found) or "update the driver"
        problems.append(f"PyTorch is for CUDA {found['torch_cuda']}, which this machine cannot use; {remedy}")
    return problems


def _cupy_problems(found: dict[str, Any]) -> list[str]:
    supported = found["supported_cuda_major"]
    # A PyTorch for the same CUDA has brought NVIDIA's libraries, in the versions that it pins.
    has_libraries = bool(supported) and _major(found["torch_cuda"]) == supported
    remedy = f"install CuPy there: {cupy_command(supported, with_libraries=not has_libraries)}"
    if not found["cupy"]:
        return [f"CuPy does not import ({found['cupy_error']}); {remedy}"]
    if not found["nvrtc"]:
        return [f"NVRTC does not load ({found['nvrtc_error']}); {install_advice('cupy', supported)}"]
    cupy_cuda_major = _major(found["nvrtc"])
    if supported and cupy_cuda_major > supported:
        cause = (
            "the driver cannot run"
            if cupy_cuda_major > found["cuda_major"]
            else "cannot compile for so old a GPU"
        )
        newer = " ".join([f"cupy-cuda{cupy_cuda_major}x", *(f"nvidia-{name}" for name in _LIBRARIES)])
        return [f"CuPy uses CUDA {cupy_cuda_major}, which {cause}; pip uninstall {newer}, then {remedy}"]
    oldest, release, too_new = (
        tuple(map(int, re.findall(r"\d+", version)[:2]))
        for version in (OLDEST_CUPY, found["cupy"], TOO_NEW_CUPY)
    )
    if not oldest <= release < too_new:
        return [
            f"sweep does not support CuPy {found['cupy']}; {cupy_command(cupy_cuda_major, with_libraries=False)}"
        ]
    return []
