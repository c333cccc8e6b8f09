"""Corrects the times of one search for the differences between the GPUs that measured them."""

from sweep.engine.calibrating_source import Calibration
from sweep.model.point import Setting
from sweep.results.tuned_problems import TunedProblem


class GpuCorrection:
    """Divides each setting's time by its GPU's slowdown. The slowdowns change only when `update` is called."""

    def __init__(self, calibration: Calibration, record: TunedProblem) -> None:
        """Start with the slowdowns of the stored search, so that a resumed one chooses the same finalists."""
        self._calibration, self._task = calibration, record.task
        self.slowdowns = dict(record.slowdowns)
        self._measured: dict[Setting, tuple[float, str]] = {}
        self._gpus: set[str] = set()

    def add(self, setting: Setting, time_s: float, gpu: str) -> float:
        """Record a setting's measured time, and return the corrected one."""
        self._measured[setting] = time_s, gpu
        self._gpus.add(gpu)
        return time_s / self.slowdowns.get(gpu, 1)

    @property
    def is_pending(self) -> bool:
        """Whether a running calibration job may link GPUs of this search that are not linked yet."""
        if len(self._gpus) < 2 or not self._calibration.running:
            return False
        return not self._calibration.speeds.overall.links.are_linked(self._gpus)

    def update(self) -> dict[Setting, float]:
        """Take the latest slowdowns. If they have changed, return every setting's corrected time."""
        if len(self._gpus) < 2:
            return {}
        offsets = self._calibration.speeds.offsets(self._task, self._gpus)
        slowdowns = {gpu: offsets.slowdown(gpu) for gpu in sorted(self._gpus)}
        if slowdowns == self.slowdowns:
            return {}
        self.slowdowns = slowdowns
        return {setting: time_s / slowdowns[gpu] for setting, (time_s, gpu) in self._measured.items()}
