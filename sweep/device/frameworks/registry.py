"""Set up each supported framework when it is imported, and forward calls to all that are loaded."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from sweep.device.frameworks.base import Framework, GraphMemory, PointState
from sweep.device.frameworks.jax import Jax
from sweep.device.frameworks.pytorch import PyTorch
from sweep.device.frameworks.torch_build_lock import TorchExtensions
from sweep.device.frameworks.torch_internals import EXTENSION_MODULE
from sweep.device.frameworks.triton import Triton
from sweep.device.import_hook import ImportHook

_BY_MODULE: dict[str, type[Framework]] = {
    "torch": PyTorch,
    EXTENSION_MODULE: TorchExtensions,
    "triton": Triton,
    "jax": Jax,
}


class LoadedFrameworks:
    """The frameworks that this process has imported. Each method of `Framework` here acts on all of them.

    It uses an import hook, since a task can import a framework, set a flag and launch, all in one call.
    """

    def __init__(self, stream: Any, keeps_caches: bool = False) -> None:
        self.stream = stream
        self._keeps_caches = keeps_caches
        self._loaded: list[Framework] = []
        self._point_state: PointState | None = None
        self._subscribers: list[tuple[Collection[str], Callable[[ModuleType], None]]] = []
        self.subscribe(_BY_MODULE, self._add)
        self._hook = ImportHook(self._importing)

    def subscribe(self, names: Collection[str], callback: Callable[[ModuleType], None]) -> None:
        """Call `callback` with each of these modules: now if it is loaded, or else right after its import."""
        for name in names:
            if sys.modules.get(name):
                callback(sys.modules[name])
        self._subscribers.append((names, callback))

    @contextmanager
    def _importing(self, module: ModuleType) -> Iterator[None]:
        yield
        for names, callback in self._subscribers:
            if module.__name__ in names:
                callback(module)

    def _add(self, module: ModuleType) -> None:
        framework = _BY_MODULE[module.__name__](module, self.stream)
        framework.keeps_caches = self._keeps_caches
        self._loaded.append(framework)
        if self._point_state is not None:
            framework.activate_point(self._point_state)

    def activate_point(self, state: PointState | None) -> None:
        self._point_state = state
        for framework in self._loaded:
            framework.activate_point(state)

    def needs_point_threads(self) -> bool:
        return any(framework.needs_point_threads() for framework in self._loaded)

    def prepare_thread(self) -> None:
        for framework in self._loaded:
            framework.prepare_thread()

    def graph_memory(self) -> GraphMemory:
        """Create a pool in each framework for its allocations during the capture of CUDA graphs."""
        memories = [framework.graph_memory() for framework in self._loaded]

        @contextmanager
        def use_all() -> Iterator[None]:
            with ExitStack() as stack:
                for memory in memories:
                    stack.enter_context(memory())
                yield

        return use_all

    def wait_function(self, returned: Any) -> Callable[[Any], object] | None:
        """Return a function that waits for `returned`, if a framework computes it on its own streams."""
        return next(filter(None, (framework.wait_function(returned) for framework in self._loaded)), None)

    def live_bytes(self) -> int:
        return sum(framework.live_bytes() for framework in self._loaded)

    def track_peak_memory(self) -> Callable[[], int | None]:
        """Return a function that gives the sum of the frameworks' peak bytes from now on, or None if unknown."""
        readers = [framework.track_peak_memory() for framework in self._loaded]

        def read_all() -> int | None:
            peaks = [read() for read in readers]
            return None if None in peaks else sum(filter(None, peaks))

        return read_all

    def release_memory(self) -> None:
        for framework in self._loaded:
            framework.release_memory()

    def reset_compiler(self) -> None:
        for framework in self._loaded:
            framework.reset_compiler()

    def close(self) -> None:
        self._hook.close()
        for framework in self._loaded:
            framework.close()
