import importlib.util

import pytest

from sweep.device import nvml


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay in one process, as they share fixtures; so do all that use the GPU."""
    has_gpu = importlib.util.find_spec("cupy") and nvml.visible_gpu_count()
    for item in items:
        needs_gpu = item.get_closest_marker("gpu")
        item.add_marker(pytest.mark.xdist_group("gpu" if needs_gpu else item.path.stem))
        if needs_gpu and not has_gpu:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU and CuPy"))


@pytest.fixture(autouse=True)
def no_terminal_width(monkeypatch):
    """A table's columns would otherwise depend on where the tests run."""
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture(scope="session")
def card():
    from card import Card

    return Card()


@pytest.fixture
def cpu():
    from card import Card

    made = Card("cpu")
    yield made
    made.backend.close()
