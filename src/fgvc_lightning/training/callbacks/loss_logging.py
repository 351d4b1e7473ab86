from collections import defaultdict
from typing import Any

import torch
from pytorch_lightning import Callback
from torch import Tensor
from torchmetrics import MeanMetric

from fgvc_lightning.errors import DivergedError
from fgvc_lightning.training.scores import log_agreed


class LossLogging(Callback):
    """Logs the loss and its terms, and stops a run whose loss is not a number."""

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        # Nothing here waits for the device until the epoch ends.
        self._means: dict[str, MeanMetric] = defaultdict(
            lambda: MeanMetric(nan_strategy="disable").to(model.device)
        )

    def on_train_batch_end(
        self, trainer: Any, model: Any, outputs: Any, *_: Any
    ) -> None:
        if not outputs:
            return
        values = {
            "loss": outputs["loss"] * trainer.accumulate_grad_batches,
            **outputs.get("terms", {}),
        }
        sound: Tensor = (
            torch.stack([v.float() for v in values.values()]).isfinite().all()
        )
        self._means[""].update(sound.float())
        for name, value in values.items():
            self._means[name].update(value.where(sound, 0), sound.float())
        every = trainer.log_every_n_steps
        if model.logger and every and trainer.global_step % every == 0:
            model.log_dict({f"step/{name}": value for name, value in values.items()})

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        means = {name: float(mean.compute()) for name, mean in self._means.items()}
        # A gradient scaler skips the batches that overflow, so it may have some.
        skips = getattr(trainer.precision_plugin, "scaler", None) is not None
        if means.pop("", 1) < (0.5 if skips else 1):
            raise DivergedError(
                f"the loss became nan in epoch {trainer.current_epoch + 1}; try a "
                "lower model.lr"
            )
        log_agreed(model, "train", means, shown="loss")
