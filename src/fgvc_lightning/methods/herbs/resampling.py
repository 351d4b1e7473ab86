"""Maps over the token axis. B: batch, S: tokens, D: head width.

They commute with maps over the channels but for the biases, so `before` and `after`
can run such a map on the side that has fewer tokens.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fgvc_lightning.backbones.kernels import linear
from fgvc_lightning.backbones.tracing import StageShape

Resampling = Literal["learned", "interpolate"]


class TokenLinear(nn.Linear):
    """A linear map over the token axis: `(B, S, D)` to `(B, S', D)`."""

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.baddbmm(self.bias[:, None], self._for_each(tokens), tokens)

    def before(self, weight: Tensor, tokens: Tensor) -> Tensor:
        """`linear(self(tokens), weight)`."""
        bias = self.bias[:, None] @ weight.sum(1)[None]
        return torch.baddbmm(bias, self._for_each(tokens), linear(tokens, weight))

    def after(self, layer: nn.Linear, tokens: Tensor) -> Tensor:
        """`self(layer(tokens))`."""
        gain = self.weight.sum(1, keepdim=True)
        bias = torch.addmm(self.bias[:, None], gain, layer.bias[None])
        return linear(self._for_each(tokens).bmm(tokens), layer.weight) + bias

    def _for_each(self, tokens: Tensor) -> Tensor:
        return self.weight.expand(tokens.shape[0], -1, -1)


class Interpolation(nn.Module):
    """Bilinear resampling of tokens from one stage's grid to another's."""

    def __init__(self, source: StageShape, target: StageShape) -> None:
        super().__init__()
        self.source, self.target = source[:2], target[:2]

    def forward(self, tokens: Tensor) -> Tensor:
        if self.source == self.target:
            return tokens
        grid = tokens.unflatten(1, self.source).permute(0, 3, 1, 2)
        return F.interpolate(grid, self.target, mode="bilinear").flatten(2).mT

    def before(self, weight: Tensor, tokens: Tensor) -> Tensor:
        return self(linear(tokens, weight))

    def after(self, layer: nn.Linear, tokens: Tensor) -> Tensor:
        return layer(self(tokens))


Resampler = TokenLinear | Interpolation


def resampler(source: StageShape, target: StageShape, kind: Resampling) -> Resampler:
    if kind == "learned":
        return TokenLinear(source.tokens, target.tokens)
    return Interpolation(source, target)
