"""One `sweep tune` from start to finish: a run with the tuning source, and then its best.json."""

import pyarrow as pa
import pyarrow.compute as pc

from sweep.analysis.best import find_best
from sweep.analysis.ranking import Ranking
from sweep.engine.invocation import Invocation
from sweep.engine.resume import StoredRows
from sweep.engine.run import Run
from sweep.engine.tuning.autotune_source import AutotuneSource
from sweep.engine.tuning.lookup import BEST_FILE
from sweep.engine.tuning.problem_records import ProblemRecords
from sweep.engine.tuning.tuner import Tuner
from sweep.errors import UsageError
from sweep.report.winners_file import update_winners
from sweep.results.ownership import require_replaceable


class TuningRun:
    """Runs the search for every problem, and writes the winners to best.json."""

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self.run = Run(invocation, self._make_source)
        self.rankings: list[Ranking] = []  # of every problem in the folder
        self.stored_winners = 0  # in best.json, with those of earlier commands

    @property
    def tuners(self) -> list[Tuner]:
        return list(self._source.rows)

    @property
    def unsearched(self) -> list[str]:
        """Return a sentence for each problem in which no autotuned kernel was found."""
        return self._source.unsearched

    def execute(self) -> None:
        """Run the unfinished searches, and store the new winners. The other entries of best.json are kept."""
        if self._invocation.out:
            require_replaceable(self._invocation.out / BEST_FILE)
        self.run.execute()
        if self.unsearched and not self.tuners:
            raise UsageError(self.unsearched[0])
        self.rankings = find_best(self._rows_of_current_source(self.run.table))
        solved = {tuner.record for tuner in self.tuners if tuner.winner}
        new = [one for one in self.rankings if one.winner and solved.intersection(one.winner.problems)]
        self.stored_winners = update_winners(self.run.path / BEST_FILE, self.rankings, new)

    def _make_source(self, invocation: Invocation, stored: StoredRows) -> AutotuneSource:
        records = ProblemRecords(self.run.path, invocation.kind, invocation.plan.settings.tune.by)
        self._source = AutotuneSource(invocation.plan, stored.rows(), records, stored.calibration)
        return self._source

    def _rows_of_current_source(self, table: pa.Table) -> pa.Table:
        """Drop the rows from earlier versions of the tasks' source.

        A search of an edited task tries other settings, so it does not replace the old rows as a grid does.
        """
        for name, loaded in self._invocation.plan.tasks.items():
            table = table.filter((pc.field("task") != name) | (pc.field("source_hash") == loaded.source_hash))
        return table
