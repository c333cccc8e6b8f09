"""`sweep tune` and `sweep.tune`: plan the problems, search them, and give the winners."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.engine.invocation import Invocation
from sweep.model.point import Point
from sweep.taskfile.lookup import FoundTask

if TYPE_CHECKING:
    import pyarrow as pa


def tune_command(argv: Sequence[str]) -> int:
    return 0
