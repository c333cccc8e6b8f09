import importlib.util

import pytest

from sweep.device import nvml


def pytest_collection_modifyitems(items):
    if not (importlib.util.find_spec("cupy") and nvml.visible_gpu_count()):
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU and CuPy"))


@pytest.fixture(scope="session")
def card():
    from card import Card

    return Card()


@pytest.fixture
def cpu():
    from card import Card

    return Card("cpu")
