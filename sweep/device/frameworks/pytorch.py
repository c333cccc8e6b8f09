"""PyTorch, and with it Triton: they launch on our stream, and their allocations can be captured."""

from contextlib import nullcontext
from functools import partial
from typing import Any

from sweep.device.frameworks import torch_internals
from sweep.device.frameworks.base import Framework, GraphMemory
from sweep.device.process_options import ProcessOption, attribute_option

# Under torch.backends. The older flags come first, since setting them sets the newer ones too.
_BACKEND_FLAGS = {
    "cudnn": ("enabled", "benchmark", "benchmark_limit", "deterministic", "allow_tf32", "fp32_precision"),
    "cudnn.conv": ("fp32_precision",),
    "cudnn.rnn": ("fp32_precision",),
    "mkldnn": ("enabled", "deterministic"),
    "mkldnn.matmul": ("fp32_precision",),
    "opt_einsum": ("enabled", "strategy"),
    "cuda.matmul": (
        "allow_fp16_reduced_precision_reduction",
        "allow_bf16_reduced_precision_reduction",
        "allow_fp16_accumulation",
        "fp32_precision",
    ),
}
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")
_SUBNORMAL = 5e-324


class PyTorch(Framework):
    def __init__(self, module: Any, stream: Any) -> None:
        super().__init__(module, stream)
        self._on_gpu = stream is not None and module.cuda.is_available()
        if self._on_gpu:
            self._earlier_stream = module.cuda.current_stream()
            module.cuda.set_stream(module.cuda.ExternalStream(stream.ptr))

    def process_options(self) -> dict[str, ProcessOption]:
        torch, backends = self.module, self.module.backends
        deterministic = ProcessOption(
            lambda: (
                torch.are_deterministic_algorithms_enabled(),
                torch.is_deterministic_algorithms_warn_only_enabled(),
            ),
            lambda modes: torch.use_deterministic_algorithms(modes[0], warn_only=modes[1]),
        )
        options = {
            "fp32_precision": attribute_option(backends, "fp32_precision"),
            "float32_matmul_precision": ProcessOption(
                torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
            ),
            "default_dtype": ProcessOption(torch.get_default_dtype, torch.set_default_dtype),
            "default_device": ProcessOption(self._default_device, torch.set_default_device),
            "grad_enabled": ProcessOption(torch.is_grad_enabled, torch.set_grad_enabled),
            "anomaly_enabled": ProcessOption(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
            "num_threads": ProcessOption(torch.get_num_threads, torch.set_num_threads),
            "flush_denormal": ProcessOption(lambda: not _SUBNORMAL * 2, torch.set_flush_denormal),
            "deterministic_algorithms": deterministic,
            "inference_mode": ProcessOption(
                torch.is_inference_mode_enabled, lambda on: None
            ),  # only its own exit ends it
            "blas_library": ProcessOption(
                backends.cuda.preferred_blas_library, backends.cuda.preferred_blas_library
            ),
            "linalg_library": ProcessOption(
                backends.cuda.preferred_linalg_library, backends.cuda.preferred_linalg_library
            ),
        }
        for kind in ("cpu", "cuda"):
            options[f"autocast on {kind}"] = ProcessOption(
                partial(torch.is_autocast_enabled, kind), partial(torch.set_autocast_enabled, kind)
            )
        for kernel in _ATTENTION_KERNELS:
            options[f"{kernel}_sdp"] = ProcessOption(
                getattr(backends.cuda, f"{kernel}_sdp_enabled"),
                getattr(backends.cuda, f"enable_{kernel}_sdp"),
            )
        for path, names in _BACKEND_FLAGS.items():
            owner = backends
            for step in path.split("."):
                owner = getattr(owner, step, None)
            options |= {f"backends.{path}.{name}": attribute_option(owner, name) for name in names}
        if self._on_gpu:
            options["current_stream"] = ProcessOption(torch.cuda.current_stream, torch.cuda.set_stream)
        return {f"torch {name}": option for name, option in options.items()}

    def _default_device(self) -> Any:
        """None for the CPU, since naming it installs a hook that slows every call."""
        device = self.module.get_default_device()
        return None if device.type == "cpu" else device

    def graph_memory(self) -> GraphMemory:
        return torch_internals.GraphPool(self.module).use if self._on_gpu else nullcontext

    def live_bytes(self) -> int:
        return int(self.module.cuda.memory_reserved()) if self._on_gpu else 0

    def reset_compiler(self) -> None:
        # Past its limit of recompilations, torch.compile runs a function uncompiled without an error.
        if torch_internals.is_compiler_loaded():
            self.module.compiler.reset()

    def release_memory(self) -> None:
        if self._on_gpu:
            self.module.cuda.empty_cache()

    def close(self) -> None:
        if self._on_gpu:
            self.module.cuda.set_stream(self._earlier_stream)


class TorchConfig(Framework):
    """The settings of torch.compile, whose modules PyTorch imports late."""

    def process_options(self) -> dict[str, ProcessOption]:
        return {self.module.__name__: ProcessOption(self.module.get_config_copy, self.module.load_config)}
