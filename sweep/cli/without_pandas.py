"""This module stops Arrow from importing pandas with its first array, which takes half a second."""

import sys
from pathlib import Path


class _NoPandas:
    """An import finder that makes pandas appear not to be installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def start_arrow_without_pandas() -> None:
    """Make Arrow conclude that pandas is not installed.

    Arrow remembers the answer, so this is done only in the command's own process and never in a user's program.
    """
    if Path(sys.argv[0]).name == "sweep" or Path(sys.argv[0]).match("sweep/__main__.py"):
        import pyarrow as pa

        sys.meta_path.insert(0, finder := _NoPandas())
        try:
            pa.array([])
        finally:
            sys.meta_path.remove(finder)
