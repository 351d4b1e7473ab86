from collections import defaultdict
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback
from torch import Tensor

from fgvc_lightning.errors import DivergedError
from fgvc_lightning.training.scores import log_agreed


class LossLogging(Callback):
    """Logs the loss and its terms, and stops a run whose loss is not a number."""

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        # Nothing here waits for the device until the epoch ends.
        self._steps = 0
        # By the names that a step gave: their sums over sound steps, and the count.
        self._sums: dict[tuple[str, ...], Tensor] = {}

    def on_train_batch_end(
        self, trainer: Any, model: Any, outputs: Any, *_: Any
    ) -> None:
        if not outputs:
            return
        values = {
            "loss": outputs["loss"] * trainer.accumulate_grad_batches,
            **outputs.get("terms", {}),
        }
        names, one = tuple(values), torch.ones((), device=model.device)
        row = torch.stack([*(v.detach().float() for v in values.values()), one])
        row = row.where(row.isfinite().all(), 0)
        self._sums[names] = row + self._sums.get(names, 0)
        self._steps += 1
        every = trainer.log_every_n_steps
        if model.logger and every and trainer.global_step % every == 0:
            model.log_dict({f"step/{name}": value for name, value in values.items()})

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2).to(model.device))
        for names, sums in self._sums.items():
            for index, name in enumerate(names):
                totals[name] += sums[[index, -1]]
        if not totals:
            return
        add = partial(trainer.strategy.reduce, reduce_op="sum")
        totals = {name: add(pair) for name, pair in totals.items()}
        steps = add(torch.tensor(self._steps, device=model.device))
        # A gradient scaler skips the batches that overflow, so it may have some.
        skips = getattr(trainer.precision_plugin, "scaler", None) is not None
        if totals["loss"][1] < steps * (0.5 if skips else 1):
            raise DivergedError(
                f"the loss became nan in epoch {trainer.current_epoch + 1}; try a "
                "lower model.lr"
            )
        means = {name: float(total / count) for name, (total, count) in totals.items()}
        log_agreed(model, "train", means, shown="loss")
