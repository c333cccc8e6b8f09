"""Which GPUs may run a point: any, one model, each model, or each GPU."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from sweep.model.columns import Row
from sweep.model.job import GpuGroup


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.upper())


def is_gpu_uuid(name: str) -> bool:
    """Return whether a name looks like a GPU's UUID or its start, and not like a host such as gpu-12."""
    return bool(re.fullmatch(r"(gpu-|mig-|(?=.{36}$))[\da-f]{8}[\da-f-]*", name, re.IGNORECASE))


def _names_gpu(name: str, uuid: str) -> bool:
    # NVML starts a MIG instance's UUID with MIG-, and PyTorch prints no prefix.
    start, whole = (re.sub("^(gpu|mig)-", "", one.lower()) for one in (name, uuid))
    return is_gpu_uuid(name) and whole.startswith(start)


def _names_host(name: str, host: str) -> bool:
    shorter, longer = sorted((name.casefold(), host.casefold()), key=len)
    return shorter in (longer, longer.partition(".")[0])


@dataclass(frozen=True)
class Placement:
    """The GPUs that a run may use, from `cluster.gpu_model`, `cluster.each` and `cluster.exclude`."""

    gpu_model: str | None
    each: str | None  # "model" or "gpu"
    exclude: tuple[str, ...] = ()
    waits_for_every_gpu: bool = False  # the user has set `each`; a search sets it by itself

    @property
    def default_gpu_group(self) -> GpuGroup:
        """The GPU group of every job when `each` is not set."""
        return " ".join(_words(self.gpu_model)) if self.gpu_model else None

    def accepts(self, identity: Row) -> bool:
        """Return whether the GPU is of the wanted model. Whole words must match, so A10 is not an A100."""
        return not self.gpu_model or set(_words(self.gpu_model)) <= set(_words(identity["gpu_name"]))

    def exclusions(self, host: str, uuid: str = "") -> set[str]:
        """Return the entries of `exclude` that name this host or this GPU.

        A host may be named with or without its domain, and a GPU by the start of its UUID.
        """
        return {name for name in self.exclude if _names_host(name, host) or _names_gpu(name, uuid)}

    def matching_family(self, families: Iterable[str]) -> str | None:
        """Return the broadest of `families` that covers the wanted model, such as A100 for `A100 80GB`."""
        wanted = set(_words(self.gpu_model or ""))
        return min((family for family in families if set(_words(family)) <= wanted), key=len, default=None)

    def gpu_group(self, identity: Row) -> GpuGroup:
        """Return the GPU group of the GPU that `identity` describes."""
        if self.each:
            return str(identity["gpu_name" if self.each == "model" else "gpu_uuid"])
        return self.default_gpu_group
