"""Test the compiler processes, with a task that fakes compiling by creating a file in the kernel cache."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import psutil
import pytest

from commands import write_task
from planning import plan
from sweep.model.job import Job
from sweep.worker import compile_limits, precompiler
from sweep.worker.compile_limits import CompileLimits
from sweep.worker.core_lock import compiling, timing_on_host
from sweep.worker.precompiler import Precompiler

TASK = """
    @sweep.task
    def compiling(device, i: int = 0):
        print("this must not be taken for an answer", flush=True)
        if i == 1:
            os.abort()
        if i == 2:
            raise ValueError("no such tile")
        return sweep.Case(pathlib.Path(os.environ["CUPY_CACHE_DIR"], f"{i}.cubin").touch)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(compile_limits, "usable_cores", lambda: 4)
    monkeypatch.setattr(compile_limits, "free_host_bytes", lambda: 2**40)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


@pytest.fixture
def compiler_pool(tmp_path, cache):
    planned = plan(["-m", f"task={write_task(tmp_path / 'compiling.py', TASK)}", "i=range(0,8)"])
    pool = Precompiler(
        ("cpu", {"compiling": planned.tasks["compiling"].bundle}, tmp_path, True), CompileLimits()
    )
    pool.points = Job(tuple(planned.points), 0, None).request()["points"]
    yield pool
    pool.stop_compilers()


def run_jobs(compiler_pool, cache, seconds, compiles=True, count=3):
    for job in range(count):
        with compiler_pool.timing_compiles([SimpleNamespace(longest_set_up_s=seconds)]):
            if compiles:
                os.utime(cache, ns=(job, job))


def fail_if_called(point):
    raise AssertionError("only a worker's first point is precompiled in the worker")


def test_only_compiles_that_add_up_to_seconds_start_compilers(compiler_pool, cache):
    run_jobs(compiler_pool, cache, 10, compiles=False)
    run_jobs(compiler_pool, cache, 2)
    assert not compiler_pool.lookahead_count
    run_jobs(compiler_pool, cache, 1.0)
    assert compiler_pool.lookahead_count


def test_compilers_fill_the_cache_past_a_crash_and_never_during_wall_timing(compiler_pool, cache):
    run_jobs(compiler_pool, cache, 3)
    with timing_on_host():
        compiler_pool.precompile(compiler_pool.points, 10, fail_if_called)
    assert not compiler_pool.compilers
    compiler_pool.precompile(compiler_pool.points, 10, fail_if_called)
    assert sorted(path.stem for path in cache.glob("*.cubin")) == list("034567")
    run_jobs(compiler_pool, cache, 3, count=7)
    assert not compiler_pool.lookahead_count  # even if the points compile all the same
    run_jobs(compiler_pool, cache, 0, compiles=False, count=1)
    assert compiler_pool.lookahead_count
    pids = [compiler.pid for compiler in compiler_pool.compilers.values()]
    assert len(pids) == 2
    assert compiler_pool.stop_compilers()
    assert not any(map(psutil.pid_exists, pids))


def test_a_first_point_is_set_up_in_the_worker_while_the_compilers_start(compiler_pool, cache):
    compiler_pool.precompile(
        compiler_pool.points, 10, lambda point: (cache / f"here {point['axes']['i']}.cubin").touch()
    )
    assert sorted(path.stem for path in cache.glob("*.cubin")) == [*"34567", "here 0"]


def test_a_quick_first_point_that_compiles_nothing_does_not_wait_for_compilers(
    compiler_pool, cache, monkeypatch
):
    monkeypatch.setattr(precompiler, "SLOW_SETUP_S", 60)
    compiler_pool.precompile(compiler_pool.points, 10, lambda point: None)
    assert (compiler_pool.compilers, compiler_pool.lookahead_count, list(cache.iterdir())) == ({}, 0, [])


def test_workers_compile_together_and_the_wall_timer_waits_for_them(cache):
    def time_on_host():
        with timing_on_host(), timing_on_host(), compiling() as may_start:
            return may_start

    with ThreadPoolExecutor() as pool:
        with compiling() as first, compiling() as second:
            timing = pool.submit(time_on_host)
            assert (first, second) == (True, True)
            assert not wait([timing], 0.1).done
        assert timing.result() is False
