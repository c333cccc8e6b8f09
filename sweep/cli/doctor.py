"""`sweep doctor` shows what the driver and each node have installed, and what they lack."""

import argparse
from collections.abc import Sequence
from typing import Any

from sweep.cluster.connect.connection import connect
from sweep.cluster.node_inventory import call_on_every_node
from sweep.config.settings import read_config_value
from sweep.device.monitoring import nvml
from sweep.device.monitoring.inventory import (
    OPTIONAL_PACKAGES,
    collect_inventory,
    find_problems,
    install_advice,
    optional_command,
)
from sweep.errors import UsageError
from sweep.version import VERSION


def doctor(argv: Sequence[str]) -> int:
    """Run `sweep doctor`. Return 1 if any machine has a problem, and 0 otherwise."""
    parser = argparse.ArgumentParser("sweep doctor", description="Show what each machine has and lacks.")
    parser.add_argument(
        "address", nargs="?", metavar="cluster.address=ADDRESS", help="default: RAY_ADDRESS, or local"
    )
    key, _, raw = (parser.parse_args(argv).address or "").rpartition("=")
    if key not in ("", "cluster.address"):
        raise UsageError(f"doctor has no key '{key}'; it takes only cluster.address")
    address = read_config_value("cluster.address", raw)
    is_local = address in ("local", "inline")
    gpus = nvml.visible_gpu_count() if is_local else 0
    print(f"sweep {VERSION}, cluster.address={address}")
    problems = _print_inventory("driver", collect_inventory(with_ray=address != "inline"), gpus)
    if is_local and not gpus:
        print("  no NVIDIA GPU is visible, so device=auto runs on the CPU")
    if address == "inline":
        return int(problems > 0)
    with connect(address, 1, gpus) as connection:
        nodes = call_on_every_node(connection, "sweep.device.monitoring.inventory:collect_inventory")
    for node in nodes:
        title = f"node {node['address']}, with {node['gpus']} GPUs for Ray"
        if "failure" in node:
            print(
                f"{title}\n  PROBLEM: {node['failure']}; {install_advice(node.get('missing') or 'Ray and NumPy')}"
            )
            problems += 1
        else:
            problems += _print_inventory(title, node["result"], node["gpus"])
    if address != "local" and not any(node["gpus"] for node in nodes):
        print("no node has a GPU: a run waits for one to join, unless it says device=cpu")
    return int(problems > 0)


def _package_status(name: str, machine: dict[str, Any]) -> str:
    """Describe an optional package: its version, or how to install it."""
    if not machine[name]:
        return "; ".join(filter(None, ("is not installed", optional_command(name, machine))))
    if name == "torch":
        return f"{machine[name]}, " + (
            f"for CUDA {machine['torch_cuda']}" if machine["torch_cuda"] else "without CUDA"
        )
    return str(machine[name])


def _print_inventory(title: str, machine: dict[str, Any], gpus: int) -> int:
    """Print a machine's inventory, and return the number of its problems."""
    labels = {"python": "Python", "ray": "Ray", "numpy": "NumPy", "cupy": "CuPy", "nvrtc": "NVRTC"}
    print(f"{title}: {machine['host']}")
    print(
        "  "
        + ", ".join(f"{label} {machine[key] or 'missing'}" for key, label in labels.items() if key in machine)
    )
    for name, use in OPTIONAL_PACKAGES.items():
        print(f"  optional, for {use}: {name} {_package_status(name, machine)}")
    if machine["gpus"]:
        print(
            f"  {', '.join(machine['gpus'])}; driver {machine['driver']}, for up to CUDA {machine['cuda_major']}"
        )
    elif gpus:
        print("  NVML does not answer, so rows will lack clocks and shared_gpu; pip install nvidia-ml-py")
    problems = find_problems(machine) if gpus else []
    for problem in problems:
        print(f"  PROBLEM: {problem}")
    return len(problems)
