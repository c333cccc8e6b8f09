"""Test the warning for impossible rates, on the specifications of an H100."""

import dataclasses

import pytest

import sweep
from sweep.device.backend import Properties
from sweep.measure.rates import rates, warn_if_impossible

H100 = Properties("H100", 80 * 2**30, 132, 2048, 50 * 2**20, 1.98e9, 3.35e12, (9, 0))
GB, MB = 10**9, 10**6


def message(seconds, data_bytes=0, gpu=H100, **work):
    row = rates(sweep.Case(int, **work), gpu, seconds) | {"median_s": seconds}
    warn_if_impossible(row, gpu, lambda: data_bytes)
    assert row.get("warnings") == (["impossible_rate"] if "message" in row else None)
    return row.get("message")


@pytest.mark.parametrize("data_bytes", [0, GB])
def test_more_than_the_memory_delivers(data_bytes):
    assert message(1e-3, data_bytes, bytes_processed=3.3 * GB) is None
    assert "4,700 GB/s is more than the 3,350 GB/s" in message(1e-3, data_bytes, bytes_processed=4.7 * GB)


def test_the_cache_may_serve_a_part_of_larger_data():
    assert message(20e-6, 80 * MB, bytes_processed=80 * MB) is None


def test_data_in_the_cache_may_be_read_many_times():
    assert message(1e-3, 4 * MB, bytes_processed=20 * GB) is None
    assert "its caches" in message(1e-3, 4 * MB, bytes_processed=100 * GB)


def test_bytes_that_are_not_in_the_gpus_memory_have_no_limit():
    assert message(1e-3, bytes_processed=100 * GB, device_memory=False) is None


def test_more_than_the_tensor_cores_do():
    assert message(1.0, flops=1979 * 10**12) is None  # the data sheet's rate for float8
    assert "21,000 TFLOP/s is more than" in message(1.0, flops=21 * 10**15)


@pytest.mark.parametrize(
    "gpu", [dataclasses.replace(H100, compute_capability=(99, 0)), Properties("CPU", GB)]
)
def test_an_unknown_device_has_no_limit_for_flops(gpu):
    assert message(1.0, gpu=gpu, flops=10**18) is None
