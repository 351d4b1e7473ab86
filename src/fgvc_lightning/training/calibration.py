"""Temperature scaling: one number that makes confidences match accuracy."""

import torch
import torch.nn.functional as F
from torch import Tensor

_COLDEST, _HOTTEST = 0.02, 50.0


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Find the temperature that gives `(B, N)` logits their lowest cross-entropy.

    Each label keeps the weight (B + 1) / (B + 2), by Laplace's rule, and the other
    classes share the rest in proportion to their first probabilities. A small
    validation set with no error therefore does not drive confidences to 1.
    """
    count, classes = logits.shape
    doubt = 1 / (count + 2)
    truth = F.one_hot(labels, classes).bool()
    rivals = logits.masked_fill(truth, -torch.inf).softmax(-1)
    targets = (1 - doubt) * truth + doubt * rivals
    wanted = (targets * logits).sum()
    # The loss is convex in 1 / T, so its slope changes sign once.
    low, high = _COLDEST, _HOTTEST
    for _ in range(20):
        middle = (low * high) ** 0.5
        too_sure = ((logits / middle).softmax(-1) * logits).sum() > wanted
        low, high = (middle, high) if too_sure else (low, middle)
    return (low * high) ** 0.5
