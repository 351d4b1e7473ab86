"""The base of every method. B: batch, S: tokens, C: channels, N: classes."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.utilities.types import STEP_OUTPUT, OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import Metric

from fgvc_lightning.backbones.adapter import Backbone
from fgvc_lightning.backbones.names import hub_sources
from fgvc_lightning.errors import require
from fgvc_lightning.files import read_yaml
from fgvc_lightning.records import RunRecord
from fgvc_lightning.runs import FORMAT
from fgvc_lightning.training import checkpoint as checkpoints
from fgvc_lightning.training import optim
from fgvc_lightning.training.answers import answers
from fgvc_lightning.training.callbacks import default_callbacks
from fgvc_lightning.training.options import Options
from fgvc_lightning.training.scores import OUTPUT, Scores
from fgvc_lightning.training.targets import Targets


class Classifier(LightningModule):
    """A backbone and a head, trained on batches of `(images, labels)`.

    A method sets `head` and implements `head_logits`. Its other hooks are optional.
    Those that take `stages` get the backbone's `(B, S, C)` tokens, finest first.

    Args:
        num_classes: Number of classes. The command line takes it from the data.
        image_size: Side of the input. The command line takes it from the data.
    """

    uses_final_norm: ClassVar[bool] = False
    # Options that default to this number, or to the number of classes if it is less.
    capped_defaults: ClassVar[dict[str, int]] = {}
    head: nn.Module
    calibration: Tensor  # The temperature behind confidences, from held-out photos.
    scores: Scores  # From the latest validation or test pass.

    def __init__(self, num_classes: int, image_size: int = 384, **kwargs: Any) -> None:
        super().__init__()
        require(num_classes > 1, f"a classifier needs 2 classes, got {num_classes}")
        self.num_classes = num_classes
        self.options = options = Options(**kwargs)
        self.save_hyperparameters(logger=False)
        self.hparams.update(
            {**asdict(options), **self.hparams, "weights": options.weights}
        )
        require(
            not options.probe or type(self).start_from is not Classifier.start_from,
            f"model.probe must be false, as {type(self).__name__} has no `start_from`",
        )
        self.backbone = Backbone(
            options.backbone,
            image_size,
            pretrained=options.pretrained,
            weights=options.weights,
            frozen=options.freeze_backbone,
            final_norm=self.uses_final_norm,
            finest_stride=options.finest_stride,
            zoom=options.zoom,
            normalized=options.normalized,
        )
        if options.recompute:
            self.backbone.recompute_activations()
        self.targets = Targets(options, num_classes)
        self.loss_weights: dict[str, float] = {}  # A term that is not here weighs 1.
        self.register_buffer("calibration", torch.ones(()))
        self.record = RunRecord(
            format=FORMAT, method=checkpoints.class_path(type(self))
        )
        if options.backbone in hub_sources:
            self.record["hub_source"] = tuple(hub_sources[options.backbone])

    def head_logits(self, stages: list[Tensor]) -> dict[str, Tensor]:
        """Return `(B, N)` logits by head. The one named "output" is the prediction."""
        raise NotImplementedError

    def loss_terms(self, stages: list[Tensor], labels: Tensor) -> dict[str, Tensor]:
        """Return the unweighted float32 terms of the loss, by name."""
        logits = self.head_logits(stages)[OUTPUT]
        return {"classification": F.cross_entropy(logits.float(), labels)}

    def maps(self, stages: list[Tensor]) -> dict[str, dict[int, Tensor]]:
        """Return `(B, S)` maps by name, then by stage.

        Masks are boolean. An entry `NAME_class` holds the `(B,)` classes that the map
        `NAME` shows.
        """
        return {}

    def image_logits(self, images: Tensor) -> dict[str, Tensor]:
        """Override this in place of `head_logits` to see the pixels."""
        return self.head_logits(self.backbone(images))

    def image_losses(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Override this in place of `loss_terms` to see the pixels."""
        if type(self).loss_terms is Classifier.loss_terms:
            return {"classification": F.cross_entropy(self(images).float(), labels)}
        return self.loss_terms(self.backbone(images), labels)

    def start_from(self, probes: list[nn.Linear]) -> None:
        """Make the head predict as the last of these probes, one a stage, does."""
        raise NotImplementedError

    def boosted_parameters(self) -> Iterable[nn.Parameter]:
        """Return the parameters to which `head_lr_factor` applies."""
        return self.head.parameters()

    def configure_metrics(self) -> dict[str, Metric]:
        """Return more scalar metrics by name. They are given logits and labels."""
        return {}

    def own_metrics(self, correct: dict[str, Tensor]) -> dict[str, float]:
        """Return the method's own measures, from which photos each head got right."""
        return {}

    def forward(self, images: Tensor) -> Tensor:
        """Map `(B, 3, H, W)` images, uint8 or from 0 to 1, to `(B, N)` logits."""
        return self.image_logits(images)[OUTPUT]

    def probabilities(self, images: Tensor) -> Tensor:
        """Return `(B, N)` probabilities, calibrated if training held photos out."""
        return (self(images).float() / self.calibration).softmax(-1)

    @property
    def class_names(self) -> list[str]:
        return self.record.get("class_names") or list(map(str, range(self.num_classes)))

    def training_step(self, batch: Any, batch_idx: int) -> STEP_OUTPUT:
        terms = self.image_losses(*self.targets(batch[0], batch[1]))
        self.weighted_terms = {
            k: self.loss_weights.get(k, 1.0) * v for k, v in terms.items()
        }
        loss = torch.stack(list(self.weighted_terms.values())).sum()
        return {"loss": loss, "terms": {k: v.detach() for k, v in terms.items()}}

    def validation_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> STEP_OUTPUT:
        """Return logits by head, which the callback `Scoring` scores."""
        return answers(self, batch[0]).heads

    def test_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> STEP_OUTPUT:
        return answers(self, batch[0]).heads

    def predict_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor:
        """Return `(B, N)` probabilities, in the order of `class_names`."""
        found = answers(self, batch if isinstance(batch, Tensor) else batch[0])
        return (found.heads[OUTPUT] / self.calibration).softmax(-1)

    def build_optimizer(self) -> torch.optim.Optimizer:
        groups = optim.parameter_groups(
            self, self.boosted_parameters(), self.backbone.model, self.options
        )
        # Lightning cannot clip the gradients of a fused optimiser under autocast.
        return optim.build_optimizer(
            groups, self.options, fused=not self.trainer.gradient_clip_val
        )

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self.with_schedule(self.build_optimizer())

    def with_schedule(self, optimizer: torch.optim.Optimizer) -> OptimizerLRScheduler:
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = optim.cosine_schedule(optimizer, steps, self.options.warmup)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": schedule, "interval": "step"},
        }

    def configure_callbacks(self) -> list[Callback]:
        return default_callbacks(self.options)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.record["layout"] = [self.backbone.key[1:], *self.backbone.layout.stored()]
        checkpoint[checkpoints.RECORD] = self.record
        # Weight averaging would otherwise store an average of the temperature too.
        checkpoint["state_dict"]["calibration"] = self.calibration

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        source = self._trainer and self._trainer.ckpt_path
        stored = checkpoints.stored_record(checkpoint, source)
        if len(stored.get("class_names", self.class_names)) == self.num_classes:
            self.record = stored | {"method": self.record["method"]}

    @classmethod
    def load_from_checkpoint(
        cls,
        checkpoint_path: Any,
        map_location: Any = "cpu",
        hparams_file: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """As in Lightning, but it runs no code from the file and downloads nothing."""
        kwargs = (read_yaml(Path(hparams_file)) if hparams_file else {}) | kwargs
        model = checkpoints.restore(
            checkpoint_path, cls, kwargs, strict=strict is not False
        )
        return (
            model.to(map_location)
            if isinstance(map_location, str | torch.device)
            else model
        )
