"""`sweep doctor`: what the driver and each node have, and what to install."""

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
    parser = argparse.ArgumentParser("sweep doctor", description="Show what each machine has and lacks.")
    parser.add_argument(
        "address", nargs="?", metavar="cluster.address=ADDRESS", help="default: RAY_ADDRESS, or local"
    )
    key, _, typed = (parser.parse_args(argv).address or "").rpartition("=")
    if key not in ("", "cluster.address"):
        raise UsageError(f"doctor has no key '{key}'; it takes only cluster.address")
    address = read_config_value("cluster.address", typed)
    is_here = address in ("local", "inline")
    gpus = nvml.visible_gpu_count() if is_here else 0
    print(f"sweep {VERSION}, cluster.address={address}")
    faults = _show("driver", collect_inventory(with_ray=address != "inline"), gpus)
    if is_here and not gpus:
        print("  no NVIDIA GPU is visible, so device=auto runs on the CPU")
    if address == "inline":
        return int(faults > 0)
    with connect(address, 1, gpus) as connection:
        nodes = call_on_every_node(connection, "sweep.device.monitoring.inventory:collect_inventory")
    for node in nodes:
        title = f"node {node['address']}, with {node['gpus']} GPUs for Ray"
        if "failure" in node:
            print(
                f"{title}\n  PROBLEM: {node['failure']}; {install_advice(node.get('missing') or 'Ray and NumPy')}"
            )
            faults += 1
        else:
            faults += _show(title, node["result"], node["gpus"])
    if address != "local" and not any(node["gpus"] for node in nodes):
        print("no node has a GPU: a run waits for one to join, unless it says device=cpu")
    return int(faults > 0)


def _state(name: str, found: dict[str, Any]) -> str:
    """The version of an optional package, or how to get it."""
    if not found[name]:
        return "; ".join(filter(None, ("is not installed", optional_command(name, found))))
    if name == "torch":
        return f"{found[name]}, " + (
            f"for CUDA {found['torch_cuda']}" if found["torch_cuda"] else "without CUDA"
        )
    return str(found[name])


def _show(title: str, found: dict[str, Any], gpus: int) -> int:
    """Print a machine's inventory, and return the number of its problems."""
    labels = {"python": "Python", "ray": "Ray", "numpy": "NumPy", "cupy": "CuPy", "nvrtc": "NVRTC"}
    print(f"{title}: {found['host']}")
    print(
        "  "
        + ", ".join(f"{label} {found[key] or 'missing'}" for key, label in labels.items() if key in found)
    )
    for name, use in OPTIONAL_PACKAGES.items():
        print(f"  optional, for {use}: {name} {_state(name, found)}")
    if found["gpus"]:
        print(f"  {', '.join(found['gpus'])}; driver {found['driver']}, for up to CUDA {found['cuda_major']}")
    elif gpus:
        print("  NVML does not answer, so rows will lack clocks and shared_gpu; pip install nvidia-ml-py")
    faults = find_problems(found) if gpus else []
    for fault in faults:
        print(f"  PROBLEM: {fault}")
    return len(faults)
