"""The configs of autotuned kernels are compiled in forked children."""

import dataclasses
import os
import sys
import tempfile
from contextlib import closing
from types import SimpleNamespace

import pytest

from compiling import forked_compiles
from planning import plan
from sweep.device.compiler.deferral import start_compile
from sweep.device.frameworks.triton import Triton
from sweep.model.autotune import CONFIG, DISCOVERY, KERNEL, KEY
from sweep.model.job import Job
from sweep.model.point import Point
from sweep.worker import compile_limits
from sweep.worker.worker import Worker


def test_children_fill_the_cache_that_a_launch_reads(tmp_path, monkeypatch):
    torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
    from sweep.device.frameworks.triton_launch import Launch

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    driver = SimpleNamespace(
        get_benchmarker=lambda: None,
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(type(triton.runtime.driver), "active", driver, raising=False)
    monkeypatch.setitem(vars(triton.runtime.driver), "active", driver)

    @triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], key=[])
    @triton.jit
    def empty(x):
        pass

    launch = Launch(empty, (torch.empty(1),), {"grid": (1,)})
    with closing(Triton(triton, None)):
        for misses in (2, 0):
            with forked_compiles() as pool:
                for config in launch.configs.values():
                    start_compile(lambda config=config: launch.compile(config))
            assert pool.submitted == misses


SLOW_TO_COMPILE = """
    from sweep.device.compiler.build_cache import cached_build

    class Compiled(Kernel):
        def run(self, *args, **kwargs):
            name = f"{self.fn.__name__}-{kwargs['MODE']}"
            cached_build(name, "", lambda folder: (folder / "pid").write_text(str(os.getpid())))
            super().run(*args, **kwargs)

    @autotune("abc")
    @Compiled
    def first(MODE):
        pass

    @autotune("abc")
    @Compiled
    def second(MODE):
        pass

    @sweep.task
    def task(device):
        return sweep.Case(lambda: [first[(1,)](), second[(1,)]()])
"""


@pytest.mark.parametrize(
    ("is_discovery", "expected"), [(True, "first-b first-c second-b second-c"), (False, "second-b second-c")]
)
def test_a_discovery_compiles_every_kernel_and_another_worker_its_own_batch(
    write, tmp_path, monkeypatch, is_discovery, expected
):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(compile_limits, "usable_cores", lambda: 4)
    monkeypatch.setattr(compile_limits, "free_host_bytes", lambda: 2**40)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    planned = plan([f"task={write('task.py', SLOW_TO_COMPILE)}"], tuning=True)
    (problem,) = planned.problems
    method = dataclasses.replace(problem.method, autotune={"first_config": 0, "compiles_all": True})
    stages = sys.modules["triton"].Config({}).num_stages
    batch = [
        {KERNEL: "second", KEY: "", CONFIG: f"MODE={mode} num_warps=4 num_stages={stages}"} for mode in "bc"
    ]
    points = [Point("task", axes, "wall", method) for axes in ([{DISCOVERY: 0}] if is_discovery else batch)]
    request = Job(tuple(points), 0, None).request()
    with closing(Worker("cpu", {"task": planned.tasks["task"].bundle}, tmp_path, True, True)) as worker:
        worker.open()
        if is_discovery:
            with forked_compiles():
                worker.measure(request)
        else:
            worker._precompiler.precompile(request["points"])
    by_children = {
        path.parent.name.rpartition("-")[0]
        for path in (tmp_path / "cache").rglob("pid")
        if path.read_text() != str(os.getpid())
    }
    assert by_children - {"first-a", "second-a"} == set(expected.split())  # the worker runs those itself
