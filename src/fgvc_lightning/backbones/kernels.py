"""Faster kernels for layers that timm and torch run slowly. Only rounding changes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention, DropPath
from timm.models.swin_transformer import SwinTransformerStage
from torch import Tensor, nn

from fgvc_lightning.backbones.attention import faster_unfused
from fgvc_lightning.backbones.swin import use_fast_swin
from fgvc_lightning.machine import cpu_facts

# torch sends float32 products to MKL, which on AMD is half as fast as oneDNN.
_MKL_IS_SLOW = torch.backends.mkldnn.is_available() and "AMD" in cpu_facts().get(
    "vendor_id", ""
)
# With fewer multiplications, setting up a convolution costs more than it saves.
_WORTH_A_CONVOLUTION = 2**24


def use_fast_kernels(model: nn.Module) -> None:
    """Swap the layers of `model` in place. They keep their weights, on any device."""
    faster = {nn.Linear: _Linear, Attention: _Attention}
    for layer in model.modules():
        layer.__class__ = faster.get(type(layer), type(layer))
        if isinstance(layer, SwinTransformerStage):
            use_fast_swin(layer)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """True float32, so that rounding never ties a prediction to its batch or device."""
    with ExitStack() as restore, torch.autocast(device.type, enabled=False):
        # torch refuses these once a user has chosen through its newer `fp32_precision`.
        with suppress(RuntimeError):
            cudnn = torch.backends.cudnn
            restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
            restore.callback(
                torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
            )
            torch.set_float32_matmul_precision("highest")
        yield


def share_drop_path_code(block: nn.Module) -> None:
    """Make the drop rate a tensor. As a number, it would compile each block anew."""
    for name, layer in list(block.named_children()):
        if name.startswith("drop_path") and type(layer) in (DropPath, nn.Identity):
            setattr(block, name, _DropPath(getattr(layer, "drop_prob", 0.0)))


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, as a 1×1 convolution where that reaches a better library."""
    if (
        torch.compiler.is_compiling()
        or not (_MKL_IS_SLOW and inputs.is_cpu and inputs.dtype == torch.float32)
        or torch.is_autocast_enabled("cpu")
        or inputs.numel() * len(weight) < _WORTH_A_CONVOLUTION
    ):
        return F.linear(inputs, weight, bias)
    rows = inputs.reshape(1, -1, 1, inputs.shape[-1]).contiguous().permute(0, 3, 1, 2)
    kernel = weight[:, None, None].permute(0, 3, 1, 2)
    outputs = torch.mkldnn_convolution(rows, kernel, bias, (0, 0), (1, 1), (1, 1), 1)
    return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


class _DropPath(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        # Not a buffer: weight averaging pairs those by position with an earlier copy's.
        self.keep = torch.tensor(1 - rate)

    def _apply(self, fn: Any, recurse: bool = True) -> nn.Module:
        self.keep = fn(self.keep)
        return self

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        kept = torch.rand(len(x), *[1] * (x.dim() - 1), device=x.device) < self.keep
        return x * (kept / self.keep).to(x.dtype)


class _Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class _Attention(Attention):
    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        self.fused_attn = not faster_unfused(x)  # type: ignore[misc]
        return super().forward(x, *args, **kwargs)
