"""Test the precompiler, with a task whose compiles write the id of their process into the build cache."""

import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from types import SimpleNamespace

import pytest

from commands import write_task
from planning import plan
from sweep.device.compiler.build_cache import cached_build
from sweep.device.compiler.deferral import parallel_compiles
from sweep.model.job import Job
from sweep.worker import compile_limits, precompiler
from sweep.worker.core_lock import compiling, timing_on_host
from sweep.worker.worker import Worker

TASK = """
    from sweep.device.compiler.build_cache import cached_build

    def note(event):
        with open(os.environ["CUPY_CACHE_DIR"] + "/events", "a") as file:
            print(event, os.getpid(), file=file)

    def build(name):
        def fill(folder):
            note(f"compile-{name}")
            assert name != "first3"
        cached_build("test", name, fill)

    @sweep.task
    def compiling(device, i: int = 0, lazy: bool = False):
        note(f"set-up{i}")
        shared = device.cached(0, lambda: build("shared") or np.zeros(9))
        if i == 2:
            raise ValueError("no such tile")
        build(f"first{i}")
        if i == 4:
            build("second4")

        def run():
            note(f"run{i}")
            shared[:] += i == 1
            if lazy:
                build(f"launch{i}")
        return sweep.Case(run)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/events").touch()
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(compile_limits, "usable_cores", lambda: 4)
    monkeypatch.setattr(compile_limits, "free_host_bytes", lambda: 2**40)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


@pytest.fixture
def worker(request, tmp_path, cache):
    planned = plan(["-m", f"task={write_task(tmp_path / 'compiling.py', TASK)}", "i=range(0,5)"])
    bundles = {"compiling": planned.tasks["compiling"].bundle}
    with closing(Worker("cpu", bundles, tmp_path, True, is_inline=True)) as worker:
        worker.open(compilers=getattr(request, "param", None))
        worker.points = Job(tuple(planned.points), 0, None).request()["points"]
        yield worker


def precompile(worker, cache, **axes):
    """Return the names of what was compiled in other processes, and the events in this one."""
    (cache / "events").write_text("")
    worker._precompiler.precompile([point | {"axes": point["axes"] | axes} for point in worker.points])
    events = [line.split() for line in (cache / "events").read_text().splitlines()]
    forked = sorted(event.removeprefix("compile-") for event, pid in events if int(pid) != os.getpid())
    return forked, [event for event, pid in events if int(pid) == os.getpid()]


def test_forks_compile_past_failures_and_only_the_jobs_own_point_runs(worker, cache):
    forked, here = precompile(worker, cache)
    assert forked == ["first0", "first1", "first3", "first4", "second4"]
    assert [event for event in here if not event.startswith("set-up")] == ["compile-shared", "run0"]
    assert precompile(worker, cache) == ([], ["set-up0", "run0"])


def test_compiles_at_launch_are_found_and_changed_inputs_are_dropped(worker, cache):
    forked, _ = precompile(worker, cache, lazy=True)
    assert [name for name in forked if name.startswith("launch")] == ["launch0", "launch1"]
    assert not worker._context.cache.get(("compiling", worker.points[0]["seed"], 0), lambda: [0])[0]


def test_precompiling_leaves_no_thread_where_points_need_one_each(worker, cache, monkeypatch):
    monkeypatch.setattr(worker._backend.frameworks, "needs_point_threads", lambda: True)
    threads = set(threading.enumerate())
    assert len(precompile(worker, cache)[0]) == 5
    assert set(threading.enumerate()) <= threads


def test_set_ups_that_cost_more_than_the_compiles_are_given_up(worker, cache, monkeypatch):
    monkeypatch.setattr(precompiler, "MAX_LOSS_S", -60)
    assert precompile(worker, cache)[0] == ["first0"]


@pytest.mark.parametrize("worker", [0], indirect=True)
def test_cluster_compilers_turns_the_forks_off(worker, cache):
    assert precompile(worker, cache) == ([], [])


def test_nothing_is_forked_during_wall_timing(worker, cache):
    with timing_on_host():
        assert precompile(worker, cache) == ([], [])


def test_a_job_that_compiles_asks_for_points_until_looking_has_cost_as_much(worker, cache):
    def lookahead_after(key):
        with worker._precompiler.measuring([job]), parallel_compiles() as pool:
            assert pool.size == 3
            cached_build("test", key, lambda folder: None)
        return worker._precompiler.lookahead_count

    job = SimpleNamespace(request=worker.points[0], longest_set_up_s=precompiler.LOOKAHEAD_COST_S)
    assert [lookahead_after(key) for key in ("shared", "shared", "first0")] == [0, 0, 256]
    precompile(worker, cache)
    assert not worker._precompiler.lookahead_count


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
