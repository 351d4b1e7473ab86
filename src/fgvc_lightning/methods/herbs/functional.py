"""HERBS's selector and its ways to join heads. B: batch, S: tokens, N: classes."""

from typing import Literal

import torch
from torch import Tensor

from fgvc_lightning.backbones.tokens import class_map

Selector = Literal["highest_class", "predicted_class", "random"]

# The paper keeps 256, 128, 64 and 32 of Swin's 2304, 576, 144 and 144 tokens.
SELECTED_SHARES = (256 / 2304, 128 / 576, 64 / 144, 32 / 144)


def selected_counts(tokens: list[int]) -> list[int]:
    """How many tokens to select from each of a backbone's last stages."""
    shares = SELECTED_SHARES[-len(tokens) :]
    return [max(1, round(n * share)) for n, share in zip(tokens, shares, strict=True)]


def token_confidence(class_maps: Tensor, *, selector: Selector) -> Tensor:
    """Score `(B, S, N)` class maps for the selector, giving `(B, S)`.

    The paper takes each token's highest probability. The released code takes its
    probability of the class that the stage predicts for the whole photo.
    """
    probabilities = class_maps.softmax(-1)
    if selector == "highest_class":
        return probabilities.amax(-1)
    return class_map(probabilities, class_maps.mean(1).argmax(-1))


def join_heads(
    logits: list[Tensor], *, output: Literal["logit_sum", "softmax_sum"]
) -> Tensor:
    """Join `(B, N)` logits into logits whose softmax is the model's prediction."""
    stacked = torch.stack(logits)
    if output == "logit_sum":
        return stacked.sum(0)
    return stacked.log_softmax(-1).logsumexp(0)
