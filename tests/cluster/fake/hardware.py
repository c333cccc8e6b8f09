"""Simulated GPUs and nodes, and the `device.fake` through which a task runs on them."""

import uuid
from dataclasses import dataclass, field

import sweep
from sweep.clock import clock

ECC_ERROR = "cudaErrorECCUncorrectable: uncorrectable ECC error encountered"


@dataclass(eq=False)
class FakeGpu:
    """A simulated GPU. A test may change any field during a run."""

    model: str = "Alpha"
    slowdown: float = 1.0  # multiplies every time measured on it
    noise: float = 0.0  # the relative standard deviation of a sample
    fault: str = "none"  # what happens to every point on it; see `FakeDevice.case`
    locked_until_s: float = 0.0  # a process outside Ray holds its lock until then
    is_awaited: bool = False  # such a process waits for its lock, and then holds it for 60 s
    uuid: str = field(default_factory=lambda: f"GPU-{uuid.uuid4()}")


@dataclass(eq=False)
class FakeNode:
    """A simulated node. A test may change any field during a run."""

    host: str
    gpus: list[FakeGpu]
    accelerator: str | None = None  # Ray's label for its GPU model, such as H100
    has_cupy: bool = True
    actors_die_at_start: bool = False
    is_frozen: bool = False  # it answers nothing, but Ray still lists it

    @property
    def resources(self):
        label = {f"accelerator_type:{self.accelerator}": 1.0} if self.accelerator else {}
        return {"GPU": float(len(self.gpus)), **label}


class FakeDevice:
    """The GPU and the process that one job runs on. A task gets it as `device.fake`."""

    def __init__(self, gpu, pid, random):
        self.gpu = gpu
        self.pid = pid
        self.faults = set()  # that the job has met
        self._random = random

    def case(self, seconds=1e-3, set_up_s=0.1, fault="none", **options):
        """Return a case that takes `seconds` for each run on a healthy GPU. `options` go to `sweep.Case`.

        The GPU's fault takes precedence over `fault`. Either is one of: none, error (an exception),
        wrong (a wrong output), crash (the process dies), hang, poison (a broken CUDA context), or
        leak (the process cannot be reused).
        """
        fault = fault if self.gpu.fault == "none" else self.gpu.fault
        assert fault in ("none", "error", "wrong", "crash", "hang", "poison", "leak"), fault
        self.faults.add(fault)
        if fault in ("error", "poison"):
            raise RuntimeError(ECC_ERROR if fault == "error" else "cudaErrorIllegalAddress")
        clock.sleep(set_up_s)

        def measure(count):
            sample_s = seconds * self.gpu.slowdown * self._random.gauss(1, self.gpu.noise)
            clock.sleep(count * sample_s)
            return sample_s

        def run():
            measure(1)
            return 2.0 if fault == "wrong" else 1.0

        return sweep.Case(run, expected=1.0, measure=measure, **options)
