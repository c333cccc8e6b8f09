"""List the built-in columns. The schema, the terminal, the page, the exports and the manual all use this list."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

Row = dict[str, Any]

KEY_PREFIX = "sweep."
MAX_PRINTED = 4000


@dataclass(frozen=True)
class Column:
    """The definition of one built-in column of the results."""

    name: str
    kind: str
    meaning: str
    unit: str = ""
    title: str = ""  # the heading, if the name is not a good one
    since: int = 1  # the format version that added it

    @property
    def heading(self) -> str:
        return self.title or self.name

    @cached_property
    def key(self) -> str:
        """Return the internal name. Columns added after format 1 get a prefix, as a user's may have their name."""
        return self.name if self.since == 1 else f"{KEY_PREFIX}{self.name}"


# In a table the axes come after `task`, and the tasks' metrics last.
_IN_ORDER = (
    Column("task", "text", "the task's name"),
    Column("repeat", "int", "which independent measurement of the point, from 0"),
    Column("point_id", "text", "identifies the task, the axes and the requested timer"),
    Column("status", "text", "`ok`, `wrong`, `error`, `crashed`, `timeout` or `skipped`"),
    Column("message", "text", "why the row is not `ok`, or more on its warnings"),
    Column(
        "printed",
        "text",
        f"the last {MAX_PRINTED:,} characters that the point printed, also before a crash or a hang; in a pair or a "
        "play-off, that all its points printed",
        since=3,
    ),
    Column("verified", "bool", "whether the run's own work was checked"),
    Column("warnings", "texts", "[codes](measuring.md#warnings)"),
    Column("median_s", "float", "median time of one `run()`; can be 0", unit="s", title="time"),
    Column("mean_s", "float", "mean of the samples", unit="s", title="mean"),
    Column("min_s", "float", "fastest sample", unit="s", title="fastest"),
    Column("max_s", "float", "slowest sample", unit="s", title="slowest"),
    Column(
        "stddev_s",
        "float",
        "standard deviation of the samples; null for one sample",
        unit="s",
        title="deviation",
    ),
    Column(
        "ci_low_s",
        "float",
        "low end of the median's 95% interval; with fewer than 6 samples, the fastest",
        unit="s",
        title="low",
    ),
    Column(
        "ci_high_s",
        "float",
        "high end of that interval; with fewer than 6 samples, the slowest",
        unit="s",
        title="high",
    ),
    Column(
        "samples_s",
        "floats",
        "time of one `run()` in each sample, in the order taken; thinned to 1,000, while the statistics "
        "use all",
        unit="s",
        title="samples",
    ),
    Column("iterations", "int", "timed calls of `run()` in all"),
    Column(
        "timer",
        "text",
        "the timer really used: `hot`, `rotate`, `cold`, `trace`, `wall`, or `self` for a task that times itself",
        title="timer used",
    ),
    Column("timer_requested", "text", "the timer asked for", title="timer"),
    Column("stop_rule", "text", "the rule and its settings, as in `count(warmups=2, samples=5, batch=0)`"),
    Column(
        "stop_reason",
        "text",
        (
            "why sampling stopped: `precise`, `noisy`, `sustained`, `converged`, `paired`, `dropped`, "
            "or the limit of the stop rule that was reached"
        ),
    ),
    Column("bytes_processed", "int", "moved by one `run()`, if the task says", unit="bytes"),
    Column("items_processed", "int", "handled by one `run()`, if the task says"),
    Column(
        "bytes_per_second", "float", "at the median; null when that is 0", unit="bytes/s", title="byte rate"
    ),
    Column(
        "items_per_second", "float", "at the median; null when that is 0", unit="items/s", title="item rate"
    ),
    Column(
        "peak_fraction",
        "float",
        "`bytes_per_second` over the GPU's peak, above 1 when the L2 cache serves the data; null on "
        "`cpu`, and where the task says that the GPU's memory is not the limit",
        unit="fraction",
        title="of peak",
    ),
    Column("device", "text", "`cuda` or `cpu`"),
    Column("gpu_name", "text", "the GPU's model; null on `cpu`", title="GPU"),
    Column("gpu_uuid", "text", "the GPU itself", title="UUID"),
    Column("peak_bytes_per_second", "float", "the GPU's memory bandwidth", unit="bytes/s", title="peak"),
    Column("l2_bytes", "int", "the GPU's L2 cache", unit="bytes", title="L2"),
    Column("sm_clock_mhz", "int", "SM clock after sampling", unit="MHz", title="SM clock"),
    Column("memory_clock_mhz", "int", "memory clock after sampling", unit="MHz", title="memory clock"),
    Column("temperature_c", "int", "the GPU's temperature after sampling", unit="°C", title="temperature"),
    Column(
        "power_w",
        "float",
        "the GPU's mean power over the last second; null for a shorter point, or if NVML gives no mean",
        unit="W",
        title="power",
    ),
    Column("host", "text", "the machine that measured"),
    Column("driver_version", "text", "NVIDIA driver", title="driver"),
    Column("cuda_version", "text", "CUDA", title="CUDA"),
    Column("cupy_version", "text", "CuPy", title="CuPy"),
    Column("sweep_version", "text", "sweep", title="sweep"),
    Column("started_at", "time", "when the point started"),
    Column("elapsed_s", "float", "the whole point, with its setup and checks", unit="s", title="elapsed"),
    Column("attempts", "int", "1, or 2 if the point was retried after a failure of its own"),
    Column("seed", "int", "seed of the data"),
    Column(
        "overrides",
        "texts",
        "the point's `verify`, `timeout`, `energy.time` and `baseline.` keys, as on a command line",
        since=3,
    ),
    Column("source_hash", "text", "identifies the task's source"),
    Column("settings_hash", "text", "identifies the settings that the measurement depends on"),
    Column(
        "settings_variant",
        "text",
        "set when one grid measures a point under several stop rules, seeds or checks",
    ),
    Column("pinned_to", "text", "a model or a GPU's UUID, when every point ran on each model or GPU"),
    Column("run", "text", "the run that the row came from: its folder's name, or its path when names clash"),
    Column(
        "speedup",
        "float",
        "the baseline's time over this point's, from timing them in alternation; exactly 1, with no "
        "interval, for the baseline itself",
        unit="ratio",
        title="speed-up",
        since=2,
    ),
    Column("speedup_low", "float", "low end of the speed-up's 95% interval", unit="ratio", since=2),
    Column("speedup_high", "float", "high end of that interval", unit="ratio", since=2),
    Column("baseline", "text", "what the baseline differs by, as in `impl=cublas`", since=2),
    Column(
        "baseline_s",
        "float",
        "the baseline's median time in the same pair",
        unit="s",
        title="baseline time",
        since=2,
    ),
    Column(
        "baseline_status",
        "text",
        "the baseline's status, if it is not `ok`; `absent` if its commit lacks the point",
        since=3,
    ),
    Column("flops", "int", "floating-point operations in one `run()`, if the task says", since=2),
    Column(
        "flops_per_second",
        "float",
        "at the median; null when that is 0",
        unit="FLOP/s",
        title="FLOP rate",
        since=2,
    ),
    Column(
        "max_error",
        "float",
        "the largest absolute difference from `expected` that a check saw",
        title="max error",
        since=2,
    ),
    Column("kernel_count", "int", "kernel launches in one `run()`", title="kernels", since=2),
    Column("kernel_name", "text", "the main kernel among them", title="kernel", since=2),
    Column("registers", "int", "for each of its threads", since=2),
    Column(
        "local_bytes",
        "int",
        "for each of its threads: spills and stack",
        unit="bytes",
        title="local memory",
        since=2,
    ),
    Column(
        "shared_bytes",
        "int",
        "for each of its blocks, static and dynamic",
        unit="bytes",
        title="shared memory",
        since=2,
    ),
    Column(
        "occupancy",
        "float",
        "the share of an SM's threads that its blocks can fill, in theory",
        unit="fraction",
        since=2,
    ),
    Column(
        "sm_fraction",
        "float",
        "the share of the GPU's SMs for which its grid has a block",
        unit="fraction",
        title="of SMs",
        since=2,
    ),
    Column("kernel_names", "texts", "the distinct kernels of one `run()`, longest first", since=3),
    Column(
        "kernel_times_s",
        "floats",
        "the time of each of them in one `run()`, over all its launches",
        unit="s",
        title="kernel times",
        since=3,
    ),
    Column(
        "launch_s", "float", "the host's time to issue one `run()`", unit="s", title="launch time", since=3
    ),
    Column(
        "peak_memory_bytes",
        "int",
        "the most GPU memory that one `run()` has allocated at once",
        unit="bytes",
        title="peak memory",
        since=3,
    ),
    Column("energy_j", "float", "for one `run()`, with `energy.time`", unit="J", title="energy", since=2),
    Column(
        "git", "text", "the full hash of the commit that `git=` chose; null for the working tree", since=3
    ),
    Column("git_commit", "text", "of the repository that holds the task's folder", title="commit", since=2),
    Column("git_time", "time", "when that commit was made", title="commit time", since=3),
    Column("git_dirty", "bool", "whether that folder differed from the commit", title="dirty", since=2),
    Column("libraries", "texts", "the libraries that the task loaded, each with its version", since=2),
    Column(
        "used", "texts", "the files and environment variables that the point read, each with a hash", since=2
    ),
)
COLUMNS = {column.name: column for column in _IN_ORDER}
COLUMNS_BY_KEY = {column.key: column for column in _IN_ORDER}
# No axis or metric can have one of these names. The set never grows.
RESERVED_NAMES = frozenset(column.name for column in _IN_ORDER if column.since == 1)


def printed_column(text: str) -> Row:
    """Return the column `printed` for a job's output, or nothing if it printed nothing."""
    return {"printed": text[-MAX_PRINTED:]} if text else {}


def with_column_keys(row: Row) -> Row:
    """Rename a row's built-in columns from their names to their keys, so that no axis or metric clashes."""
    return {COLUMNS[name].key: value for name, value in row.items()}
