"""Recording in a run's plan the axes and the objective with which each problem was tuned."""

from pathlib import Path

from sweep.model.job import GpuGroup
from sweep.results.plan_file import PlanFile
from sweep.results.tuned_problems import PLAY_OFF, TunedProblem, as_labels, play_off_over
from sweep.space.problem import Problem


class ProblemRecords:
    """Keeps the list of tuned problems in the run's plan file up to date."""

    def __init__(self, folder: Path, device: str, by: str | None) -> None:
        self._folder, self._device, self._by = folder, device, by
        self._stored = PlanFile(folder).problems
        self._records = list(self._stored)
        self._earlier = list(self._stored)
        self._slowdowns = {one.key: one.slowdowns for one in self._stored}

    def describe(self, problem: Problem, gpu_group: GpuGroup) -> TunedProblem:
        """Build the record of how a problem is tuned on a GPU group."""
        conditions = {"timer_requested": problem.timer, "device": self._device, "pinned_to": gpu_group}
        over = tuple(problem.space.candidates)
        fixed = as_labels({**problem.axes, **conditions})
        slowdowns = self._slowdowns.get((problem.task, fixed), ())
        variant = self._play_off_variant(problem, over)
        return TunedProblem(problem.task, over, self._by, variant, fixed, slowdowns)

    def start(self, record: TunedProblem, was_played_off: bool) -> None:
        """Add the record of a new problem.

        A problem tuned before keeps its old record until it has a new winner.
        """
        keys = [record.key, *[(record.task, None)] * was_played_off]  # format 2 has one record for the task
        if not any(one.key in keys and one.over == record.over for one in self._earlier):
            self._records.append(record)

    def finish(self, record: TunedProblem) -> None:
        """Replace the record of a problem that has a new winner."""
        if [one for one in self._records if one.key == record.key] != [record]:
            self._records = [*(one for one in self._records if one.key != record.key), record]

    def save(self) -> None:
        """Write the records to the plan file if they have changed."""
        if self._records != self._stored:
            PlanFile(self._folder).record_problems(self._records)
            self._stored = list(self._records)

    def _play_off_variant(self, problem: Problem, over: tuple[str, ...]) -> str:
        """Choose the `settings_variant` of the problem's play-off rows.

        A point has one row for each variant, so searches that can share a finalist need different variants.
        """
        others = [one for one in self._earlier if one.task == problem.task]
        for other in (one for one in others if one.over == over):
            return other.play_off
        may_overlap = any(
            other.fixed is None or problem.axes.keys() & other.over or dict(other.fixed).keys() & over
            for other in others
        )
        return play_off_over(over) if may_overlap else PLAY_OFF
