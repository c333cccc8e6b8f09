"""List the warnings that a row can have. The terminal, the page and the manual all use this list."""

from typing import NamedTuple

from sweep.model.columns import Row
from sweep.model.units import failure_reason


class WarningKind(NamedTuple):
    """The cause of a warning and its remedy."""

    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."


_TABLE = {
    "noisy": (
        "the median's interval is wider than asked for",
        "Free the machine of other work, raise stop.max_time, or use repeats=5 to see the spread",
    ),
    "drift": (
        "the times moved while they were sampled",
        "Let the GPU reach a steady temperature, or use repeats=5 to see the spread",
    ),
    "lumpy": (
        "a few runs cost far more than the rest, which the median hides",
        "Go by the mean, which the row's message names",
    ),
    "power_limited": (
        "the GPU's power limit set its clock, so this is the sustained time, and a short burst is faster",
        "That is normal for tensor cores; compare such kernels with baseline.AXIS=VALUE",
    ),
    "throttled": (
        "the GPU slowed its clock for a reason other than its power limit; such samples were taken again "
        "while time allowed",
        "Check its cooling and power supply",
    ),
    "shared_gpu": (
        "another process was on the GPU",
        "Find it with nvidia-smi, end it and measure again",
    ),
    "sharing_unknown": (
        "NVML cannot show who else uses the GPU, as under MPS or MIG",
        "Make sure that nothing else does",
    ),
    "leftover": (
        "an earlier point left something in the process that cannot be undone; the row's message says what",
        "Drop cluster.address=inline, so that such a point is followed by a fresh process",
    ),
    "cache_resident": (
        "the runs found their data in the L2 cache, so a program that does not is slower and may have another winner",
        "Use timer=rotate, unless your program also reuses this data at once",
    ),
    "impossible_rate": (
        "this GPU cannot reach the row's rate; the row's message names the limit",
        "Check that the kernel does all its work, and that bytes_processed and flops count no padding, skipped "
        "work or cache hits",
    ),
    "launch_bound": (
        "launching the work costs as much as doing it; only timer=wall includes that cost",
        "Use a larger size to measure the kernel itself",
    ),
    "unbatched": (
        "too few runs fit between two events to hide the 3 us that these add",
        "Use a larger size or stop.batch, or a kernel that needs no reset",
    ),
    "cold_fallback": (
        "run cannot be timed on copies of its data, so each run was timed alone after a flush, which adds several "
        "microseconds; the row's message says why",
        "Set timer=cold, or make run loop over enough sets of data to exceed the L2 cache",
    ),
    "trace_fallback": (
        "run cannot be replayed from a graph, so its time is the GPU's busy time; the row's message says why",
        "Set timer=trace, or timer=wall to include the gaps between its kernels",
    ),
    "wall_fallback": (
        "the device timers cannot see all of run's work, so the host's clock timed it; "
        "the row's message says why",
        "Launch on the current stream without synchronising, install the extra `trace`, or set timer=wall",
    ),
    "weak_check": (
        "the check proves little; the row's message says why",
        "Give a reference and tolerances that a broken kernel would miss",
    ),
    "cache_changed": (
        "run wrote into data from device.cached, and may be timing a result that it computed once and kept there",
        "Allocate outputs and workspaces outside device.cached",
    ),
    "unpaired": (
        "the point was not timed in alternation with its baseline",
        "The row's message says why",
    ),
    "doubtful_baseline": (
        "the measurement of the baseline, or of a search's default, has a warning, which the row's message names",
        "Fix that before you trust the speed-up",
    ),
    "outdated": (
        "the task, or a file, library or variable that the point used, had changed when the run was last extended",
        "Run the point again with the same out",
    ),
    "reused": (
        "the commit changes nothing that the task uses, so this is a copy of an earlier commit's row",
        "Name the commit alone, as git=HASH, in a new run to measure it",
    ),
    "dropped": (
        "the setting could not beat the best, so it got only a few samples",
        "For a precise time, run it as a plain point into another out",
    ),
    "no_energy": (
        "the GPU has no energy counter that NVML can read, so energy_j is null",
        "Drop energy.time",
    ),
}
WARNINGS = {code: WarningKind(*texts) for code, texts in _TABLE.items()}


def add_note(row: Row, note: str) -> None:
    """Add a line to the row's message."""
    row["message"] = f"{row['message']}\n{note}" if row.get("message") else note


def warn(row: Row, code: str, note: str | None = None) -> None:
    """Add a warning code to the row, and add `note`, if given, to its message."""
    if code not in WARNINGS:
        raise KeyError(code)
    row["warnings"] = list(dict.fromkeys([*row.get("warnings", ()), code]))
    if note:
        add_note(row, note)


def warn_no_speedup(row: Row, failure: Row, is_baseline: bool = True) -> None:
    """Warn that the row has no speed-up, because its baseline, or else its pair, ended with `failure`."""
    subject, status = "the baseline" if is_baseline else "timed together, they", str(failure["status"])
    warn(row, "unpaired", f"no speed-up: {subject} ended as {status}: {failure_reason(failure['message'])}")
    if is_baseline:
        row["baseline_status"] = status
