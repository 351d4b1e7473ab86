from typing import Any

from pytorch_lightning import Callback

from fgvc_lightning.data.samples import Batch


class SoftTargets(Callback):
    """Applies `model.targets` to the batch itself, for a method's own steps too."""

    def on_train_batch_start(
        self, trainer: Any, model: Any, batch: Any, index: int
    ) -> None:
        if isinstance(batch, Batch):
            batch.images, batch.labels = model.targets(batch.images, batch.labels)
        elif isinstance(batch, list) and model.targets.are_on:
            batch[:2] = model.targets(*batch[:2])
