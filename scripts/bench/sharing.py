"""Check how soon a sweep shares its GPUs, on real Ray nodes on loopback with declared GPUs.

    python scripts/bench/sharing.py [sweep] [client] [tasks] [pack] [spread] [embedded]

It needs no GPU, and takes about five minutes. While one sweep holds all four GPUs, another user arrives: a
second sweep, tasks of one GPU each, or a strict placement group of two GPUs. With `client`, both sweeps connect
through ray://. With `embedded`, each sweep starts its own Ray on the same four GPUs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from targets import Targets

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = map(str, [ROOT, ROOT / "tests"])

from cluster.loopback import FAKE_MODULES, Cluster, saved_rows, wait_until  # type: ignore[import-not-found]  # noqa: E402

PARTS = ("sweep", "client", "tasks", "pack", "spread", "embedded")
GPUS, POINT_S, STEADY_S = 4, 2.0, 30.0
TASK = """
import json, os, time
import sweep

@sweep.task
def logged(device, user: str, i: int):
    with open({log!r}, "a") as log:
        print(json.dumps([user, os.getpid(), time.time()]), file=log)
    time.sleep({point_s})
    return sweep.Case(run=lambda: None)
"""
WITH_DECLARED_GPUS = f"""
import sys
from sweep.cli.main import main
from sweep.device.monitoring import nvml
nvml.visible_gpu_count = lambda: {GPUS}
sys.exit(main(sys.argv[1:]))
"""
COLLEAGUE = """
import json, os, sys, time
import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

address, kind, path = sys.argv[1:]
ray.init(address)

@ray.remote(num_gpus=1, num_cpus=0)
def work():
    while True:
        with open(path, "a") as log:
            print(json.dumps(["second", os.getpid(), time.time()]), file=log)
        time.sleep(1)

if kind != "tasks":
    group = placement_group([{"GPU": 1}] * 2, strategy=f"STRICT_{kind.upper()}")
    work = work.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group))
ray.get([work.remote() for _ in range(8)])
"""


class Scenario:
    """Starts the users of one cluster, and sees from their log how many GPUs each works on."""

    def __init__(self, cluster: Any, folder: Path) -> None:
        self._cluster, self._folder, self._log = cluster, folder, folder / "starts"
        folder.mkdir()
        self._log.touch()
        (folder / "logged.py").write_text(TASK.format(log=str(self._log), point_s=POINT_S))

    def sweep(self, user: str, address: str) -> Any:
        grid = ("task=logged.py", f"user={user}", "i=range(0,2000)", f"out={user}")
        if address == "local":
            gpus = ",".join(f"Alpha/sharing-{index}" for index in range(GPUS))
            arguments = ("-m", *grid, "timer=wall", "stop=count")
            return self._python(
                WITH_DECLARED_GPUS, *arguments, FAKE_GPUS=gpus, PYTHONPATH=f"{ROOT}:{FAKE_MODULES}"
            )
        return self._cluster.measure(*grid, cwd=self._folder, address=address, stderr=subprocess.DEVNULL)

    def colleague(self, kind: str) -> Any:
        return self._python(COLLEAGUE, self._cluster.address, kind, str(self._log))

    def _python(self, program: str, *arguments: str, **variables: str) -> Any:
        environment = self._cluster.driver_environment(
            **self._cluster.process_tree().environment, **variables
        )
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(
            [sys.executable, "-c", program, *arguments], cwd=self._folder, env=environment, **quiet
        )

    def processes(self, since: float) -> Counter[str]:
        """Count each user's processes that have started work since then."""
        starts = map(json.loads, self._log.read_text().split("\n")[:-1])
        return Counter(user for user, _ in {(user, pid) for user, pid, at in starts if at > since})

    def seconds_until(self, condition: Callable[[Counter[str]], bool]) -> float:
        began = time.time()
        wait_until(
            lambda: condition(self.processes(max(began, time.time() - 3 * POINT_S))), "it holds", limit_s=200
        )
        return time.time() - began


def measure(cluster: Any, folder: Path, part: str, targets: Targets) -> None:
    scenario = Scenario(cluster, folder)
    address = (
        cluster.client_address if part == "client" else "local" if part == "embedded" else cluster.address
    )
    first = scenario.sweep("first", address)
    scenario.seconds_until(lambda working: working["first"] == GPUS)
    second = (
        scenario.colleague(part) if part in ("tasks", "pack", "spread") else scenario.sweep("second", address)
    )
    share_s = scenario.seconds_until(lambda working: working["second"] >= GPUS // 2)
    targets.show(f"{part}: seconds from its command to half the GPUs", share_s, at_most=60)
    shared_at = time.time()
    time.sleep(STEADY_S)
    replaced = scenario.processes(shared_at).total() - GPUS
    targets.show(f"{part}: processes replaced in the next {STEADY_S:g} s", replaced, at_least=0, at_most=0)
    second.terminate()
    again_s = scenario.seconds_until(lambda working: working["first"] == GPUS)
    targets.show(f"{part}: seconds until the first has every GPU again", again_s, at_most=60)
    first.terminate()
    for process in (first, second):
        process.communicate()
    lost = sum((row["status"], row["attempts"]) != ("ok", 1) for row in saved_rows(folder / "first"))
    targets.show(f"{part}: points that failed or ran again", lost, at_most=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []])
    parts, targets = parser.parse_args().parts or PARTS, Targets()
    with tempfile.TemporaryDirectory() as folder, closing(Cluster(Path(folder) / "bytecode")) as cluster:
        cluster.start_head(["Alpha/0", "Alpha/1"], with_services="client" in parts)
        cluster.wait_for(cluster.add_node(["Alpha/2", "Alpha/3"]))
        for part in parts:
            measure(cluster, Path(folder) / part, part, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
