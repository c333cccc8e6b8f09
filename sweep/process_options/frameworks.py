"""The process options of PyTorch and JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sweep.device.frameworks.torch_internals import COMPILE_CONFIG_MODULES
from sweep.process_options.option import ProcessOption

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


def _torch_options(torch: Any, on_gpu: bool) -> dict[str, ProcessOption]:
    backends = torch.backends
    deterministic = ProcessOption(
        lambda: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        lambda modes: torch.use_deterministic_algorithms(modes[0], warn_only=modes[1]),
    )
    options = {
        "fp32_precision": _attribute_option(backends, "fp32_precision"),
        "float32_matmul_precision": ProcessOption(
            torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
        ),
        "default_dtype": ProcessOption(torch.get_default_dtype, torch.set_default_dtype),
        "default_device": ProcessOption(partial(_default_device, torch), torch.set_default_device),
        "grad_enabled": ProcessOption(torch.is_grad_enabled, torch.set_grad_enabled),
        "anomaly_enabled": ProcessOption(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "num_threads": ProcessOption(torch.get_num_threads, torch.set_num_threads),
        "flush_denormal": ProcessOption(lambda: not _SUBNORMAL * 2, torch.set_flush_denormal),
        "deterministic_algorithms": deterministic,
        # Only leaving its context manager turns it off.
        "inference_mode": ProcessOption(torch.is_inference_mode_enabled, lambda on: None),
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
        options |= {f"backends.{path}.{name}": _attribute_option(owner, name) for name in names}
    if on_gpu and torch.cuda.is_available():
        options["current_stream"] = ProcessOption(torch.cuda.current_stream, torch.cuda.set_stream)
    return {f"torch {name}": option for name, option in options.items()}


def _default_device(torch: Any) -> Any:
    """Return PyTorch's default device, or None for the CPU: setting it by name would slow every call."""
    device = torch.get_default_device()
    return None if device.type == "cpu" else device


def _attribute_option(owner: object, name: str) -> ProcessOption:
    return ProcessOption(lambda: getattr(owner, name), lambda value: setattr(owner, name, value))


def _torch_compile_options(config: Any, on_gpu: bool) -> dict[str, ProcessOption]:
    """Return one option for a whole config module of torch.compile, which PyTorch imports late."""
    return {config.__name__: ProcessOption(config.get_config_copy, config.load_config)}


def _jax_options(jax: Any, on_gpu: bool) -> dict[str, ProcessOption]:
    config = jax.config
    names = list(config.values)  # its submodules add more as they are imported

    def read() -> dict[str, Any]:
        values = config.values
        return {name: values[name] for name in names}

    def write(wanted: dict[str, Any]) -> None:
        for name, value in read().items():
            if value != wanted[name]:
                config.update(name, wanted[name])

    return {"jax.config": ProcessOption(read, write)}


# Each function takes the imported module, and whether the backend is a GPU.
OPTIONS_BY_MODULE: dict[str, Callable[[Any, bool], dict[str, ProcessOption]]] = {
    "torch": _torch_options,
    **dict.fromkeys(COMPILE_CONFIG_MODULES, _torch_compile_options),
    "jax": _jax_options,
}
