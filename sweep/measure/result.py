"""What `sweep.bench` returns: one row, with its columns as attributes."""

from typing import Any

from sweep.errors import one_line, suggest
from sweep.model import units
from sweep.model.columns import COLUMNS, Row

_RATES = ("bytes_per_second", "items_per_second", "flops_per_second")


class Result:
    """The result of `sweep.bench`. Each column is an attribute, which is None if it does not apply."""

    def __init__(self, row: Row) -> None:
        vars(self).update(dict.fromkeys(COLUMNS) | row)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a result has no column {name!r}; {suggest(name, COLUMNS, 'see vars(result)')}")

    def __repr__(self) -> str:
        interval = units.relative_error(self.median_s, self.ci_low_s, self.ci_high_s)
        where = " on CPU" if self.device == "cpu" else ""
        parts = [one_line(f"{units.seconds(self.median_s)} {interval} ({self.timer}{where})")]
        if self.speedup is not None:
            ends = units.ratio_range((self.speedup_low, self.speedup_high))
            parts.append(
                f"speed-up {units.ratio(self.speedup)}x ({ends}) over {units.seconds(self.baseline_s)}"
            )
        parts += filter(None, (units.format_cell(COLUMNS[name].key, getattr(self, name)) for name in _RATES))
        if self.verified:
            parts.append("verified")
        if self.warnings:
            note = f" ({units.shorten(units.printable(one_line(self.message)), 200)})" if self.message else ""
            parts.append(f"warnings: {', '.join(self.warnings)}{note}")
        return ", ".join(parts)
