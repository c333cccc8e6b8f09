import pytest

import sweep
from device_writer import DeviceWriter
from harness import stop_rule
from latency import latency
from roundtrip import roundtrip
from sweep.api.dtypes import DTYPES
from sweep.measure.check.outputs import WrongOutputError
from transform import transform
from writer import writer

ONCE = stop_rule("count", samples=1, warmups=0, batch=1)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_transform_counts_the_read_and_the_write(cpu, dtype):
    row = cpu.measure(transform(cpu.device, dtype=dtype, n=300_001), rule=ONCE)
    assert (row["verified"], row["bytes_processed"]) == (True, 2 * 300_001 * dtype.itemsize)


@pytest.mark.parametrize(("chunk", "buffer", "writes"), [(1000, 4096, 101), (5000, 4096, 21), (777, 0, 129)])
def test_writer(cpu, chunk, buffer, writes):
    row = cpu.measure(writer(cpu.device, total=100_003, chunk=chunk, buffer=buffer), rule=ONCE)
    assert (row["verified"], row["bytes_processed"], row["items_processed"]) == (True, 100_003, writes)


def test_a_writer_that_forgets_its_last_buffer_is_wrong(cpu, monkeypatch):
    monkeypatch.setattr(DeviceWriter, "close", lambda self: None)
    with pytest.raises(WrongOutputError, match="3 of 100003 differ"):
        cpu.measure(writer(cpu.device, total=100_003, chunk=1000, buffer=4000 + 2), rule=ONCE)


@pytest.mark.parametrize("program", ["add_two", "add_many"])
def test_roundtrip(cpu, program):
    assert cpu.measure(roundtrip(cpu.device, program=program), rule=ONCE)["verified"]


@pytest.mark.parametrize(
    ("axes", "reason"),
    [({}, "GPU's clock"), ({"input": "ab"}, "one character"), ({"fn": "sin", "input": "c"}, "a number")],
)
def test_latency_says_why_it_skips(cpu, axes, reason):
    with pytest.raises(sweep.Skip, match=reason):
        latency(cpu.device, **axes)
