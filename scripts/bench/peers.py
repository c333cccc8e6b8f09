"""Every speed target, as ratios to peers in the same run on one GPU. Needs PyTorch and JAX besides CuPy."""

import argparse
import sys
import tempfile
from pathlib import Path

import peers_commands
import peers_reduction
import peers_suites
from harness import Harness
from targets import Targets

ON_THE_GPU = {
    "large": peers_reduction.large,
    "ops": peers_reduction.other_ops,
    "sizes": peers_reduction.sizes,
    "teams": peers_reduction.any_teams,
    "transform": peers_suites.transforms,
    "writer": peers_suites.writers,
    "roundtrip": peers_suites.roundtrips,
}


def main() -> int:
    everything = ["commands", *ON_THE_GPU]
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
    for name, section in ON_THE_GPU.items():
        if name in flags.only:
            section(gpu, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
