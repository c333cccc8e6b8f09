"""Write keys and values as command-line overrides, with which a point can be measured again."""

import re
from collections.abc import Mapping
from functools import lru_cache

from sweep.model.point import Point
from sweep.model.units import as_text

_PLAIN = re.compile(r"(?!null$)[\w.+/:-]+", re.ASCII)


@lru_cache(maxsize=4096, typed=True)
def override(key: str, value: object) -> str:
    """Format `key=value`, quoted for Hydra but not for the shell."""
    return f"{key}={override_value(value)}"


def override_value(value: object) -> str:
    """Format one value of an override."""
    text = "null" if value is None else as_text(value)
    if value is not None and not _PLAIN.fullmatch(text):
        # Backslashes are doubled only where they would escape something: an interpolation, a quote or the end.
        text = re.sub(r"(\\*)(\$\{)", r"\1\1\\\2", text)
        text = '"' + re.sub(r'(\\*)("|\Z)', lambda end: 2 * end[1] + (end[2] and '\\"'), text) + '"'
    return text


def point_overrides(point: Point, specs: Mapping[str, str]) -> list[str]:
    """Return a row's `overrides`. `specs` has the `task=` value that finds each task."""
    method = point.method
    words = [override("verify", method.verify), override("timeout", f"{method.timeout:g}")]
    if method.energy_time:
        words.append(override("energy.time", method.energy_time))
    if point.baseline:
        other = point.baseline.point
        if other.task != point.task:
            words.append(override("baseline.task", specs.get(other.task)))
        if other.commit and point.baseline.label.startswith("git="):
            words.append(override("baseline.git", other.commit.hash))
        differing = (item for item in other.axes.items() if item not in point.axes.items())
        words += [override(f"baseline.{name}", value) for name, value in differing]
    return words
