"""Reorders adjacent linear maps, so that fewer of them run on the finest stage.

That stage has three quarters of the tokens. Each path ends there in a linear map, and
only linear maps read the result, so the result itself is never needed.
B: batch, S: tokens, C: channels, D: head width.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from fgvc_lightning.backbones.kernels import linear
from fgvc_lightning.backbones.tokens import take_tokens
from fgvc_lightning.methods.herbs.resampling import Resampler


@dataclass(frozen=True)
class Computed:
    """`(B, S, D)` tokens."""

    tokens: Tensor

    def through(self, layer: nn.Linear) -> Tensor:
        return layer(self.tokens)

    def at(self, positions: Tensor) -> Tensor:
        return take_tokens(self.tokens, positions)


@dataclass(frozen=True)
class Deferred:
    """The tokens `last(features)`, without computing them all."""

    features: Tensor  # (B, S, C)
    last: nn.Linear

    def through(self, layer: nn.Linear) -> Tensor:
        weight = linear(layer.weight, self.last.weight.T)
        return linear(self.features, weight, layer(self.last.bias))

    def at(self, positions: Tensor) -> Tensor:
        return self.last(take_tokens(self.features, positions))


@dataclass(frozen=True)
class DeferredSum:
    """The tokens `own + resample(deeper)`, without computing them."""

    own: Deferred
    resample: Resampler
    deeper: Tensor  # (B, S', D), with fewer tokens

    def through(self, layer: nn.Linear) -> Tensor:
        return self.own.through(layer) + self.resample.before(layer.weight, self.deeper)
