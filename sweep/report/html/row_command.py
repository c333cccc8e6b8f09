"""Builds the command that runs one row's point alone, in one process, under Nsight Compute."""

import re
from collections.abc import Callable
from functools import lru_cache

from sweep.analysis.rows import Rows
from sweep.model.autotune import CONFIG
from sweep.model.identity import GIT
from sweep.model.units import as_text, shell_quote
from sweep.results import schema

# The checked run of each point is marked with this NVTX range.
PROFILER = "ncu --nvtx --nvtx-include sweep/"

_PLAIN = re.compile(r"(?!null$)[\w.+/:-]+", re.ASCII)


def row_commands(rows: Rows) -> Callable[[int], str]:
    """Return a function from a row's index to its profiling command, or to "" if no command runs that point."""
    specs = schema.task_specs(rows.table)

    def command(index: int) -> str:
        task = rows["task"][index]
        if not (spec := specs.get(rows["run"][index], {}).get(task)) or rows[CONFIG][index]:
            return ""
        defaults = rows.defaults.get(task, {})
        axes = {axis: rows[axis][index] for axis in rows.axes}
        keys = {
            "task": spec,
            **{axis: value for axis, value in axes.items() if (value, defaults.get(axis)) != (None, None)},
            **({"git": commit} if (commit := rows[GIT][index]) else {}),
            "timer": rows["timer_requested"][index],
            "seed": rows["seed"][index],
            "device": rows["device"][index],
            "cluster.address": "inline",
        }
        return " ".join(
            [PROFILER, "python -m sweep", *(_override(key, value) for key, value in keys.items())]
        )

    return command


@lru_cache(maxsize=4096, typed=True)
def _override(key: str, value: object) -> str:
    """Format `key=value`, quoted for Hydra and then for the shell."""
    text = "null" if value is None else as_text(value)
    if value is not None and not _PLAIN.fullmatch(text):
        # Backslashes are doubled only where they would escape something: an interpolation, a quote or the end.
        text = re.sub(r"(\\*)(\$\{)", r"\1\1\\\2", text)
        text = '"' + re.sub(r'(\\*)("|\Z)', lambda end: 2 * end[1] + (end[2] and '\\"'), text) + '"'
    return shell_quote(f"{key}={text}")
