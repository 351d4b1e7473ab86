"""Attention by the fastest kernel for the device. B: batch, S: tokens, D: width."""

import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_UNFUSED_TOKENS = 4096  # Unfused attention holds tokens × tokens scores a head.


def attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Attention on `(B, heads, S, D)`. A `(W, heads, S, S)` bias repeats along B."""
    # On a CPU the fused kernel has no gradient for a bias.
    learns_bias = bias is not None and bias.requires_grad and bias.is_cpu
    if not (learns_bias or faster_unfused(query)):
        if bias is not None and len(bias) > 1:
            bias = bias.repeat(query.shape[0] // len(bias), 1, 1, 1)
        return F.scaled_dot_product_attention(query, key, value, bias)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    if bias is not None:
        scores = (scores.unflatten(0, (-1, len(bias))) + bias).flatten(0, 1)
    return scores.softmax(-1) @ value


def faster_unfused(tokens: Tensor) -> bool:
    """In bfloat16 on a CPU, two plain products take half the fused kernel's time."""
    return (
        tokens.is_cpu
        and torch.is_autocast_enabled("cpu")
        and tokens.shape[-2] <= _MAX_UNFUSED_TOKENS
    )
