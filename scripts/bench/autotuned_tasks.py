"""The tasks that `autotuned.py` tunes. They declare no tuning axes."""

from typing import Any

import torch
from torch.nn import functional

import sweep

Shape = tuple[int, int, int, int]


@sweep.task
def attention(device: Any, shape: Shape = (1, 32, 2048, 128)) -> sweep.Case:
    """Causal attention. The shape is batch, heads, length and width. Without a device, there is no check."""
    import autotuned_attention

    q, k, v = torch.randn(3, *shape, device="cuda", dtype=torch.bfloat16)
    expected = functional.scaled_dot_product_attention(q, k, v, is_causal=True) if device else None
    return sweep.Case(lambda: autotuned_attention.attention(q, k, v), expected=expected, atol=2e-2)


@sweep.task
def gla(device: Any, shape: Shape = (4, 2048, 16, 128)) -> sweep.Case:
    """Gated linear attention of fla-core, forward and backward. The shape is batch, length, heads and width."""
    from fla.ops.gla import chunk_gla

    q, k, v, gate, gradient = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(5))
    inputs = [tensor.requires_grad_() for tensor in (q, k, v, functional.logsigmoid(gate))]

    def run() -> tuple[Any, ...]:
        out, _ = chunk_gla(*inputs)
        return out.detach(), *torch.autograd.grad(out, inputs, gradient)

    return sweep.Case(run)
