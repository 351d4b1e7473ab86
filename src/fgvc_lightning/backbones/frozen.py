"""A frozen ViT block in bfloat16 on a CPU, with its weights laid out only once.

Autocast would convert every frozen weight again for each batch.
B: batch, S: tokens, C: channels.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from fgvc_lightning.backbones.attention import attention
from fgvc_lightning.backbones.casts import autocast_dtype
from fgvc_lightning.machine import cpu_facts

HAS_BFLOAT16 = (
    torch.backends.mkldnn.is_available()
    and "avx512_bf16" in cpu_facts().get("flags", "")
)
_SCORES_IN_CACHE = 2**21
# Kept outside the layers, because packed tensors can be neither copied nor saved.
_packed: WeakKeyDictionary[nn.Module, tuple[Any, Tensor, Tensor]] = WeakKeyDictionary()


def use_frozen_blocks(model: nn.Module) -> None:
    """Swap the blocks that are built as DINOv2's are. Only rounding changes."""
    for block in model.modules():
        if type(block) is Block and _is_plain(block):
            block.__class__ = _FrozenBlock


def _is_plain(block: Any) -> bool:
    if not (type(block.attn) is Attention and type(block.mlp) is Mlp):
        return False
    skipped = (block.attn.q_norm, block.attn.norm, block.mlp.norm)
    return (
        all(isinstance(layer, nn.Identity) for layer in skipped)
        and getattr(block.attn, "gate", None) is None
        and block.attn.qkv.bias is not None
        and isinstance(block.ls1, LayerScale)
        and repr(block.mlp.act) == repr(nn.GELU())
    )


class _FrozenBlock(Block):
    def forward(self: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not (
            HAS_BFLOAT16
            and x.is_cpu
            and autocast_dtype(x) == torch.bfloat16
            and not (x.requires_grad or self.training or torch.compiler.is_compiling())
            and not any(weight.requires_grad for weight in self.parameters())
        ):
            return super().forward(x, *args, **kwargs)
        attended = _attention(
            _linear(self.attn.qkv, self.norm1(x)), self.attn.num_heads
        )
        x = x.addcmul(_linear(self.attn.proj, attended), self.ls1.gamma)
        hidden = _linear(self.mlp.fc1, self.norm2(x), gelu=True)
        return x.addcmul_(_linear(self.mlp.fc2, hidden), self.ls2.gamma)


def _linear(layer: nn.Linear, inputs: Tensor, *, gelu: bool = False) -> Tensor:
    state = [(part.data_ptr(), part._version) for part in (layer.weight, layer.bias)]
    if layer not in _packed or _packed[layer][0] != state:
        weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.bfloat16(), 512)
        _packed[layer] = state, weight, layer.bias.bfloat16()
    after: Any = ("gelu", [], "none") if gelu else ("none", [], "")
    return torch.ops.mkldnn._linear_pointwise(
        inputs.bfloat16(), *_packed[layer][1:], *after
    )


def _attention(qkv: Tensor, heads: int) -> Tensor:
    """`(B, S, 3C)` to `(B, S, C)`, a few heads at a time."""
    batch, tokens, _ = qkv.shape
    parts = qkv.view(batch, tokens, 3, heads, -1).permute(2, 0, 3, 1, 4).flatten(1, 2)
    at_once = max(2, _SCORES_IN_CACHE // tokens**2)
    attended = [attention(*part) for part in parts.split(at_once, 1)]
    return torch.cat(attended).unflatten(0, (batch, heads)).transpose(1, 2).flatten(2)
