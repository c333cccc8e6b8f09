"""Giving each point of a job its row: together where they can be timed so, and alone where not."""

import gc
import math
from collections.abc import Callable

from sweep.api.case import Skip
from sweep.errors import one_line
from sweep.measure.check.outputs import WrongOutputError
from sweep.measure.interleaving import Alternation, MixedTimersError, NotTogetherError, speedup_columns
from sweep.measure.timer_choice import SpoiledCaseError
from sweep.model.columns import Row
from sweep.model.messages import Request
from sweep.model.numbers import format_bytes
from sweep.model.status import Status
from sweep.model.units import reason
from sweep.model.warnings import warn
from sweep.worker.failure import describe_failure, is_out_of_memory
from sweep.worker.point_run import Entrant, EntrantError, Stage

SPACER_BYTES = 6 * 2**20 + 512  # grows with each round, and moves what is allocated after it
SET_UP_SHARE_OF_TIMEOUT = 0.2  # a side is set up at least four times
DOUBTS_OF_A_BASELINE = ("lumpy", "drift", "throttled", "weak_check", "cache_changed")
NOISE_APART = 0.01  # of a ratio of two separate measurements, beyond what their intervals show


class Contest:
    def __init__(
        self,
        job: Request,
        stage: Stage,
        card_is_warm: Callable[[str], bool],
        dismiss_helpers: Callable[[], bool],
    ) -> None:
        """`card_is_warm` is asked about a task. `dismiss_helpers` says whether there were any."""
        self._job = job
        self._stage = stage
        self._card_is_warm = card_is_warm
        self._dismiss_helpers = dismiss_helpers
        self._has_others_inputs = bool(stage.cache)
        self.entrants = [Entrant(request, stage, place) for place, request in enumerate(job["points"])]
        self._reference = None if job["reference"] is None else self.entrants[job["reference"]]
        self._why_apart: str | None = None
        self._spacer: object = None
        self.poisoned = False
        self.out_of_memory: int | None = None  # the last entrant that failed for that reason

    def run(self) -> None:
        while pending := [entrant for entrant in self.entrants if entrant.row is None]:
            group = pending[:1] if self._why_apart else pending
            try:
                self._time_together(group) if len(group) > 1 else self._time_alone(group[0])
            except MixedTimersError as mixed:
                for entrant in group:
                    if entrant.measurement.timer.name != mixed.fallback.timer:
                        entrant.measurement.fallback = mixed.fallback
            except NotTogetherError as cause:
                self._why_apart = str(cause)
            except EntrantError as failure:
                self._settle(failure.entrant, failure.__cause__ or failure, is_alone=len(group) == 1)
            self._spacer = None
            if self._why_apart:
                self._stage.cache.clear()
            for entrant in group:
                entrant.start_over(entrant.measurement.fallback)
            self._tidy()
        self._compare_what_was_timed_apart()
        self._pass_on_the_baselines_warnings()

    def _time_alone(self, entrant: Entrant) -> None:
        entrant.set_up()
        job = self._job
        with entrant.turn():
            row = entrant.measurement.take_alone(
                self._card_is_warm(entrant.name), job["slow_above_s"], job["checked_runs"]
            )
        entrant.finish(row)

    def _time_together(self, group: list[Entrant]) -> None:
        backend = self._stage.backend
        alternation = Alternation(
            group,
            backend,
            lambda number: self._move_data(group, number),
            lambda: self._card_is_warm(group[0].name),
        )
        alternation.run()
        reference = self._reference if self._reference in group else None
        rows = [alternation.describe(entrant, reference, self._job["checked_runs"]) for entrant in group]
        for entrant, row in zip(group, rows, strict=True):
            entrant.finish(row)

    def _move_data(self, group: list[Entrant], placement: int) -> None:
        stage = self._stage
        if any(
            entrant.longest_set_up_s > SET_UP_SHARE_OF_TIMEOUT * entrant.request["timeout"]
            for entrant in group
        ):
            raise NotTogetherError("setting up again and again would pass the timeout")
        # Cached data that the sides share costs both the same. Data of one side's own must move too.
        if len({entrant.cache_identity for entrant in group}) > 1:
            stage.cache.clear()
        self._spacer = None
        gc.collect()
        stage.backend.frameworks.forget_compiled()
        if placement % 2 == 0:  # within a round the sides trade the blocks that the pools keep
            stage.backend.release_memory()
        if stage.backend.kind == "cuda":
            with group[0].turn():
                self._spacer = stage.backend.xp.empty(placement // 2 * SPACER_BYTES, "u1")

    def _settle(self, entrant: Entrant, error: BaseException, is_alone: bool) -> None:
        """Give an entrant that raised its row, or change what kept it from running."""
        if isinstance(error, SpoiledCaseError):
            entrant.measurement.fallback = error.fallback
        elif isinstance(error, Skip):
            entrant.row = {"status": Status.SKIPPED, "message": str(error)}
        elif isinstance(error, WrongOutputError):
            entrant.row = {"status": Status.WRONG, "message": str(error)}
        elif not is_out_of_memory(error):
            entrant.row = {"status": Status.ERROR, "message": describe_failure(error)}
        elif self._dismiss_helpers() or self._has_others_inputs:  # these may be what took the room
            self._has_others_inputs = False
        elif not is_alone:
            self._why_apart = "the points do not fit in memory together"
        else:
            cause, _, rest = describe_failure(error).partition("\n")
            free = format_bytes(self._stage.backend.free_bytes())
            entrant.row = {"status": Status.ERROR, "message": f"{cause} [{free} free]\n{rest}".rstrip()}
            self.out_of_memory = self.entrants.index(entrant)
        if not isinstance(error, SpoiledCaseError | Skip):
            self._stage.cache.clear()  # a faulty kernel may have written into the shared inputs

    def _tidy(self) -> None:
        """Free the cases' memory. If the CUDA context has broken, that ends the job."""
        gc.collect()
        backend = self._stage.backend
        try:
            backend.synchronize()
            backend.frameworks.forget_compiled()
            backend.release_memory()
        except Exception as error:
            self.poisoned = True
            for entrant in self.entrants:
                if entrant.row is None or entrant.row["status"] != Status.ERROR:
                    entrant.row, entrant.metrics = (
                        {"status": Status.ERROR, "message": describe_failure(error)},
                        {},
                    )

    def _compare_what_was_timed_apart(self) -> None:
        if self._reference is None or (base := self._reference.row) is None:
            return
        for entrant in self.entrants:
            row = entrant.row
            if row is None or row["status"] != Status.OK or "baseline_s" in row:
                continue
            if entrant is self._reference:
                row |= {"speedup": 1.0, "baseline_s": row["median_s"]}
            elif base["status"] != Status.OK:
                warn(
                    row,
                    "unpaired",
                    f"no speed-up: the baseline ended as {base['status']}: {reason(base['message'])}",
                )
            else:
                warn(row, "unpaired", f"timed apart from its baseline: {self._why_apart}")
                row |= _speedup_apart(row, base)

    def _pass_on_the_baselines_warnings(self) -> None:
        """A baseline may have no row of its own to show them."""
        base = (self._reference and self._reference.row) or {}
        doubts = [code for code in base.get("warnings", ()) if code in DOUBTS_OF_A_BASELINE]
        for entrant in self.entrants if doubts else ():
            if entrant.row and entrant.row is not base and "speedup" in entrant.row:
                details = f" ({one_line(base['message'])})" if base["message"] else ""
                warn(entrant.row, "doubtful_baseline", f"the baseline has {', '.join(doubts)}{details}")


def _speedup_apart(row: Row, base: Row) -> Row:
    if row["timer"] != base["timer"] or min(row["median_s"], base["median_s"]) <= 0:
        return {}
    widths = [(one["ci_high_s"] - one["ci_low_s"]) / 2 / one["median_s"] for one in (row, base)]
    reach = math.hypot(*widths, 2 * NOISE_APART)
    return {
        "baseline_s": base["median_s"],
        **speedup_columns(math.log(base["median_s"] / row["median_s"]), reach),
    }
