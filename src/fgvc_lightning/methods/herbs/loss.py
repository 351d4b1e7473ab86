"""HERBS's loss terms, each for one stage. B: batch, S: tokens, N: classes."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor


def layer_loss(class_maps: Tensor, labels: Tensor) -> Tensor:
    """Eqs. (7)-(8): cross-entropy on the mean of `(B, S, N)` class maps."""
    return F.cross_entropy(class_maps.mean(1), labels)


def dropped_loss(
    class_maps: Tensor, selected: Tensor, *, variant: Literal["tanh", "softmax"]
) -> Tensor:
    """Eqs. (5)-(6): push the tokens not among `(B, K)` selected towards background."""
    batch, tokens, classes = class_maps.shape
    if variant == "tanh":
        error = class_maps.tanh() + 1
    else:
        error = class_maps.softmax(-1) - 1 / classes
    by_token = error.square().mean(-1).scatter(1, selected, 0.0)
    return by_token.sum() / max(1, batch * (tokens - selected.shape[1]))


def refinement_loss(student: Tensor, teacher: Tensor, *, temperature: float) -> Tensor:
    """KL divergence from the teacher's softened class maps to the student's.

    The paper states no reduction. As in the released code it is the mean over every
    element, classes included, with no T² factor.
    """
    target = (teacher.detach() / temperature).log_softmax(-1)
    estimate = (student / temperature).log_softmax(-1)
    return (target.exp() * (target - estimate)).mean()


def decayed_temperature(initial: float, *, progress: float, period: float) -> float:
    """Halve `initial` whenever `progress` (0 to 1) passes a multiple of `period`."""
    return initial * 0.5 ** int(progress / period + 1e-9)
