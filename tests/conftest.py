import importlib.util
import logging

import pytest

from caches import cached_compositions, cached_templates
from sweep.device.monitoring import nvml

SLOW_FOLDERS = ("cluster", "cli")
# Its sweeps must have the GPU alone, and other tests leave a CUDA context in pytest's process.
FIRST_ON_THE_GPU = "test_through_ray"


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start with the files that have the most tests


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the tests for xdist, and put the slow ones first so that its processes finish together.

    A file's tests stay in one process, as they share fixtures; so do all that use the GPU.
    """
    items.sort(
        key=lambda item: (item.path.stem != FIRST_ON_THE_GPU, item.path.parent.name not in SLOW_FOLDERS)
    )
    has_gpu = importlib.util.find_spec("cupy") and nvml.visible_gpu_count()
    for item in items:
        needs_gpu = item.get_closest_marker("gpu")
        item.add_marker(pytest.mark.xdist_group("gpu" if needs_gpu else item.path.stem))
        if needs_gpu and not has_gpu:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU and CuPy"))


@pytest.fixture(scope="session", autouse=True)
def caches():
    with cached_compositions(), cached_templates():
        yield


@pytest.fixture(autouse=True)
def no_terminal_width(monkeypatch):
    """Unset COLUMNS, so that a table's layout does not depend on where the tests run."""
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def root_logger(caplog, monkeypatch):
    """Restore the root logger afterwards, since Hydra configures it for flags such as --help."""
    caplog.set_level(logging.root.level)
    monkeypatch.setattr(logging.root, "handlers", [])


@pytest.fixture(scope="session")
def gpu():
    from harness import Harness

    return Harness()


@pytest.fixture
def cpu():
    from harness import Harness

    harness = Harness("cpu")
    yield harness
    harness.backend.close()
