"""Check every speed target against other libraries in one run on one GPU. Needs PyTorch, JAX and CuPy."""

import argparse
import sys
import tempfile
from pathlib import Path

import peers_commands
import peers_reduction
import peers_suites
from harness import Harness
from targets import Targets

GPU_SECTIONS = {
    "large": peers_reduction.large,
    "ops": peers_reduction.other_ops,
    "sizes": peers_reduction.sizes,
    "teams": peers_reduction.any_teams,
    "transform": peers_suites.transforms,
    "writer": peers_suites.writers,
    "roundtrip": peers_suites.roundtrips,
}


def main() -> int:
    everything = ["commands", *GPU_SECTIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument("--keep", type=Path, help="a new folder for the commands' runs")
    flags = parser.parse_args()
    targets = Targets()
    if "commands" in flags.only:  # first, while this process is not yet on the GPU
        with tempfile.TemporaryDirectory() as folder:
            peers_commands.commands((flags.keep or Path(folder)).absolute(), targets)
    gpu = Harness()
    print(gpu.backend.identity())
    for name, section in GPU_SECTIONS.items():
        if name in flags.only:
            section(gpu, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
