"""Swin in fewer operations, since a GPU waits for the host to issue each of them.

B: batch, S: tokens of a window, C: channels.
"""

from typing import Any

import torch
from timm.layers import DropPath
from timm.models.swin_transformer import (
    SwinTransformerBlock,
    SwinTransformerStage,
    WindowAttention,
)
from torch import Tensor, nn

from fgvc_lightning.backbones.attention import attention
from fgvc_lightning.backbones.casts import autocast_dtype, cast_weights, lend

# Elsewhere autocast takes a LayerNorm's input to float32, and the next layer back.
_NORM_TAKES_MIXED_TYPES = ("cpu",)


def use_fast_swin(stage: SwinTransformerStage) -> None:
    """Swap the layers of a stage in place."""
    faster = {
        SwinTransformerBlock: _Block,
        WindowAttention: _WindowAttention,
        nn.LayerNorm: _LayerNorm,
    }
    for layer in stage.blocks.modules():
        layer.__class__ = faster.get(type(layer), type(layer))
    if all(
        type(b) is _Block and type(b.attn) is _WindowAttention for b in stage.blocks
    ):
        stage.blocks.__class__ = _Blocks


class _Blocks(nn.Sequential):
    """Prepares the weights of all its blocks at once. Each also works alone."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_grad_enabled() or torch.compiler.is_compiling():
            return super().forward(x)
        dtype = autocast_dtype(x) or x.dtype
        norms = x.dtype == dtype and x.device.type not in _NORM_TAKES_MIXED_TYPES
        kinds = (nn.Linear, _LayerNorm) if norms else nn.Linear
        loans = cast_weights((m for m in self.modules() if isinstance(m, kinds)), x)
        layers: list[Any] = [block.attn for block in self]
        biases = _position_biases(layers, dtype).split(1)
        loans += [(a, "lent_bias", b) for a, b in zip(layers, biases, strict=True)]
        with lend(loans):
            return super().forward(x)


class _Block(SwinTransformerBlock):
    def forward(self, x: Tensor) -> Tensor:
        x = _add_branch(x, self._attn(self.norm1(x)), self.drop_path1)
        return _add_branch(x, self.mlp(self.norm2(x)), self.drop_path2)

    def _attn(self, x: Tensor) -> Tensor:
        """Shift the grid and cut it into windows by one index, and back by another."""
        _, height, width, channels = x.shape
        padded = height % self.window_size[0] or width % self.window_size[1]
        if padded or torch.compiler.is_compiling() or torch.jit.is_tracing():
            return super()._attn(x)
        order, inverse, mask = self._layout(x)
        windows = _Reorder.apply(x, order, inverse).view(-1, self.window_area, channels)
        return _Reorder.apply(self.attn(windows, mask), inverse, order).view(x.shape)

    def _layout(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        # Not buffers, which weight averaging pairs by position and DDP broadcasts.
        dtype = autocast_dtype(x) or x.dtype
        key = (x.shape[:3], x.device, dtype, self.window_size, self.shift_size)
        known = vars(self).get("layout")
        if known is None or known[0] != key:
            down, right = self.shift_size
            grid = torch.arange(x.shape[:3].numel(), device=x.device).view(x.shape[:3])
            order = self._windows(grid.roll((-down, -right), (1, 2))).flatten()
            mask = self.get_attn_mask(x[:1].to(dtype))
            known = vars(self)["layout"] = key, (order, order.argsort(), mask)
        return known[1]

    def get_attn_mask(
        self, x: Tensor | None = None, *args: Any, **kwargs: Any
    ) -> Tensor | None:
        """Part what the shift wrapped round. On a CPU, timm's can fail to compile."""
        if x is None or not any(self.shift_size):
            return super().get_attn_mask(x, *args, **kwargs)
        below, beside = (
            torch.arange(side, device=x.device) >= side - shift
            for side, shift in zip(x.shape[1:3], self.shift_size, strict=True)
        )
        part = self._windows((2 * below[:, None] + beside)[None])
        return -100 * (part[:, :, None] != part[:, None]).to(x.dtype)

    def _windows(self, grid: Tensor) -> Tensor:
        """`(B, H, W)` to `(B × windows, S)`."""
        rows, columns = self.window_size
        cut = grid.unflatten(2, (-1, columns)).unflatten(1, (-1, rows)).transpose(2, 3)
        return cut.reshape(-1, self.window_area)


class _WindowAttention(WindowAttention):
    """timm's is never fused, and its float32 bias turns the scores into float32."""

    lent_bias: Tensor | None = None

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        # Split before transposing, so that the gradients stack in place.
        heads = self.qkv(x).unflatten(-1, (3, self.num_heads, -1)).unbind(2)
        query, key, value = (part.transpose(1, 2) for part in heads)
        bias = self.lent_bias
        if bias is None:
            bias = _position_biases([self], query.dtype)
        if mask is not None:
            bias = bias + mask[:, None].to(query.dtype)
        return self.proj(attention(query, key, value, bias).transpose(1, 2).flatten(2))


class _LayerNorm(nn.LayerNorm):
    """Given 16-bit weights, it reads and writes 16 bits. Its sums stay in float32."""

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.dtype != x.dtype or x.element_size() > 2:
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x)


class _Reorder(torch.autograd.Function):
    """Permutes rows of C channels. Autograd would zero a tensor and add into it."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.shape, ctx.inverse = rows.shape, inverse
        return rows.flatten(0, -2).index_select(0, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, ctx.inverse).view(ctx.shape), None, None


def _position_biases(layers: list[Any], dtype: torch.dtype) -> Tensor:
    """The `(layers, heads, S, S)` biases of attention layers with one window size."""
    positions = layers[0].relative_position_index
    tables = torch.cat([layer.relative_position_bias_table for layer in layers])
    by_head = tables.unflatten(0, (len(layers), -1)).mT.flatten(0, 1).contiguous()
    # The gradient of `index_select` is several times cheaper than of indexing.
    biases = by_head.index_select(1, positions.flatten())
    return biases.to(dtype).view(len(layers), -1, *positions.shape)


def _add_branch(x: Tensor, branch: Tensor, drop: nn.Module) -> Tensor:
    """`x + drop(branch)` in one pass, with the same random numbers."""
    if not (type(drop) is DropPath and drop.training and 0 < drop.drop_prob < 1):
        return x + drop(branch)
    keep = 1 - drop.drop_prob
    kept = branch.new_empty(len(x), 1, 1, 1).bernoulli_(keep)
    return x.addcmul(branch, kept, value=1 / keep if drop.scale_by_keep else 1)
