"""Keeps the running means of the loss terms, and their shares of the gradient."""

import math
from collections.abc import Callable

import torch
from torch import Tensor


class LossMeter:
    """Sums each term on its device, so that a step never waits for the host.

    Args:
        skips: A gradient scaler skips the batches that overflow, so leave those out.
    """

    def __init__(self, *, skips: bool) -> None:
        self.skips = skips
        self.sums: dict[str, Tensor] = {}  # The sum, its count, and all the batches.

    def add(self, values: dict[str, Tensor]) -> None:
        stacked = torch.stack([value.detach().float() for value in values.values()])
        counted = stacked.isfinite().all() | (not self.skips)
        parts = (
            stacked.where(counted, 0),
            counted.expand_as(stacked),
            torch.ones_like(stacked),
        )
        for name, row in zip(values, torch.stack(parts, 1), strict=True):
            self.sums[name] = self.sums.get(name, 0) + row

    def means(self, reduce: Callable[[Tensor], Tensor]) -> dict[str, float]:
        """Over all processes. A term that most batches skipped is not a number."""
        means = {}
        for name, sums in self.sums.items():
            total, counted, batches = reduce(sums).tolist()
            means[name] = total / counted if 2 * counted >= batches else math.nan
        return means


def gradient_shares(
    terms: dict[str, Tensor], stages: list[Tensor]
) -> dict[str, Tensor]:
    """Each weighted term's share of the gradient norm that reaches the backbone."""
    norms = {}
    for name, term in terms.items():
        gradients = torch.autograd.grad(
            term, stages, retain_graph=True, allow_unused=True
        )
        squares = [g.float().square().sum() for g in gradients if g is not None]
        norms[name] = torch.stack(squares).sum().sqrt()
    total = torch.stack(list(norms.values())).sum().clamp_min(1e-30)
    return {name: norm / total for name, norm in norms.items()}
