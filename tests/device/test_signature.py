"""Test the reading of kernel signatures, the conversion of arguments, and the messages about launch limits."""

import numpy as np
import pytest

from nvrtc import compile_cubin
from sweep.device.compiler import signature
from sweep.device.compiler.launch_limits import exceeded_limit

SOURCE = """
enum Mode { FAST }; struct Triple { float a, b, c; };
extern "C" __global__ void __launch_bounds__(64) every(const T* __restrict__ x,  // in, not out
    float scale, double wide, int n, unsigned mask, size_t size, Mode mode, Triple triple) {}
template <class U> __global__ void generic(U value) {}
#if 0
extern "C" __global__ void dropped(int n) {}
#endif
"""
X, SCALE, WIDE, N, MASK, SIZE, MODE, TRIPLE = range(8)


@pytest.fixture(scope="module")
def signatures():
    names = [*signature.kernel_names(SOURCE), "generic<short>"]
    cubin = compile_cubin(signature.with_probe(SOURCE, names), {"T": "float"})
    return {name: signature.read_parameters(cubin, number, name, SOURCE) for number, name in enumerate(names)}


def converted(signatures, index, value):
    convert = signature.conversion(signatures["every"][index], value)
    return convert(value) if convert else value


def test_parameter_sizes_and_types_are_read_from_the_binary(signatures):
    described = {name: each and [(p.letter, p.size) for p in each] for name, each in signatures.items()}
    assert described == {
        "every": [("P", 8), ("f", 4), ("d", 8), ("i", 4), ("I", 4), ("Q", 8), ("V", 4), ("V", 12)],
        "generic": None,
        "dropped": None,
        "generic<short>": [("h", 2)],
    }


@pytest.mark.parametrize(
    ("index", "value"),
    [
        *[(X, value) for value in (None, np.uint64(2**40), 2**40)],
        (SCALE, np.float32(2)),
        (SCALE, np.array([2], np.float32)),
        (WIDE, 2.0),
        *[(N, value) for value in (-5, np.int64(7), np.uint32(7))],
        (MASK, -1),
        (MASK, 2**32 - 1),
        (MODE, 0),
        (TRIPLE, np.zeros(1, "f4,f4,f4")),
    ],
)
def test_arguments_that_cupy_passes_correctly_are_not_converted(signatures, index, value):
    assert converted(signatures, index, value) is value


@pytest.mark.parametrize(
    ("index", "value", "expected"),
    [
        (SCALE, 2.5, np.float32(2.5)),
        (SCALE, 2, np.float32(2)),
        (SCALE, np.array(2.5), np.float32(2.5)),
        (WIDE, np.float32(2), np.float64(2)),
        (N, True, np.int32(1)),
        (N, np.int8(-1), np.int32(-1)),
        (SIZE, np.int32(7), np.uint64(7)),
        (SIZE, 2**64 - 1, np.uint64(2**64 - 1)),
    ],
)
def test_numbers_are_converted(signatures, index, value, expected):
    assert converted(signatures, index, value).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (N, 2.5, r"argument 4 of every \(int n\) cannot take a Python float"),
        (N, 2**31, "cannot hold 2,147,483,648"),
        (N, None, "no pointer"),
        (X, 1.0, "give an array on the device"),
        (X, np.ones(4), "no array on the host"),
        (X, np.ones(1, np.float32), "give an array on the device"),
        (TRIPLE, np.float64(1), "give a NumPy value of 12"),
    ],
)
def test_an_unconvertible_argument_raises_a_clear_error(signatures, index, value, message):
    with pytest.raises((TypeError, OverflowError), match=message):
        converted(signatures, index, value)


def test_an_array_of_another_type_gets_a_warning(signatures):
    assert signature.type_warning(signatures["every"][X], np.ones(2)).endswith(
        "to float32, but the array holds float64"
    )
    assert signature.type_warning(signatures["every"][X], np.ones(2, np.float32)) is None


GPU = {"MaxThreadsPerBlock": 1024, "MaxRegistersPerBlock": 65536, "MaxSharedMemoryPerBlockOptin": 100_000}
GPU |= {f"Max{what}Dim{axis}": 65535 for what in ("Block", "Grid") for axis in "XYZ"}


@pytest.mark.parametrize(
    ("grid", "block", "shared", "registers", "message"),
    [
        ((1,), (64, 32), 0, 32, "2,048 threads in a block, and the limit is 1,024"),
        ((1, 70_000), (1,), 0, 32, "70,000 blocks along y, and the limit is from 1 to 65,535"),
        ((1,), (1024,), 0, 128, "131,072 registers in a block"),
        ((1,), (1024,), 0, 32, "__launch_bounds__ is 512"),
        ((1,), (1,), 100_000, 32, "100,016 bytes of shared memory in a block, and the limit is 100,000"),
        ((1,), (1,), 60_000, 32, "60,000 bytes of dynamic shared memory, and the limit is 49,136"),
    ],
)
def test_a_refused_launch_names_the_limit_and_the_amount(grid, block, shared, registers, message):
    kernel = {"MAX_THREADS_PER_BLOCK": 512, "SHARED_SIZE_BYTES": 16, "MAX_DYNAMIC_SHARED_SIZE_BYTES": 49_136}
    assert message in exceeded_limit(grid, block, shared, GPU, {**kernel, "NUM_REGS": registers})
