"""Points timed against a baseline, with tasks that report known times."""

import pytest

from commands import QUICK_STOP, run_inline, write_task

TASK = """
    import itertools, random, weakref

    PLACEMENTS, ALIVE, LOG = random.Random(0), weakref.WeakSet(), []

    class Data:
        pass

    @sweep.task
    def known(device, impl: str = "mine", us: float = 100.0, copy: int = 0):
        if impl == "absent":
            raise sweep.Skip("not installed")
        if impl == "huge" and ALIVE or any(other.impl == "huge" for other in ALIVE):
            raise MemoryError("no room")
        data = Data()
        data.impl = impl
        ALIVE.add(data)
        if impl == "flagged":
            os.environ["SWEEP_TEST_FAST"] = "1"
        # How many samples fit in a placement depends on the machine, so their noise repeats.
        placement = PLACEMENTS.lognormvariate(0, 0.002)
        noise = itertools.cycle([0.999, 1, 1.001])
        y = np.zeros(1)

        def measure(count):
            y.fill(impl != "wrong")
            LOG.append(impl[0])
            speed = {"slow": 0.5}.get(data.impl, 1) * (4 if "SWEEP_TEST_FAST" in os.environ else 1)
            return SCALE * us * 1e-6 / speed * placement * next(noise)

        metrics = lambda: {"log": "".join(LOG)}
        return sweep.Case(lambda: measure(1), output=y, expected=1, measure=measure, metrics=metrics)

    SCALE = 1
"""


@pytest.fixture
def task(tmp_path):
    return write_task(tmp_path / "known.py", TASK)


def test_a_pair_is_interleaved_and_gives_the_ratio(task):
    (row,) = run_inline(task, "baseline.impl=slow", *QUICK_STOP)
    assert (row["baseline"], row["verified"], row["warnings"]) == ("impl=slow", True, [])
    assert 1.98 < row["speedup_low"] < row["speedup"] < row["speedup_high"] < 2.02
    assert row["baseline_s"] == pytest.approx(200e-6, rel=0.01)
    assert min(row["log"].count("mssm"), row["log"].count("smms")) >= 5


def test_the_baseline_itself_has_a_speed_up_of_exactly_one(task):
    (row,) = run_inline(task, "baseline.impl=mine", *QUICK_STOP)
    assert (row["speedup"], row["speedup_low"]) == (1, None)


def test_the_interval_covers_identical_pairs_whose_placements_differ(task):
    rows = run_inline(task, "copy=range(1,21)", "baseline.copy=0", *QUICK_STOP)
    assert sum(row["speedup_low"] <= 1 <= row["speedup_high"] for row in rows) >= 17
    assert max(row["speedup_high"] / row["speedup_low"] for row in rows) < 1.015


def test_an_older_task_file_can_be_the_baseline(task, tmp_path):
    old = write_task(tmp_path / "old" / "known.py", TASK.replace("SCALE = 1", "SCALE = 3"))
    (row,) = run_inline(task, f"baseline.task={old}", *QUICK_STOP)
    assert (row["task"], row["speedup"]) == ("known", pytest.approx(3, rel=0.01))


@pytest.mark.parametrize(
    ("point", "baseline", "speedup"), [("flagged", "mine", 4), ("mine", "flagged", 0.25)]
)
def test_each_side_has_its_own_process_options(task, point, baseline, speedup):
    (row,) = run_inline(task, f"impl={point}", f"baseline.impl={baseline}", *QUICK_STOP)
    assert row["speedup"] == pytest.approx(speedup, rel=0.01)


@pytest.mark.parametrize(
    ("baseline", "said"), [("wrong", "ended as wrong"), ("absent", "ended as skipped: not installed")]
)
def test_a_baseline_without_a_time_leaves_the_point_measured(task, baseline, said):
    (row,) = run_inline(task, f"baseline.impl={baseline}", *QUICK_STOP)
    assert (row["status"], row["speedup"], row["warnings"]) == ("ok", None, ["unpaired"])
    assert said in row["message"]


def test_a_wrong_point_is_wrong_beside_a_right_baseline(task):
    (row,) = run_inline(task, "impl=wrong", "baseline.impl=mine", *QUICK_STOP)
    assert (row["status"], row["speedup"]) == ("wrong", None)


def test_a_pair_that_does_not_fit_is_timed_apart(task):
    (row,) = run_inline(task, "impl=slow", "baseline.impl=huge", *QUICK_STOP)
    assert (row["status"], row["warnings"]) == ("ok", ["unpaired"])
    assert "do not fit in memory together" in row["message"]
    assert row["speedup_low"] < 0.495 < 0.505 < row["speedup_high"]


HISTORY = """
    import itertools

    SHARED = {}

    @sweep.task
    def history(device, kind: str = "flat", us: float = 200.0):
        runs, SHARED["us"] = itertools.count(1), us
        time.sleep(0.3 * (kind == "slow"))
        costs = {
            "jit": lambda run: 2000 if run < 15 else 100,
            "lumpy": lambda run: 100 if run % 20 else 4000,
            "global": lambda run: SHARED["us"],
        }
        cost = costs.get(kind, lambda run: us)
        return sweep.Case(int, measure=lambda count: 1e-6 * cost(next(runs)))
"""


def test_every_case_of_a_pair_gets_the_rules_warmup(tmp_path):
    task = write_task(tmp_path / "history.py", HISTORY)
    (row,) = run_inline(
        task, "kind=jit", "baseline.kind=flat", "stop=count", "stop.warmups=20", "stop.batch=1"
    )
    assert (row["max_s"], row["speedup"]) == (pytest.approx(100e-6), pytest.approx(2))


@pytest.mark.parametrize(
    ("point", "baseline", "code"), [("lumpy", "flat", "lumpy"), ("flat", "lumpy", "doubtful_baseline")]
)
def test_a_pair_warns_of_slow_outliers_on_either_side(tmp_path, point, baseline, code):
    task = write_task(tmp_path / "history.py", HISTORY)
    (row,) = run_inline(
        task, f"kind={point}", f"baseline.kind={baseline}", "stop=count", "stop.samples=100", "stop.batch=1"
    )
    assert code in row["warnings"]
    assert "the mean is 2" in row["message"]


@pytest.mark.parametrize(
    ("more", "said"), [(["kind=global"], "share state"), (["kind=slow", "timeout=1"], "timeout")]
)
def test_sides_that_cannot_be_timed_together_are_timed_apart(tmp_path, more, said):
    (row,) = run_inline(
        write_task(tmp_path / "history.py", HISTORY), *more, "us=100", "baseline.us=400", *QUICK_STOP
    )
    assert (row["speedup"], "unpaired" in row["warnings"]) == (pytest.approx(4), True)
    assert said in row["message"]
