"""Which cards may run a point: any, one model, each model, or each card."""

import re
from dataclasses import dataclass

from sweep.model.columns import Row
from sweep.model.job import Lane


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.upper())


@dataclass(frozen=True)
class Placement:
    gpu_model: str | None
    each: str | None  # "model" or "gpu"

    @property
    def only_lane(self) -> Lane:
        """When `each` is not set."""
        return " ".join(_words(self.gpu_model)) if self.gpu_model else None

    def accepts(self, identity: Row) -> bool:
        """By whole words, so that A10 is not an A100."""
        return not self.gpu_model or set(_words(self.gpu_model)) <= set(_words(identity["gpu_name"]))

    def lane(self, identity: Row) -> Lane:
        if self.each:
            return str(identity["gpu_name" if self.each == "model" else "gpu_uuid"])
        return self.only_lane
