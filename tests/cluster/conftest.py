from contextlib import closing

import pytest

from cluster.controlled_task import ControlledTask
from cluster.fake.cluster import FakeCluster
from cluster.loopback import Cluster, Machine


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    """Return a folder in which all of the tests' Ray processes share their compiled bytecode."""
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture
def machine(bytecode):
    with closing(Machine(bytecode)) as machine:
        yield machine


@pytest.fixture(scope="module")
def cluster(bytecode):
    """Return a real loopback cluster that has not been started yet."""
    with closing(Cluster(bytecode)) as cluster:
        yield cluster


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Return a fake cluster without nodes, and work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return FakeCluster()


@pytest.fixture
def controlled(tmp_path):
    return ControlledTask(tmp_path)
