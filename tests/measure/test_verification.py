import itertools
import time

import numpy as np
import pytest

import sweep
from harness import stop_rule
from sweep.measure.check.outputs import WrongOutputError

FIVE_SAMPLES = stop_rule("count", samples=5, warmups=0, batch=1)


def writes(got, expected, **case):
    """Return a case whose run copies `got` into the output."""
    got = np.asarray(got)
    output = np.empty_like(got)
    return sweep.Case(lambda: np.copyto(output, got), output=output, expected=expected, **case)


@pytest.mark.parametrize(
    ("got", "expected", "case"),
    [
        ([1.0, np.nan, np.inf], [1.0, np.nan, np.inf], {}),
        (np.float32(1 / 3), 1 / 3, {}),
        (np.float16(0.1), 0.1, {}),
        ([1.01], 1.0, {"rtol": 0.02}),
        ([1e-9, 1e-9], 0, {"atol": 1e-8}),
        (np.uint64(2**64 - 1), 2**64 - 1, {}),
        ([True, False], [True, False], {}),
        ([1 + 2j], [1 + 2j], {}),
        (np.ones((3, 70_000)), 1, {}),
    ],
)
def test_a_right_output_is_verified(cpu, got, expected, case):
    assert cpu.measure(writes(got, expected, **case), rule=FIVE_SAMPLES)["verified"]


@pytest.mark.parametrize(
    ("got", "expected", "case", "said"),
    [
        ([1.0, np.nan], [1.0, 2.0], {"atol": 1e300}, "got nan, expected 2.0 at index 1"),
        ([0.0], [np.nan], {}, "expected nan"),
        ([0.0], [1e-30], {}, "got 0.0, expected 1e-30"),
        (np.int64(2**62 + 1), 2**62, {"rtol": 0.1}, f"got {2**62 + 1}"),
        (np.int64(2**60 + 1), float(2**60), {}, f"got {2**60 + 1}"),
        (np.uint32(2**32 - 1), -1, {}, "expected -1"),
        ([1, 1], [[1, 1], [1, 1]], {}, "shape"),
        ([1, 1], [1], {}, "shape"),
        (np.arange(100_000) % 99_998, np.arange(100_000), {}, r"index 99998 \(2 of 100000 differ\)"),
    ],
)
def test_a_wrong_output_is_reported(cpu, got, expected, case, said):
    with pytest.raises(WrongOutputError, match=said):
        cpu.measure(writes(got, expected, **case), rule=FIVE_SAMPLES)


@pytest.mark.parametrize("right", [[0], [-1], [0.0], [np.nan], [True], np.float16([3]), np.uint8([0, 255])])
def test_a_run_that_writes_nothing_fails_even_if_the_output_was_right(cpu, right):
    with pytest.raises(WrongOutputError):
        cpu.measure(
            sweep.Case(lambda: None, output=np.array(right), expected=np.array(right)), rule=FIVE_SAMPLES
        )


def test_every_output_of_a_tuple_is_checked(cpu):
    first, second = np.zeros(2), np.zeros(())
    with pytest.raises(WrongOutputError, match="output 1"):
        cpu.measure(
            sweep.Case(lambda: first.fill(1), output=(first, second), expected=([1, 1], 0)), rule=FIVE_SAMPLES
        )


def test_the_output_cannot_be_its_own_reference(cpu):
    output = np.zeros(4)
    with pytest.raises(ValueError, match="same memory"):
        cpu.measure(sweep.Case(lambda: None, output=output, expected=output[:]))
    with pytest.raises(ValueError, match="same memory"):
        cpu.measure(sweep.Case(lambda: output, expected=output))


def test_a_reset_does_not_excuse_a_run_that_writes_nothing(cpu):
    output = np.ones(2)
    with pytest.raises(WrongOutputError):
        cpu.measure(
            sweep.Case(lambda: None, reset=lambda: None, output=output, expected=1), rule=FIVE_SAMPLES
        )
    sorted_already = sweep.Case(output.sort, reset=lambda: output.fill(1), output=output, expected=1)
    assert not cpu.measure(sorted_already, rule=FIVE_SAMPLES)["verified"]


def test_what_run_returns_is_checked_when_there_is_no_output(cpu):
    assert cpu.measure(sweep.Case(np.ones(3).sum, expected=3), rule=FIVE_SAMPLES)["verified"]
    with pytest.raises(WrongOutputError):
        cpu.measure(sweep.Case(np.ones(3).sum, expected=4), rule=FIVE_SAMPLES)


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"output": np.zeros(1)},
        {"output": 3, "expected": 3},
        {"output": [3], "expected": [3]},
        {"output": np.empty(0), "expected": 5},
    ],
)
def test_a_row_is_not_verified_unless_the_runs_own_work_was_checked(cpu, case):
    assert not cpu.measure(sweep.Case(lambda: None, **case), rule=FIVE_SAMPLES)["verified"]


@pytest.mark.parametrize(
    ("verify", "bad_calls", "caught"),
    [
        ("ends", [0], "before"),
        ("ends", [5], "after"),
        ("ends", [3], None),
        ("each", [3], "during"),
        ("off", range(9), None),
    ],
)
def test_when_the_output_is_checked(cpu, verify, bad_calls, caught):
    output, calls = np.zeros(1), itertools.count()
    case = sweep.Case(lambda: output.fill(next(calls) in bad_calls), output=output, expected=0)
    if caught:
        with pytest.raises(WrongOutputError, match=caught):
            cpu.measure(case, rule=FIVE_SAMPLES, verify=verify)
    else:
        assert cpu.measure(case, rule=FIVE_SAMPLES, verify=verify)["verified"] == (verify != "off")


def test_a_run_that_stops_writing_is_caught(cpu):
    output, calls = np.zeros(1), itertools.count()
    with pytest.raises(WrongOutputError, match="after timing"):
        cpu.measure(
            sweep.Case(lambda: next(calls) or output.fill(1), output=output, expected=1), rule=FIVE_SAMPLES
        )


def test_a_reset_precedes_every_run_and_is_not_timed(cpu):
    x = np.zeros(1)
    case = sweep.Case(
        lambda: x.__iadd__(1), reset=lambda: (time.sleep(0.02), x.fill(0)), output=x, expected=1
    )
    row = cpu.measure(case, rule=stop_rule("count", samples=5, warmups=0, batch=2))
    assert (row["verified"], row["iterations"]) == (True, 10)
    assert row["min_s"] < 0.01


def test_the_wall_timer_includes_the_fetch(cpu):
    row = cpu.measure(sweep.Case(lambda: 0.005, fetch=time.sleep, bytes_processed=10), rule=FIVE_SAMPLES)
    assert row["min_s"] >= 0.005
    assert (row["timer"], row["bytes_per_second"]) == ("wall", 10 / row["median_s"])


def test_a_task_that_times_itself_at_zero_has_no_rate(cpu):
    row = cpu.measure(
        sweep.Case(lambda: 1, expected=1, measure=lambda count: 0, items_processed=1), rule=FIVE_SAMPLES
    )
    assert (row["timer"], row["median_s"], row.get("items_per_second"), row["verified"]) == (
        "self",
        0,
        None,
        True,
    )
    with pytest.raises(ValueError, match="measure returned nan"):
        cpu.measure(sweep.Case(lambda: 1, measure=lambda count: np.nan))
