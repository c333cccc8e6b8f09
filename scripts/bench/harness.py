"""The harness without Ray, for scripts and tests that time cases of their own beside ours."""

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
from sweep.measure.check.case_checks import CaseChecks  # noqa: E402
from sweep.measure.measurement import Measurement  # noqa: E402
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
    return make_stop_rule(yaml.safe_load((ROOT / "conf" / "stop" / f"{name}.yaml").read_text()) | settings)


class Harness:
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
        checks = CaseChecks(self.backend, self._cache, verify)
        with checks.setting_up():
            case = task(self.device)
        measurement = Measurement(self.backend, timer, rule or stop_rule(), verify)
        measurement.begin(case, checks)
        row = measurement.measure_alone(self._was_busy)
        self._was_busy = self.backend.kind == "cuda"
        return row

    def interleaved(
        self,
        cases: Mapping[str, sweep.Case],
        timer: str = "hot",
        rounds: int = 3,
        rule: StopRule | None = None,
    ) -> dict[str, float]:
        """Each case's median seconds. Fails unless every one was verified and timed by `timer`."""
        times: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(rounds):
            for name, case in cases.items():
                row = self.measure(case, timer, rule)
                if not row["verified"] or row["timer"] != timer:
                    raise RuntimeError(f"{name} was not verified under {timer}: {row['message']}")
                times[name].append(row["median_s"])
        return {name: statistics.median(seconds) for name, seconds in times.items()}

    def spin_kernel(self, seconds: float) -> Any:
        """A function that launches a kernel of known duration."""
        kernel, arguments = self.device.kernel(SPIN, "spin"), (self.device.xp.int64(seconds * 1e9),)
        return lambda: kernel((1,), (1,), arguments)
