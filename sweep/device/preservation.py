"""Keeping what one task's module sets from the driver's process, and so from every other task."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sweep.device.frameworks.loaded import Frameworks
from sweep.device.process_settings import ProcessSettings

# A worker reads these before it imports a task, so they can reach it only through the driver.
_READ_AT_THE_START = (b"CUDA_", b"CUPY_", b"LD_", b"MKL_", b"OMP_", b"OPENBLAS_", b"PYTHON", b"RAY_")


@contextmanager
def preserving_settings() -> Iterator[None]:
    """Surround the driver's import of a task. A worker imports it again, and keeps its settings for it alone."""
    settings = ProcessSettings()
    with closing(Frameworks(settings, None)):
        try:
            yield
        finally:
            changed = settings.changed_variables().items()
            settings.keep_variables(item for item in changed if item[0].startswith(_READ_AT_THE_START))
            settings.apply({})
