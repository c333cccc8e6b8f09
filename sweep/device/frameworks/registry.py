"""The frameworks that tasks have imported, each taken up at the moment of its import."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from sweep.device.frameworks.base import Framework, GraphMemory
from sweep.device.frameworks.jax import Jax
from sweep.device.frameworks.pytorch import PyTorch, TorchConfig
from sweep.device.frameworks.torch_build_lock import TorchExtensions
from sweep.device.frameworks.torch_internals import COMPILE_CONFIG_MODULES
from sweep.device.import_hook import ImportHook
from sweep.device.process_options import ProcessOptions

_BY_MODULE: dict[str, type[Framework]] = {
    "torch": PyTorch,
    **dict.fromkeys(COMPILE_CONFIG_MODULES, TorchConfig),
    "torch.utils.cpp_extension": TorchExtensions,
    "jax": Jax,
}


class LoadedFrameworks:
    """It hooks into imports, since a task may import, set a flag and launch, all before it returns to us."""

    def __init__(self, options: ProcessOptions, stream: Any) -> None:
        self._options = options
        self._stream = stream
        self._loaded: list[Framework] = []
        for name in _BY_MODULE:
            if name in sys.modules:
                self._take_up(sys.modules[name])
        self._hook = ImportHook(self._importing)

    @contextmanager
    def _importing(self, module: ModuleType) -> Iterator[None]:
        yield
        if module.__name__ in _BY_MODULE:
            self._take_up(module)

    def _take_up(self, module: ModuleType) -> None:
        framework = _BY_MODULE[module.__name__](module, self._stream)
        self._loaded.append(framework)
        self._options.add(framework.process_options())

    def graph_memory(self) -> GraphMemory:
        memories = [framework.graph_memory() for framework in self._loaded]

        @contextmanager
        def use_all() -> Iterator[None]:
            with ExitStack() as stack:
                for memory in memories:
                    stack.enter_context(memory())
                yield

        return use_all

    def wait_function(self, returned: Any) -> Callable[[Any], object] | None:
        return next(filter(None, (framework.wait_function(returned) for framework in self._loaded)), None)

    def live_bytes(self) -> int:
        return sum(framework.live_bytes() for framework in self._loaded)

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
