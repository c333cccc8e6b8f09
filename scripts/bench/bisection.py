"""Measure how often, and how quickly, `sweep bisect` finds a slowdown of 1% among 64 commits."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import ROOT
from targets import Targets

COMMITS, LIMIT_S = 64, 60.0
TASK = """
from pathlib import Path

import sweep

@sweep.task
def copy(device, n: int = 2**23):
    source = device.cached("source", lambda: device.xp.ones((n + n // 64, 4), "f4"))
    target = device.xp.empty_like(source)
    kernel = device.kernel(Path("kernels/copy.cu"), "copy")
    return sweep.Case(run=lambda: kernel((len(source) // 256,), (256,), (source, target, n)))
"""
# Every commit changes this file, so each must be compiled.
KERNEL = """// version {version}
extern "C" __global__ void copy(const float4* source, float4* target, long long n) {{
  long long index = blockIdx.x * 256LL + threadIdx.x;
  if (index < n * {percent} / 100) target[index] = source[index];
}}
"""


def make_repository(folder: Path, culprit: int) -> list[str]:
    """Write a history in which the kernel copies 1% more from commit `culprit` on. Return the hashes."""

    def git(*arguments: str, text: str = "") -> str:
        command = ["git", "-C", str(folder), *arguments]
        return subprocess.run(command, input=text, check=True, capture_output=True, text=True).stdout

    def data(text: str) -> str:
        return f"data {len(text)}\n{text}\n"

    commits = (
        f"commit refs/heads/main\ncommitter A <a@example.com> {1_700_000_000 + number} +0000\n"
        f"{data(f'Change {number}')}M 644 inline bench/stream.py\n{data(TASK)}M 644 inline kernels/copy.cu\n"
        + data(KERNEL.format(version=f"{folder.name} {number}", percent=100 + (number >= culprit)))
        for number in range(COMMITS + 1)
    )
    git("init", "--initial-branch=main")
    git("fast-import", text="".join(commits))
    git("reset", "--hard")
    return git("rev-list", "--reverse", "main").split()


def bisect(culprit: int, overrides: list[str]) -> tuple[bool, float]:
    """Run the command in a new process, and return whether it named the culprit and how many seconds it took."""
    with tempfile.TemporaryDirectory() as folder:
        hashes = make_repository(Path(folder), culprit)
        command = [
            sys.executable,
            "-m",
            "sweep",
            "bisect",
            hashes[0],
            "main",
            "task=bench/stream.py",
            *overrides,
        ]
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        began = time.perf_counter()
        done = subprocess.run(
            command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
        )
        seconds = time.perf_counter() - began
    is_found = f"The first slower commit is {hashes[culprit]}" in done.stdout
    details = [line for line in done.stdout.splitlines() if "its parent" in line]
    print(
        f"commit {culprit}, {seconds:.1f} s:",
        *(details if is_found else [done.stdout, done.stderr]),
        flush=True,
    )
    return is_found, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the planted commits")
    parser.add_argument("overrides", nargs="*", help="for the command, such as cluster.address=inline")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    results = [bisect(rng.randint(1, COMMITS), options.overrides) for _ in range(options.tries)]
    targets = Targets()
    found = sum(is_found and seconds < LIMIT_S for is_found, seconds in results)
    targets.show("found in under 60 s, %", 100 * found / len(results), at_least=95, note=f"of {len(results)}")
    targets.show("the longest try, s", max(seconds for _, seconds in results))
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
