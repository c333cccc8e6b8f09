"""`sweep.bench`, on the CPU."""

import gc
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest

import sweep
from sweep.device.monitoring import nvml
from sweep.measure import in_process
from sweep.measure.check.outputs import WrongOutputError
from sweep.measure.result import Result


@pytest.fixture(autouse=True)
def briefly_on_cpu(monkeypatch):
    monkeypatch.setattr(nvml, "visible_gpu_count", lambda: 0)
    monkeypatch.setattr(in_process, "RULE", replace(in_process.RULE, min_time=0, max_time=0.03))


def takes(seconds):
    return sweep.Case(int, measure=lambda count: seconds)


def test_both_sides_get_the_live_arguments():
    data, seen = np.ones(3), set()
    result = sweep.bench(
        lambda x: seen.add(("new", id(x))), data, baseline=lambda x: seen.add(("old", id(x))), timer="Cold"
    )
    assert seen == {("new", id(data)), ("old", id(data))}
    assert (result.timer, result.timer_requested, result.device) == ("wall", "cold", "cpu")
    assert result.speedup_low < result.speedup < result.speedup_high


def test_both_sides_may_write_to_one_output():
    y = np.zeros(3)
    ones, twos = (sweep.Case(lambda k=k: y.fill(k), output=y, expected=k) for k in (1, 2))
    assert sweep.bench(ones, baseline=twos).verified
    answers = iter([1] * 2)
    with pytest.raises(WrongOutputError, match="after timing"):
        sweep.bench(sweep.Case(lambda: y.fill(next(answers, 3)), output=y, expected=1), baseline=twos)


def test_a_case_is_checked_and_gives_rates():
    result = sweep.bench(sweep.Case(np.ones(3).sum, expected=3, bytes_processed=24, metrics={"k": 2}))
    assert (result.status, result.verified, result.speedup, result.k) == ("ok", True, None, 2)
    assert result.bytes_per_second == 24 / result.median_s
    with pytest.raises(WrongOutputError, match="before timing"):
        sweep.bench(sweep.Case(np.ones(3).sum, expected=4))


def test_the_result_prints_as_one_line():
    result = sweep.bench(replace(takes(1e-4), flops=10**6), baseline=takes(3e-4))
    assert repr(result) == (
        "100.0 us ±0.00% (self on CPU), speed-up 3.000x (2.999 to 3.001) over 300.0 us, 10.00 GFLOP/s"
    )
    warned = Result(vars(result) | {"warnings": ["lumpy", "drift"], "message": "one\ntwo\x1b"})
    assert str(warned).endswith(r"warnings: lumpy, drift (one two\x1b)")
    with pytest.raises(AttributeError, match="did you mean 'median_s'"):
        _ = result.median


@pytest.mark.parametrize("error", [ZeroDivisionError(), KeyboardInterrupt()])
@pytest.mark.parametrize("good_calls", [0, 20])
def test_an_exception_reaches_the_caller_and_the_next_call_works(error, good_calls):
    calls, finders = iter(range(good_calls)), list(sys.meta_path)

    def fails():
        if next(calls, None) is None:
            raise error

    with pytest.raises(type(error)) as raised:
        sweep.bench(int, baseline=fails)
    assert (raised.value, sys.meta_path) == (error, finders)
    assert sweep.bench(int).median_s > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sweep.bench(np.ones(3)), r"write lambda: kernel\(x\)"),
        (lambda: sweep.bench(int, baseline=0), "the baseline is of type int"),
        (lambda: sweep.bench(takes(1), 2), "takes no arguments"),
        (lambda: sweep.bench(sweep.task(lambda device: takes(1))), "use sweep.run"),
        (lambda: sweep.bench(int, timer="clod"), "did you mean 'cold'"),
        (lambda: sweep.bench(lambda: sweep.bench(int)), "another sweep.bench is running"),
    ],
)
def test_a_wrong_call_names_the_remedy(call, message):
    with pytest.raises((TypeError, RuntimeError), match=message):
        call()


def test_a_gpu_without_cupy_is_an_error_and_not_a_time_that_does_not_wait(monkeypatch):
    monkeypatch.setattr(nvml, "visible_gpu_count", lambda: 1)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "sweep.device.in_process", raising=False)
    with pytest.raises(RuntimeError, match=r"needs CuPy.*pip install"):
        sweep.bench(int)


def test_the_data_is_freed_without_a_garbage_collection():
    data = np.ones(3)
    alive = weakref.ref(data)
    gc.disable()
    try:
        result = sweep.bench(data.sum, baseline=sweep.Case(data.sum, expected=3, inputs=data))
        del data
        assert (alive(), result.status) == (None, "ok")
    finally:
        gc.enable()


def test_it_imports_neither_ray_hydra_nor_arrow_and_writes_nothing(tmp_path, pytestconfig):
    program = (
        f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r}); import sweep; sweep.bench(int); "
        "print({'ray', 'hydra', 'omegaconf', 'pyarrow'} & set(sys.modules), callable(sweep.bench))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "set() True\n"
    assert not list(tmp_path.iterdir())
