"""A common view of NumPy, CuPy, PyTorch and JAX arrays. It avoids copies and imports no framework."""

import math
import sys
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np


class Access(Enum):
    """Whether writing to a view changes the value that it was made from."""

    WRITABLE = auto()
    WRAPPED = auto()  # converted by the object's own code, which may have made a copy
    READ_ONLY = auto()  # must not or cannot be written
    PYTHON_VALUE = auto()  # a scalar or a list, copied


class ArrayView(NamedTuple):
    """An array of any framework, seen as the NumPy or CuPy array `data`.

    On the device, `data` stores the types that NumPy lacks as unsigned integers; `dtype` is the real type.
    """

    data: Any
    dtype: np.dtype[Any]
    access: Access
    source: Any

    @property
    def is_on_device(self) -> bool:
        return not isinstance(self.data, np.ndarray)

    @property
    def address(self) -> int:
        return int(self.data.data.ptr if self.is_on_device else self.data.__array_interface__["data"][0])

    def on_host(self) -> Any:
        """Return the values as a NumPy array, copying them from the device if necessary."""
        return self.data.get().view(self.dtype) if self.is_on_device else self.data

    def on_device(self, xp: Any) -> "ArrayView":
        """Return a view on the device, copying the values there if necessary."""
        if self.is_on_device:
            return self
        data = self.data
        if data.dtype.char in "gG" or not data.dtype.isnative:
            data = data.astype({"g": "d", "G": "D"}.get(data.dtype.char, data.dtype.char))
        return ArrayView(
            xp.asarray(data.view(storage_dtype(data.dtype))), data.dtype, Access.READ_ONLY, self.source
        )

    def assign(self, values: Any) -> None:
        """Overwrite the array with the values of a NumPy array of its shape and dtype."""
        if not self.is_on_device:
            self.data[...] = values
        elif self.data.flags.c_contiguous:
            self.data.set(np.asarray(values, order="C").view(self.data.dtype))
        else:
            dense = self._replace(data=type(self.data)(self.data.shape, self.data.dtype))
            dense.assign(values)
            self.data[...] = dense.data

    def without_broadcast(self) -> "ArrayView":
        """Return a view in which each broadcast axis has length one."""
        if 0 not in self.data.strides:
            return self
        return self._replace(data=self.data[tuple(slice(None if step else 1) for step in self.data.strides)])

    def overlaps(self, other: "ArrayView") -> bool:
        """Return whether the two views share any memory."""
        if self.is_on_device != other.is_on_device or not (self.data.size and other.data.size):
            return False
        return bool(np.shares_memory(self._address_layout(), other._address_layout()))

    def _address_layout(self) -> Any:
        """Return a NumPy array with the same addresses, for overlap tests only. It must not be read."""
        if not self.is_on_device:
            return self.data
        layout = {"shape": self.data.shape, "strides": self.data.strides, "typestr": self.data.dtype.str}
        return np.asarray(
            SimpleNamespace(__array_interface__={**layout, "data": (self.address, True), "version": 3})
        )


def is_narrow_float(dtype: np.dtype[Any]) -> bool:
    """Return whether `dtype` is one of ml_dtypes' floating-point types, such as bfloat16."""
    return dtype.type.__module__.startswith("ml_dtypes") and "float" in dtype.type.__name__


def storage_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the unsigned integer type that stores a narrow float, or any other dtype unchanged."""
    return np.dtype(f"u{dtype.itemsize}") if is_narrow_float(dtype) else dtype


def widened(array: Any) -> Any:
    """Convert bfloat16 and 8-bit floats to float32, and return other arrays as they are."""
    return array.astype(np.float32) if is_narrow_float(array.dtype) else array


def copy_of(value: Any) -> Any:
    """Return a copy of an array of any framework on the same device, or the value itself if it is no array."""
    if _is_instance(value, "torch", "Tensor"):
        return value.detach().clone()
    return value.copy() if hasattr(value, "copy") else value


def is_array(value: object, xp: Any) -> bool:
    return (
        isinstance(value, np.ndarray | xp.ndarray)
        or _is_instance(value, "torch", "Tensor")
        or is_jax_array(value)
        or hasattr(type(value), "__cuda_array_interface__")
    )


def is_jax_array(value: object) -> bool:
    return _is_instance(value, "jax", "Array")


def view_of(value: Any, xp: Any) -> ArrayView:
    """Return an ArrayView of an array of any supported framework, or of a Python number or list."""
    if isinstance(value, np.ndarray):
        return ArrayView(
            np.asarray(value),
            value.dtype,
            Access.WRITABLE if value.flags.writeable else Access.READ_ONLY,
            value,
        )
    if isinstance(value, xp.ndarray):
        return _view_of_cupy(value, Access.WRITABLE, value, xp)
    if _is_instance(value, "torch", "Tensor"):
        return _view_of_tensor(value, xp)
    if is_jax_array(value):
        return _view_of_jax(value, xp)
    if xp is not np and (interface := getattr(value, "__cuda_array_interface__", None)):
        return _view_of_cupy(
            xp.asarray(value), Access.READ_ONLY if interface["data"][1] else Access.WRAPPED, value, xp
        )
    array = np.asarray(value)
    is_numbers = isinstance(value, int | float | complex | np.generic | list | tuple | range)
    return ArrayView(array, array.dtype, Access.PYTHON_VALUE if is_numbers else Access.WRAPPED, value)


def _is_instance(value: object, module: str, name: str) -> bool:
    """Return whether `value` is an instance of `module.name`, without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _view_of_cupy(array: Any, access: Access, source: Any, xp: Any) -> ArrayView:
    if not is_narrow_float(array.dtype):
        return ArrayView(array, array.dtype, access, source)
    return ArrayView(
        xp.ndarray(array.shape, storage_dtype(array.dtype), array.data, array.strides),
        array.dtype,
        access,
        source,
    )


def _view_of_tensor(source: Any, xp: Any) -> ArrayView:
    """Return a writable view of a PyTorch tensor, or a read-only host copy if it cannot be viewed."""
    torch, tensor, access = sys.modules["torch"], source.detach(), Access.WRITABLE
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg() or (tensor.is_cuda and xp is np):
        tensor, access = tensor.to_dense().resolve_conj().resolve_neg().cpu(), Access.READ_ONLY
    dtype = _torch_dtype_to_numpy(str(tensor.dtype).removeprefix("torch."))
    if not tensor.is_cuda or not tensor.numel() or not tensor.data_ptr():
        bits = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}")) if is_narrow_float(dtype) else tensor
        return ArrayView(bits.cpu().numpy().view(dtype), dtype, access, source)
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    extent = dtype.itemsize + sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True)
    )
    memory = xp.cuda.UnownedMemory(tensor.data_ptr(), extent, tensor, tensor.device.index)
    return ArrayView(
        xp.ndarray(tuple(tensor.shape), storage_dtype(dtype), xp.cuda.MemoryPointer(memory, 0), strides),
        dtype,
        access,
        source,
    )


def _view_of_jax(source: Any, xp: Any) -> ArrayView:
    is_on_gpu = xp is not np and {device.platform for device in source.devices()} == {"gpu"}
    if not is_on_gpu or not math.prod(source.shape):
        array = np.asarray(source)
        return ArrayView(array, array.dtype, Access.READ_ONLY, source)
    bits = source.view(storage_dtype(source.dtype)) if is_narrow_float(source.dtype) else source
    return ArrayView(xp.asarray(bits.block_until_ready()), source.dtype, Access.READ_ONLY, source)


def _torch_dtype_to_numpy(name: str) -> np.dtype[Any]:
    """Return the NumPy or ml_dtypes type that has this PyTorch type's name."""
    if not name.startswith(("bfloat", "float8")) and hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    if not hasattr(ml_dtypes, name):
        raise TypeError(f"cannot check a Tensor of {name}; convert it to a type that NumPy or ml_dtypes has")
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype
