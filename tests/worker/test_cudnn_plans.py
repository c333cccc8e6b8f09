"""No point gets the cuDNN plans of another, which PyTorch keeps for each thread."""

import pytest

from commands import QUICK_STOP, run_inline, write_task
from sweep.device.frameworks.pytorch import PyTorch

THREADS = """
    import contextvars, threading
    import torch

    torch.set_grad_enabled(False)
    (variable := contextvars.ContextVar("variable")).set(1)

    @sweep.task
    def plans(device, how: str = "off", copy: int = 0):
        if how in ("on", "error"):
            torch.backends.cudnn.benchmark = True
        threads = {threading.get_native_id()}

        def run():
            assert variable.get() and not torch.is_grad_enabled()
            assert torch.backends.cudnn.benchmark == (how in ("on", "error"))
            if how == "error" and threading.current_thread() is not threading.main_thread():
                raise ValueError("from the thread")
            with torch.backends.cudnn.flags(benchmark=how == "in_run"):
                threads.add(threading.get_native_id())
            return np.ones(3)

        def metrics():
            return {"thread": min(threads), "threads": len(threads)}

        return sweep.Case(run, expected=1, metrics=metrics)
"""
CONVOLUTION = """
    import torch

    @sweep.task
    def convolution(device, search: bool = False, copy: int = 0):
        torch.backends.cudnn.benchmark = search
        x = torch.ones(16, 256, 14, 14, device="cuda", requires_grad=True)
        w = torch.ones(256, 256, 3, 3, device="cuda", requires_grad=True)
        forward = lambda: torch.nn.functional.conv2d(x, w, padding=1)
        backward = lambda: torch.autograd.grad(y := forward(), (x, w), y)
        # A search allocates a workspace of its own.
        searched = {"forward": allocations(forward) > allocations(forward)}
        searched["backward"] = allocations(backward) > allocations(backward)
        return sweep.Case(backward, metrics=searched)

    def allocations(function):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        function()
        return torch.cuda.memory_stats()["allocation.all.allocated"] - before
"""


@pytest.fixture
def task(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(PyTorch, "has_cudnn_benchmarked", False)
    return write_task(tmp_path / "plans.py", THREADS)


@pytest.mark.parametrize(("how", "count"), [("off", 1), ("on", 3), ("in_run", 3)])
def test_points_get_a_thread_each_only_if_cudnn_benchmarks(task, how, count):
    rows = run_inline(task, f"how={how}", "copy=0,1,2", *QUICK_STOP)
    assert [(row["verified"], row["threads"]) for row in rows] == [(True, 1)] * 3
    assert len({row["thread"] for row in rows}) == count
    assert not any("leftover" in row["warnings"] for row in rows)


def test_a_pair_stays_interleaved(task):
    (row,) = run_inline(task, "how=on", "baseline.how=off", *QUICK_STOP)
    assert (row["stop_reason"], row["threads"], row["speedup"] > 0) == ("paired", 1, True)


def test_an_error_on_the_thread_shows_only_the_tasks_frames(task):
    (row,) = run_inline(task, "how=error", *QUICK_STOP)
    assert row["message"].startswith("ValueError: from the thread")
    assert row["message"].count('File "') == 1


@pytest.mark.gpu
def test_each_point_searches_for_its_own_plans(tmp_path):
    pytest.importorskip("torch")
    task = write_task(tmp_path / "convolution.py", CONVOLUTION)
    rows = run_inline(task, "search=true,false", "copy=0,1", *QUICK_STOP, device="cuda")
    assert [(row["timer"], row["forward"], row["backward"]) for row in rows] == [
        ("hot", row["search"], row["search"]) for row in rows
    ]
