"""Test that only a worker's way of opening a backend restores process options."""

import os

from sweep.device.backend import Backend
from sweep.process_options.tracker import open_with_options


def test_a_bare_backend_keeps_the_callers_changes(monkeypatch):
    backend = Backend()
    backend.open()
    monkeypatch.setenv("SET_BY_THE_CALLER", "1")
    backend.close()
    assert os.environ["SET_BY_THE_CALLER"] == "1"


def test_a_workers_backend_undoes_a_tasks_changes(monkeypatch):
    monkeypatch.setenv("SET_BY_A_TASK", "before")
    with open_with_options(Backend()):
        os.environ["SET_BY_A_TASK"] = "after"
    assert os.environ["SET_BY_A_TASK"] == "before"
