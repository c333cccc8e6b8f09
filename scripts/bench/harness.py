"""Measuring cases in this process, for benchmark scripts and tests."""

import os
import statistics
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = map(str, [ROOT, *(path.parent for path in (ROOT / "tasks").rglob("*.py"))])

import sweep  # noqa: E402
from sweep.device.memory.input_cache import InputCache  # noqa: E402
from sweep.measure.benchmark import Benchmark  # noqa: E402
from sweep.measure.side import Side  # noqa: E402
from sweep.measure.stop import StopRule, make_stop_rule  # noqa: E402
from sweep.model.columns import Row  # noqa: E402
from sweep.process_options.tracker import GPU_ENVIRONMENT_DEFAULTS  # noqa: E402
from sweep.worker.worker import make_backend  # noqa: E402

SPIN = """
extern "C" __global__ void spin(long long ns) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  for (now = start; now - start < ns;) asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
}
"""


def stop_rule(name: str = "precision", **settings: Any) -> StopRule:
    """Return the stop rule of that name from conf/stop/, with the given values changed."""
    return make_stop_rule(yaml.safe_load((ROOT / "conf" / "stop" / f"{name}.yaml").read_text()) | settings)


class Harness:
    """An open device on which cases are measured, without a worker or Ray."""

    def __init__(self, kind: str = "cuda") -> None:
        self.backend = make_backend(kind)
        if kind == "cuda":
            os.environ.update({**GPU_ENVIRONMENT_DEFAULTS, **os.environ})
        self.backend.open()
        self._cache = InputCache(8 * 2**30)
        self.device = sweep.Device(self.backend, self._cache, "script", 42)
        self._was_busy = False

    def measure(
        self, case: sweep.Case, timer: str = "hot", rule: StopRule | None = None, verify: str = "ends"
    ) -> Row:
        return self.measure_task(lambda device: case, timer, rule, verify)

    def measure_task(
        self,
        task: Callable[[sweep.Device], sweep.Case],
        timer: str = "hot",
        rule: StopRule | None = None,
        verify: str = "ends",
    ) -> Row:
        """Call the task with this harness's device, and return the row of its case."""
        side = Side(
            lambda: task(self.device), self.backend, rule or stop_rule(), timer, verify, cache=self._cache
        )
        (row,) = Benchmark([side], gpu_is_warm=lambda side: self._was_busy).run()
        self._was_busy = self.backend.kind == "cuda"
        return row

    def interleaved(
        self,
        cases: Mapping[str, sweep.Case],
        timer: str = "hot",
        rounds: int = 3,
        rule: StopRule | None = None,
    ) -> dict[str, float]:
        """Time the cases in turn and return their median seconds. Each must be verified and timed by `timer`."""
        times: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(rounds):
            for name, case in cases.items():
                row = self.measure(case, timer, rule)
                if not row["verified"] or row["timer"] != timer:
                    raise RuntimeError(f"{name} was not verified under {timer}: {row['message']}")
                times[name].append(row["median_s"])
        return {name: statistics.median(seconds) for name, seconds in times.items()}

    def spin_kernel(self, seconds: float) -> Any:
        """Return a function that launches a kernel of known duration."""
        kernel, arguments = self.device.kernel(SPIN, "spin"), (self.device.xp.int64(seconds * 1e9),)
        return lambda: kernel((1,), (1,), arguments)
