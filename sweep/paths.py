"""This module locates the package's files. A wheel has `conf` and `tasks` inside it, a checkout beside it."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_DATA_ROOT = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent
CONF = _DATA_ROOT / "conf"
TASKS = _DATA_ROOT / "tasks"
