import pytest

from nvrtc import compile_cubin
from sweep.device.compiler.library import CompileError
from sweep.worker.failure import describe_failure


def described(error):
    try:
        raise error
    except BaseException as caught:
        return describe_failure(caught)


def log_of(source):
    with pytest.raises(AssertionError) as failure:
        compile_cubin(source)
    return f"{failure.value}\0"


def test_the_cause_comes_first_and_the_tasks_traceback_after_it():
    lines = described(ValueError("\nthe cause\nadvice")).splitlines()
    assert (lines[0], lines[-1]) == ("ValueError: the cause", "advice")
    assert __file__ in lines[2]


def test_an_error_without_the_tasks_frames_is_one_line():
    assert [describe_failure(error) for error in (KeyError("n"), SystemExit())] == [
        "KeyError: 'n'",
        "SystemExit",
    ]


def test_a_compile_log_gives_its_first_error():
    message = described(CompileError(log_of("#warning first\n__global__ void k() { missing(); }")))
    assert message.splitlines()[0] == 'CompileError: source(2): error: identifier "missing" is undefined'
    assert "\0" not in message


def test_too_much_shared_memory_is_reported_in_decimal():
    source = "__global__ void k(int* y) { __shared__ int t[20000]; t[*y] = 1; __syncthreads(); *y = t[1]; }"
    first = described(CompileError(log_of(source))).splitlines()[0]
    assert first.endswith("asks for 80,000 bytes of static shared memory, and the limit is 49,152")
