"""Keeping Arrow from importing pandas, which it does with its first array, and which takes half a second."""

import sys
from pathlib import Path


class _NoPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def start_arrow_without_pandas() -> None:
    """Let Arrow look for pandas now and find none. It remembers, so this is done only in the command's own process."""
    if Path(sys.argv[0]).name == "sweep" or Path(sys.argv[0]).match("sweep/__main__.py"):
        import pyarrow as pa

        sys.meta_path.insert(0, finder := _NoPandas())
        try:
            pa.array([])
        finally:
            sys.meta_path.remove(finder)
