"""Casts many layers' weights in one call, where autocast would issue one for each."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

Loan = tuple[nn.Module, str, Tensor]


def autocast_dtype(like: Tensor) -> torch.dtype | None:
    """The type of products on this tensor's device, if autocast is on there."""
    device = like.device.type
    mixed = not like.is_meta and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if mixed else None


def cast_weights(layers: Iterable[nn.Module], like: Tensor) -> list[Loan]:
    """The weights that these layers train, as autocast would round them."""
    dtype = autocast_dtype(like)
    if dtype is None or not torch.is_grad_enabled() or torch.compiler.is_compiling():
        return []
    found = [
        (layer, name, weight)
        for layer in layers
        for name, weight in layer._parameters.items()
        if weight is not None and weight.requires_grad and weight.dtype == torch.float32
    ]
    cast = _Cast.apply(dtype, *(weight for *_, weight in found)) if found else ()
    return [(f[0], f[1], low) for f, low in zip(found, cast, strict=True)]


@contextmanager
def lend(loans: Sequence[Loan]) -> Iterator[None]:
    """Give layers these attributes for a block. Parameters are hidden, not replaced."""
    for layer, name, tensor in loans:
        vars(layer)[name] = tensor
    try:
        yield
    finally:
        for layer, name, _ in loans:
            vars(layer).pop(name, None)


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)  # An unused weight must get no gradient.
        ctx.dtype = tensors[0].dtype
        cast = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
        torch._foreach_copy_(cast, tensors)
        return tuple(cast)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        given = [gradient for gradient in gradients if gradient is not None]
        cast = iter(_Cast.apply(ctx.dtype, *given) if given else ())
        return None, *(g if g is None else next(cast) for g in gradients)
