"""Checking on the driver that each side of a finished job ran the code of its own version."""

import logging
from collections.abc import Sequence

from sweep.model.columns import Row
from sweep.model.job import Job
from sweep.model.messages import Outcome
from sweep.model.status import ABSENT, Status
from sweep.model.units import printable
from sweep.model.versions import Sources
from sweep.model.warnings import add_note, warn
from sweep.taskfile.versions.shared_code import failure_hints, shared_code, unavailable
from sweep.taskfile.versions.task_version import TaskVersion

_SPEEDUP_COLUMNS = ("speedup", "speedup_low", "speedup_high", "baseline_s")

log = logging.getLogger(__name__)


class VersionChecks:
    """Removes the results of sides that ran another tree's code, and explains failures that git has caused."""

    def __init__(self) -> None:
        self._reported: set[str] = set()

    def check(self, job: Job, outcomes: Sequence[Outcome]) -> None:
        """Amend the rows of a job whose points have versions, and record what each version used."""
        baseline = job.baseline and job.baseline.version
        for point, outcome in zip(job.points, outcomes, strict=True):
            version, row, sources = point.version, outcome["row"], outcome.get("sources", [])
            assert isinstance(version, TaskVersion)
            assert baseline is None or isinstance(baseline, TaskVersion)
            for side, used in zip((version, baseline), sources, strict=False):
                if side:
                    side.record_use(used)
            if row["status"] == ABSENT:
                row["status"] = Status.SKIPPED.value
            elif row["status"] == Status.ERROR:
                self._add_hint(row, version)
            elif row["status"] == Status.OK and baseline and baseline.tree is not version.tree:
                self._check_pair(row, version, baseline, sources)
            elif row["status"] == Status.OK and (reason := shared_code(version, sources[0], version.other)):
                outcome["row"], outcome["metrics"] = _as_error(row, self._report(reason)), {}
            for side in filter(None, (version, baseline)):
                if message := outcome["row"].get("message"):
                    outcome["row"]["message"] = side.with_short_paths(message)

    def _check_pair(
        self, row: Row, version: TaskVersion, baseline: TaskVersion, sources: Sequence[Sources]
    ) -> None:
        """Remove a row's speed-up if either side ran code of another tree, or the baseline lacked a file."""
        if row.get("baseline_status") == Status.ERROR:
            self._add_hint(row, baseline)
        if "speedup" not in row:
            return
        own, theirs = sources
        # Sides that build a program at one path both run the later build.
        own = own | {"built": [path for path in own["built"] if path not in theirs["programs"]]}
        reasons = (
            shared_code(side, used, other)
            for side, used, partner in ((baseline, theirs, version), (version, own, baseline))
            for other in dict.fromkeys([partner.tree, side.other])
        )
        wanted = filter(None, map(version.path_in_tree, own["files"]))
        if reason := next(filter(None, reasons), None) or unavailable(baseline, wanted):
            for column in _SPEEDUP_COLUMNS:
                row.pop(column, None)
            earlier, row["message"] = row["message"], None
            warn(row, "unpaired", f"no speed-up: {self._report(reason)}")
            if earlier:
                add_note(row, earlier)

    def _add_hint(self, row: Row, version: TaskVersion) -> None:
        """Add to a failure's message the file that git could not supply, if there seems to be one."""
        if hint := next(failure_hints(version, row["message"] or ""), None):
            add_note(row, self._report(hint))

    def _report(self, reason: str) -> str:
        """Log a reason the first time that it occurs, and return it."""
        if reason not in self._reported:
            self._reported.add(reason)
            log.warning("%s", printable(reason))
        return reason


def _as_error(row: Row, message: str) -> Row:
    """Return an error row in place of a measured one, with the columns that say where and when it ran."""
    kept = ("started_at", "elapsed_s", "attempts", "device", "host", "gpu_name", "gpu_uuid", "driver_version")
    return {name: row[name] for name in kept if name in row} | {
        "status": Status.ERROR.value,
        "message": message,
    }
