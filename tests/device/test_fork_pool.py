"""Test the forked compiler processes, and how compiles are deferred to them."""

import itertools
import os
import subprocess
import threading
from contextlib import closing

import psutil
import pytest

from compiling import forked_compiles
from sweep.device.compiler import fork_pool
from sweep.device.compiler.build_cache import cached_build
from sweep.device.compiler.deferral import start_compile
from sweep.device.compiler.fork_pool import ForkPool
from sweep.device.frameworks.triton import Triton


def build(key):
    return cached_build("test", key, lambda folder: (folder / "pid").write_text(str(os.getpid())))


def test_each_missing_entry_is_built_once_in_a_fork(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    start_compile(pytest.fail)  # there is no pool
    with forked_compiles() as pool:
        build(0)
        for key in (0, 1, 1, 2, 3):
            start_compile(lambda key=key: build(key))
            assert len(pool.running) <= 2
    pids = [int((build(key) / "pid").read_text()) for key in range(4)]
    assert (pids[0], len(set(pids)), pool.submitted) == (os.getpid(), 4, 3)


def test_a_deadlocked_child_is_killed_early_and_a_busy_one_at_the_deadline(monkeypatch):
    monkeypatch.setattr(fork_pool, "STALL_S", 0.15)
    with closing(ForkPool(3, 60)) as pool:
        pool.submit("deadlock", threading.Event().wait)
        pool.submit("crash", os.abort)
        pool.submit("busy", lambda: subprocess.run(["sh", "-c", "while :; do :; done"]))
        pool.wait(1)
        assert list(pool.running) == ["busy"]
        shells = psutil.Process(pool.running["busy"].pid).children()
    psutil.wait_procs(shells, 0.05)
    assert not any(shell.is_running() and shell.status() == psutil.STATUS_RUNNING for shell in shells)
    late = ForkPool(1, 0.05)
    late.submit("busy", lambda: any(itertools.repeat(0)))
    late.wait()
    assert not late.is_accepting


def test_a_fork_fills_tritons_cache(tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))

    @triton.jit
    def empty(x):
        pass

    def compile_kernel():
        source = triton.compiler.ASTSource(empty, {"x": "*fp32"})
        return triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32), {"num_warps": 2})

    with closing(Triton(triton, None)):
        for misses in (1, 0):
            with forked_compiles() as pool:
                start_compile(compile_kernel)
            assert pool.submitted == misses
        assert compile_kernel().metadata.num_warps == 2
