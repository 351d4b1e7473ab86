"""SFI-Net's filters as pure functions. B: batch, S: tokens, C: channels, N: classes.

The paper's class maps M are `tokens @ weight.T + bias`, of shape `(B, S, N)`. Both
filters use only a linear mix of classes, so the mix is applied to the rows of `weight`
and M is never built.
"""

import torch
from torch import Tensor

from fgvc_lightning.backbones.tokens import position_mask


def kept_count(tokens: int, gamma: float) -> int:
    """How many of `tokens` a filter with drop rate `gamma` keeps."""
    return max(1, round((1 - gamma) * tokens))


def rival_classes(tokens: Tensor, weight: Tensor, bias: Tensor, *, k: int) -> Tensor:
    """Eq. (1): the `(B, k)` likeliest classes of the mean token, likeliest first."""
    return (tokens.mean(1) @ weight.T + bias).topk(k).indices


def ambiguity_map(
    tokens: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    k: int,
    beta_high: float,
    beta_low: float,
) -> Tensor:
    """Eqs. (1)-(3): how strongly the k likeliest classes claim each token, `(B, S)`.

    Eq. (2) leaves k = 1 undefined; the single map is then weighted by `beta_high`.
    """
    rivals = rival_classes(tokens, weight, bias, k=k)
    shares = (
        torch.linspace(beta_high, beta_low, k, dtype=bias.dtype, device=bias.device) / k
    )
    direction = (weight[rivals] * shares[:, None]).sum(1)  # (B, C)
    offset = (bias[rivals] * shares).sum(1, keepdim=True)  # (B, 1)
    return (tokens @ direction.unsqueeze(-1)).squeeze(-1) + offset


def ambiguous_tokens(ambiguity: Tensor, *, gamma1: float) -> Tensor:
    """Eq. (4): a `(B, S)` mask, true on the `gamma1` share with the highest scores."""
    tokens = ambiguity.shape[1]
    kept = ambiguity.topk(kept_count(tokens, gamma1), largest=False).indices
    return ~position_mask(kept, tokens)


def mean_class_score(tokens: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Section 3.1.2: each token's `(B, S)` mean over the class maps."""
    # A column, because onnxruntime miscomputes this product with a 1-D vector.
    return (tokens @ weight.mean(0)[:, None]).squeeze(-1) + bias.mean()


def kept_tokens(
    score: Tensor, ambiguous: Tensor, *, gamma2: float, zeroed: float = -torch.inf
) -> Tensor:
    """Section 3.1.2: `(B, S')` positions that both filters keep, in raster order.

    The paper zeroes ambiguous tokens and leaves their removal to this filter, which
    works only while the other scores are positive. So by default they always go.
    """
    count = kept_count(score.shape[1], gamma2)
    return score.masked_fill(ambiguous, zeroed).topk(count).indices.sort().values
