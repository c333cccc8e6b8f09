import sys
from types import SimpleNamespace

import pytest

from sweep.cluster.actor_options import ActorOptions
from sweep.cluster.nodes import Nodes
from sweep.model.placement import Placement


@pytest.mark.parametrize(
    ("python", "address", "has_environment"),
    [
        ("/opt/café/bin/python", "auto", True),
        ("/opt/my project/bin/python", "auto", False),
        ("/opt/copy(2)/bin/python", "127.0.0.1:6379", False),
        ("/opt/my project/bin/python", "ray://127.0.0.1:10001", True),
    ],
)
def test_no_environment_is_asked_for_where_ray_could_not_start_it(
    monkeypatch, caplog, python, address, has_environment
):
    monkeypatch.setattr(sys, "executable", python)
    options = ActorOptions(SimpleNamespace(is_private=False), address, "cuda", Placement(None, None))
    assert ("runtime_env" in options.for_existing_nodes(Nodes())) == has_environment
    assert ("nice 15" in caplog.text) != has_environment
