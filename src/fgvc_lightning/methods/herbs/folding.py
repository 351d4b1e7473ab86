"""Reorders adjacent linear maps, so that fewer of them run on the finest stage.

That stage has three quarters of the tokens. Each path ends there in a linear map, and
only linear maps read the result, so the result itself is never needed.
B: batch, S: tokens, C: channels, D: head width.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from fgvc_lightning.backbones.kernels import linear
from fgvc_lightning.backbones.tokens import take_tokens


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

    def resampled(self, resample: nn.Module) -> Tensor:
        gain, offset = _gain_and_offset(resample, self.features)
        mixed = linear(resample(self.features) - offset, self.last.weight)
        return mixed + (gain * self.last.bias + offset).to(mixed.dtype)


@dataclass(frozen=True)
class DeferredSum:
    """The tokens `own + resample(deeper)`, without computing them."""

    own: Deferred
    resample: nn.Module
    deeper: Tensor  # (B, S', D), with fewer tokens

    def through(self, layer: nn.Linear) -> Tensor:
        _, offset = _gain_and_offset(self.resample, self.deeper)
        resampled = self.resample(linear(self.deeper, layer.weight))
        # The offset belongs before the layer, and was added after it.
        correction = offset * (layer.weight.sum(1) - 1).to(offset.dtype)
        return self.own.through(layer) + resampled + correction


def _gain_and_offset(resample: nn.Module, like: Tensor) -> tuple[Tensor, Tensor]:
    """What an affine map over tokens multiplies a constant by, and what it adds."""
    constants = like.new_zeros(1, like.shape[1], 2)
    constants[..., 1] = 1
    offset, total = resample(constants).split(1, -1)
    return total - offset, offset
