"""Keeps the running means of the loss terms, and their shares of the gradient."""

import torch
from torch import Tensor


class LossMeter:
    """Sums each term on its device, so that a step never waits for the host."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}
        self.counts: dict[str, int] = {}

    def add(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self.sums[name] = self.sums.get(name, 0) + value.detach()
            self.counts[name] = self.counts.get(name, 0) + 1

    def means(self) -> dict[str, Tensor]:
        return {name: total / self.counts[name] for name, total in self.sums.items()}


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
