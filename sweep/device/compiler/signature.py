"""Read a kernel's parameter types from its binary, and convert launch arguments to them."""

import re
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sweep.api.dtypes import dtype_from_name

PROBE_FILE = "sweep's probe"
_PROBE = Path(__file__).with_suffix(".cu").read_text()
_KERNEL = re.compile(r"__global__[^;{]*?\b(\w+)\s*\(([^()]*)\)\s*\{")
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_INTEGERS, _FLOATS = "?bBhHiIqQ", "eEfd"

Conversion = Callable[[Any], Any]


class Parameter(NamedTuple):
    """One parameter of a kernel: its name in messages, its type and its size in bytes."""

    label: str
    letter: str  # NumPy's character code for the type, as extended in signature.cu
    size: int
    pointee: str  # the code of the type that a pointer points to

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtype(self.letter)


def kernel_names(text: str) -> list[str]:
    """Return the names of the kernels that `text` appears to define, found with a regular expression."""
    return list(dict.fromkeys(name for name, _ in _KERNEL.findall(_COMMENT.sub(" ", text))))


def with_probe(text: str, names: Sequence[str]) -> str:
    """Append code to `text` that stores the parameter types of these kernels in the binary."""
    lines = [text, f'\n#line 1 "{PROBE_FILE}"', _PROBE]
    for number, name in enumerate(names):
        if name.isidentifier():
            lines += [f"namespace sweep_absent {{ __device__ void {name}(sweep_missing); }}"]
        lines += [f"SWEEP_SIGNATURE({number}, ::{name.lstrip('&: ')})"]
    return "\n".join(lines)


def read_parameters(binary: bytes, number: int, name: str, text: str) -> list[Parameter] | None:
    """Return the parameters of the kernel at index `number` in `with_probe`, or None if it was not found."""
    start = binary.find(b"SWEEPSIG" + struct.pack("<I", number))
    if start < 0:
        return None
    [count] = struct.unpack_from("<I", binary, start + 12)
    found = list(struct.iter_unpack("<BBH", binary[start + 16 : start + 16 + 4 * count]))
    if any(letter == 0 for letter, _, _ in found):
        return None
    bare_name = name.partition("<")[0].rpartition(":")[2].strip()
    lists = {listed for kernel, listed in _KERNEL.findall(_COMMENT.sub(" ", text)) if kernel == bare_name}
    declared = [" ".join(part.split()) for part in lists.pop().split(",")] if len(lists) == 1 else []
    labels = [f" ({part})" for part in declared] if len(declared) == count else [""] * count
    return [
        Parameter(f"argument {position} of {name}{label}", chr(letter), size, chr(pointee))
        for position, (label, (letter, pointee, size)) in enumerate(zip(labels, found, strict=True), 1)
    ]


def conversion(parameter: Parameter, value: Any) -> Conversion | None:
    """Return the function that converts values of this type for the parameter, or None if none is needed.

    Raise TypeError if the type cannot be converted. The function returns its argument itself if CuPy
    would pass that correctly.
    """
    is_integer = isinstance(value, int | np.integer | np.bool_)
    if (
        isinstance(value, np.ndarray)
        and value.size == 1
        and parameter.letter != "V"
        and not value.dtype.names
    ):
        inner = conversion(parameter, value.flat[0])  # CuPy passes such an array by value
        return inner and (lambda array: inner(array.flat[0]))
    if isinstance(value, np.ndarray | np.void):
        is_too_small = value.size == 1 and value.nbytes < parameter.size
        if value.size != 1 or is_too_small:
            raise _argument_error(
                parameter, value, f"it takes {parameter.size} bytes, and no array on the host"
            )
    elif not isinstance(value, int | float | complex | np.generic):
        return _pointer_conversion(parameter, value)
    elif parameter.letter in _FLOATS and not isinstance(value, complex | np.complexfloating):
        is_raw_bits = parameter.size == 2 and isinstance(value, np.uint16 | np.int16)
        return None if is_raw_bits or np.asarray(value).dtype == parameter.dtype else parameter.dtype.type
    elif parameter.letter in _INTEGERS + "P" and is_integer:
        return _integer_conversion(parameter, value)
    elif parameter.letter != "V":
        wanted = {"P": "an array on the device"}.get(parameter.letter, f"a value of {parameter.dtype}")
        raise _argument_error(parameter, value, f"give {wanted}")
    elif (size := np.asarray(value).nbytes) < parameter.size or (size > parameter.size and not is_integer):
        raise _argument_error(
            parameter, value, f"that has {size} bytes, so give a NumPy value of {parameter.size}"
        )
    return None


def type_warning(parameter: Parameter, value: Any) -> str | None:
    """Return a warning if an array's dtype differs from the pointer's. It is no error, as kernels may reinterpret."""
    given = getattr(value, "dtype", None)
    if (
        parameter.letter != "P"
        or parameter.pointee == "V"
        or np.isscalar(value)
        or not isinstance(given, np.dtype)
    ):
        return None
    size, is_float = (
        2 if parameter.pointee == "E" else np.dtype(parameter.pointee).itemsize,
        given.kind not in "biu",
    )
    if given.itemsize != size or is_float != (parameter.pointee in _FLOATS):
        return f"{parameter.label} points to {_dtype(parameter.pointee)}, but the array holds {given}"
    return None


def _pointer_conversion(parameter: Parameter, value: Any) -> Conversion | None:
    """Check that the parameter can take a pointer, and return a conversion if `value` is a PyTorch tensor."""
    if parameter.letter in _FLOATS or parameter.size < 8:
        raise _argument_error(parameter, value, "it is no pointer, so give a number")
    if hasattr(value, "data_ptr"):  # PyTorch's
        return lambda tensor: np.uint64(tensor.data_ptr())
    return None


def _integer_conversion(parameter: Parameter, value: Any) -> Conversion | None:
    """Return a conversion that checks an integer's range and widens it, or None if it has the right size."""
    size = 8 if type(value) is int else np.asarray(value).itemsize
    if size == parameter.size and isinstance(value, np.generic):
        return None
    bits, is_signed = 8 * parameter.size, parameter.letter in "bhiq"
    # C's way of writing an unsigned mask is -1.
    lowest, highest = (0, 1) if parameter.letter == "?" else (-(2 ** (bits - 1)), 2 ** (bits - is_signed) - 1)
    unsigned = np.dtype(f"u{parameter.size}").type

    def convert(given: Any) -> Any:
        number = int(given)
        if not lowest <= number <= highest:
            raise OverflowError(f"{parameter.label} cannot hold {number:,}; widen the parameter")
        # The low bytes of a wider integer are the same number.
        return given if size >= parameter.size and number < 2**63 else unsigned(number % 2**bits)

    return convert


def _dtype(letter: str) -> np.dtype[Any]:
    return dtype_from_name("bfloat16") if letter == "E" else np.dtype(letter)


def _argument_error(parameter: Parameter, value: Any, remedy: str) -> TypeError:
    """Build the TypeError for a value that the parameter cannot take."""
    kind = type(value)
    return TypeError(
        f"{parameter.label} cannot take a {kind.__module__}.{kind.__name__}; {remedy}".replace(
            "builtins.", "Python "
        )
    )
