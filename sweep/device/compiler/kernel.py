"""The kernel that `Device.kernel` returns, and the checks of its launch arguments."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import cupy

from sweep.device import cupy_internals
from sweep.device.compiler import signature
from sweep.device.compiler.launch_limits import exceeded_limit
from sweep.device.compiler.nvrtc import CompiledKernel, compile_kernel, device_runtime_library

_RELOCATABLE = {"--device-c", "-dc", "-rdc=true", "--relocatable-device-code=true"}
_live_kernels: "weakref.WeakSet[Kernel]" = weakref.WeakSet()


class Kernel(cupy_internals.RawKernel):
    """A compiled `cupy.RawKernel` whose launches are checked until the timing starts."""

    def __init__(self, text: str, name: str, options: tuple[str, ...]) -> None:
        compiled, function = load_function(text, name, options)
        super().__init__(text, compiled.symbol, options)
        self._init_arguments = (text, name, options)
        self._log = compiled.binary.log
        self.kernel = self.checked = CheckedLaunch(name, function, compiled.parameters)
        _live_kernels.add(self)

    def compile(self, log_stream: Any = None) -> None:
        """Write the compiler's log to `log_stream`. The kernel is already compiled."""
        if log_stream:
            log_stream.write(self._log)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, self._init_arguments


class CheckedLaunch:
    """Wraps a kernel function to convert its arguments and to explain a launch that CUDA rejects."""

    def __init__(self, name: str, function: Any, parameters: list[signature.Parameter] | None) -> None:
        self.function = function
        self.warnings: list[str] = []
        self._name = name
        self._parameters = parameters
        self._conversions_by_types: dict[tuple[type, ...], list[tuple[int, signature.Conversion]]] = {}
        self._has_converted = False

    @property
    def can_be_bypassed(self) -> bool:
        """Whether the kernel has been launched, and no launch needed an argument converted."""
        return bool(self._conversions_by_types) and not self._has_converted

    def __getattr__(self, name: str) -> Any:
        return getattr(self.function, name)

    def __call__(self, grid: Any, block: Any, args: Sequence[Any], **launch: Any) -> None:
        types = tuple(map(type, args))
        if (plan := self._conversions_by_types.get(types)) is None:
            plan = self._conversions_by_types[types] = self._find_conversions(args)
        if plan:
            args = list(args)
            for index, convert in plan:
                given = args[index]
                args[index] = convert(given)
                self._has_converted |= args[index] is not given
            args = tuple(args)
        try:
            self.function(grid, block, args, **launch)
        except (cupy_internals.CUDADriverError, OverflowError) as error:
            if cause := self._exceeded_limit(grid, block, launch.get("shared_mem", 0)):
                error.args = (f"{self._name} {cause}\n{error}",)
            raise

    def _find_conversions(self, args: Sequence[Any]) -> list[tuple[int, signature.Conversion]]:
        """Check the arguments, and return the index and the conversion of each that may need one."""
        if self._parameters is None:
            return []
        if len(args) != len(self._parameters):
            raise TypeError(
                f"{self._name} takes {len(self._parameters)} arguments, and was given {len(args)}"
            )
        self.warnings += filter(None, map(signature.type_warning, self._parameters, args))
        conversions = enumerate(map(signature.conversion, self._parameters, args))
        return [(index, convert) for index, convert in conversions if convert]

    def _exceeded_limit(self, grid: Any, block: Any, shared_bytes: int) -> str | None:
        """Describe the limit that a rejected launch exceeded, or return None if none is found."""
        try:
            gpu = cupy.cuda.Device().attributes
            kernel = {
                name: cupy_internals.function_attribute(self.function, name)
                for name in (
                    "MAX_THREADS_PER_BLOCK",
                    "NUM_REGS",
                    "SHARED_SIZE_BYTES",
                    "MAX_DYNAMIC_SHARED_SIZE_BYTES",
                )
            }
        except RuntimeError:  # the context is broken, which is then the cause
            return None
        return exceeded_limit(grid, block, shared_bytes, gpu, kernel)


def check_launches(enabled: bool) -> None:
    """Turn the argument checks of all kernels on, or turn off those that convert nothing, so they are not timed."""
    for kernel in _live_kernels:
        kernel.kernel = (
            kernel.checked.function if kernel.checked.can_be_bypassed and not enabled else kernel.checked
        )


def argument_warnings() -> list[str]:
    """Return the warnings about argument types from the launches of all live kernels."""
    return [warning for kernel in _live_kernels for warning in kernel.checked.warnings]


@functools.lru_cache(maxsize=1024)
def load_function(text: str, name: str, options: tuple[str, ...]) -> tuple[CompiledKernel, Any]:
    """Compile and load a kernel, and return the compiled kernel and the CuPy function that launches it."""
    compiled = compile_kernel(text, name, options)
    module = _load_module(compiled.binary.code, bool(_RELOCATABLE.intersection(options)))
    try:
        return compiled, module.get_function(compiled.symbol)
    except cupy_internals.CUDADriverError as error:
        if "NOT_FOUND" in str(error):
            error.args = (
                f'the source has no kernel named {name}; declare it extern "C" __global__\n{error}',
            )
        raise


@functools.lru_cache(maxsize=1024)
def _load_module(code: bytes, is_relocatable: bool) -> Any:
    """Load a binary onto the GPU, after linking it with the device runtime if it is relocatable."""
    if is_relocatable:
        code = cupy_internals.link(code, device_runtime_library())
    return cupy_internals.load_module(code)
