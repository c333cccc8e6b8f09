"""The kernel that a task gets: a `cupy.RawKernel` whose launches are checked until the timing starts."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import cupy

from sweep.device import cupy_internals
from sweep.device.compiler import signature
from sweep.device.compiler.launch_limits import exceeded_limit
from sweep.device.compiler.nvrtc import Compiled, compile_kernel, device_runtime_library

_RELOCATABLE = {"--device-c", "-dc", "-rdc=true", "--relocatable-device-code=true"}
_alive: "weakref.WeakSet[Kernel]" = weakref.WeakSet()


class Kernel(cupy.RawKernel):  # type: ignore[misc]
    kernel: Any = None  # what RawKernel launches, and reads its attributes from

    def __init__(self, text: str, name: str, options: tuple[str, ...]) -> None:
        compiled, function = load_function(text, name, options)
        super().__init__(text, compiled.symbol, options)
        self._made_from = (text, name, options)
        self._log = compiled.binary.log
        self.kernel = self.checked = CheckedLaunch(name, function, compiled.parameters)
        _alive.add(self)

    def compile(self, log_stream: Any = None) -> None:
        """Write the compiler's output, since the compiling is done."""
        if log_stream:
            log_stream.write(self._log)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, self._made_from


class CheckedLaunch:
    """Stands in for CuPy's function: fits the arguments to the parameters, and explains a refused launch."""

    def __init__(self, name: str, function: Any, parameters: list[signature.Parameter] | None) -> None:
        self.function = function
        self.warnings: list[str] = []
        self._name = name
        self._parameters = parameters
        self._plans: dict[tuple[type, ...], list[tuple[int, signature.Conversion]]] = {}
        self._has_converted = False

    @property
    def is_needless(self) -> bool:
        """Whether there were launches, and all would have been right without it."""
        return bool(self._plans) and not self._has_converted

    def __getattr__(self, name: str) -> Any:
        return getattr(self.function, name)

    def __call__(self, grid: Any, block: Any, args: Sequence[Any], **launch: Any) -> None:
        types = tuple(map(type, args))
        if (plan := self._plans.get(types)) is None:
            plan = self._plans[types] = self._plan(args)
        if plan:
            args = list(args)
            for place, convert in plan:
                given = args[place]
                args[place] = convert(given)
                self._has_converted |= args[place] is not given
            args = tuple(args)
        try:
            self.function(grid, block, args, **launch)
        except (cupy.cuda.driver.CUDADriverError, OverflowError) as error:
            if cause := self._exceeded_limit(grid, block, launch.get("shared_mem", 0)):
                error.args = (f"{self._name} {cause}\n{error}",)
            raise

    def _plan(self, args: Sequence[Any]) -> list[tuple[int, signature.Conversion]]:
        if self._parameters is None:
            return []
        if len(args) != len(self._parameters):
            raise TypeError(
                f"{self._name} takes {len(self._parameters)} arguments, and was given {len(args)}"
            )
        self.warnings += filter(None, map(signature.type_warning, self._parameters, args))
        conversions = enumerate(map(signature.conversion, self._parameters, args))
        return [(place, convert) for place, convert in conversions if convert]

    def _exceeded_limit(self, grid: Any, block: Any, shared_bytes: int) -> str | None:
        driver = cupy.cuda.driver
        try:
            gpu = cupy.cuda.Device().attributes
            kernel = {
                name: driver.funcGetAttribute(getattr(driver, f"CU_FUNC_ATTRIBUTE_{name}"), self.function.ptr)
                for name in (
                    "MAX_THREADS_PER_BLOCK",
                    "NUM_REGS",
                    "SHARED_SIZE_BYTES",
                    "MAX_DYNAMIC_SHARED_SIZE_BYTES",
                )
            }
        except RuntimeError:  # the context is lost, which is then the cause
            return None
        return exceeded_limit(grid, block, shared_bytes, gpu, kernel)


def check_launches(wanted: bool) -> None:
    """Turn every kernel's check on, or turn it off where it has proved needless, so that no timer sees it."""
    for kernel in _alive:
        kernel.kernel = (
            kernel.checked.function if kernel.checked.is_needless and not wanted else kernel.checked
        )


def argument_warnings() -> list[str]:
    return [warning for kernel in _alive for warning in kernel.checked.warnings]


@functools.lru_cache(maxsize=1024)
def load_function(text: str, name: str, options: tuple[str, ...]) -> tuple[Compiled, Any]:
    """A kernel's binary, and CuPy's function that launches it."""
    compiled = compile_kernel(text, name, options)
    module = _module(compiled.binary.code, bool(_RELOCATABLE.intersection(options)))
    try:
        return compiled, module.get_function(compiled.symbol)
    except cupy.cuda.driver.CUDADriverError as error:
        if "NOT_FOUND" in str(error):
            error.args = (
                f'the source has no kernel named {name}; declare it extern "C" __global__\n{error}',
            )
        raise


@functools.lru_cache(maxsize=1024)
def _module(code: bytes, is_relocatable: bool) -> Any:
    if is_relocatable:
        code = cupy_internals.link(code, device_runtime_library())
    return cupy_internals.load_module(code)
