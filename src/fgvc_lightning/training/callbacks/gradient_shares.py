from contextlib import ExitStack
from typing import Any

import torch
from pytorch_lightning import Callback
from torch import Tensor


class GradientShares(Callback):
    """Logs each loss term's share of the gradient that reaches the backbone.

    It measures an epoch's last batch, when the head has had time to learn.
    """

    def __init__(self) -> None:
        self._watching = ExitStack()
        self._passes: list[list[Tensor]] = []
        self._shares: dict[str, Tensor] = {}

    def on_train_batch_start(
        self, trainer: Any, model: Any, batch: Any, index: int
    ) -> None:
        if index + 1 == trainer.num_training_batches:
            self._passes = self._watching.enter_context(model.backbone.watch(grad=True))

    def on_before_backward(self, trainer: Any, model: Any, loss: Tensor) -> None:
        self._watching.close()
        terms = vars(model).pop("weighted_terms", {})
        stages, self._passes = [s for each in self._passes for s in each], []
        if stages and len(terms) > 1:
            self._shares = gradient_shares(terms, stages)

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        for name, share in self._shares.items():
            model.log(f"gradient_share/{name}", share.nan_to_num(), sync_dist=True)
        self._shares = {}


def gradient_shares(
    terms: dict[str, Tensor], stages: list[Tensor]
) -> dict[str, Tensor]:
    """A term that does not depend on the stages has a share of 0."""
    norms = {}
    for name, term in terms.items():
        gradients = (
            torch.autograd.grad(term, stages, retain_graph=True, allow_unused=True)
            if term.requires_grad
            else ()
        )
        squares = [g.float().square().sum() for g in gradients if g is not None]
        norms[name] = sum(squares, term.new_zeros(())).sqrt()
    total = torch.stack(list(norms.values())).sum().clamp_min(1e-30)
    return {name: norm / total for name, norm in norms.items()}
