"""Gives a trained model what it needs to be used on new photos."""

from typing import Any

import torch
from pytorch_lightning.callbacks import Checkpoint, WeightAveraging
from torch import Tensor

from fgvc_lightning.backbones.adapter import Draft
from fgvc_lightning.backbones.frozen import HAS_BFLOAT16
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.transforms import evaluation_pixels
from fgvc_lightning.experiment.callbacks import is_last_epoch
from fgvc_lightning.training.answers import one_pass
from fgvc_lightning.training.familiarity import familiarity_lost, fit_familiarity
from fgvc_lightning.training.scores import gather_photos

_MAX_EXAMPLES = 20_000
_HALVED_PHOTOS = 32
_SMALLEST_HALVED = 336  # Half of a smaller zoom is no better than the glance.


# A Checkpoint only because Lightning calls those after early stopping has decided.
class ReadyToPredict(Checkpoint):
    """Records, after the last epoch, what the training photos look like to the model.

    Args:
        drafts: Let a frozen model take cheaper passes for its clear answers.
    """

    def __init__(self, *, drafts: bool) -> None:
        self.drafts = drafts

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        data = trainer.datamodule
        if not (is_last_epoch(trainer) and isinstance(data, FGVCDataModule)):
            return
        # A trained backbone knows its training photos too well to be judged on them.
        if trainer.fast_dev_run or not (model.backbone.frozen or data.samples("val")):
            return
        averaging = [c for c in trainer.callbacks if isinstance(c, WeightAveraging)]
        for callback in averaging:  # The checkpoint holds the averaged weights.
            callback.on_validation_epoch_start(trainer, model)
        self._record(trainer, model.eval(), data)
        model.train()
        for callback in averaging:
            callback.on_validation_epoch_end(trainer, model)

    def _record(self, trainer: Any, model: Any, data: FGVCDataModule) -> None:
        record, frozen = model.record, model.backbone.frozen
        features, labels = _features(trainer, model, "train")
        if not (features.numel() and features.isfinite().all()):
            return
        held_out = (
            torch.tensor(data.folds("train"))
            if frozen
            else _features(trainer, model, "val")[0]
        )
        if known := fit_familiarity(features, labels, held_out):
            record["familiarity"] = known
        kept = labels.argsort(stable=True)[:: -(-len(labels) // _MAX_EXAMPLES)]
        photos = data.samples("train")
        record["examples"] = {
            "files": [str(photos[row].path.absolute()) for row in kept],
            "labels": labels[kept],
            "features": features[kept].bfloat16(),
        }
        if self.drafts and frozen:
            record["drafts"] = {}
            if known and model.backbone.zoom >= _SMALLEST_HALVED:
                record["drafts"]["half_size"] = _half_size(
                    model, data, features, labels
                )


def _half_size(
    model: Any, data: FGVCDataModule, features: Tensor, labels: Tensor
) -> float:
    """The familiarity that a photo loses when it is read at half the zoom."""
    rows = labels.argsort(stable=True)[:: max(5, len(labels) // _HALVED_PHOTOS)]
    photos, changed = data.samples("train"), []
    for part in rows.split(8):
        pixels = [evaluation_pixels(photos[i].file, **data.preprocessing) for i in part]
        draft = Draft(True, model.device.type == "cpu" and HAS_BFLOAT16)
        with model.backbone.drafting(draft):
            changed.append(
                one_pass(model, torch.stack(pixels).to(model.device)).features
            )
    return familiarity_lost(features, labels, rows, torch.cat(changed).cpu())


def _features(trainer: Any, model: Any, split: str) -> tuple[Tensor, Tensor]:
    rows = []
    for batch in trainer.datamodule.scoring_dataloader(split):
        with trainer.precision_plugin.forward_context():
            features = one_pass(model, batch.images.to(model.device)).features.cpu()
        rows.append(
            {"label": batch.labels, "index": batch.indices, "features": features}
        )
    photos = gather_photos(rows)
    return photos["features"], photos["label"]
