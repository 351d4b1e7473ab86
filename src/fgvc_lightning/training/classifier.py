"""The base of every method. B: batch, S: tokens, C: channels, N: classes."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from fgvc_lightning.backbones.adapter import Backbone
from fgvc_lightning.backbones.names import hub_sources
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.samples import Batch
from fgvc_lightning.data.seen import Seen
from fgvc_lightning.errors import DivergedError, UserError, require
from fgvc_lightning.files import require_sound_zip
from fgvc_lightning.runs import FORMAT
from fgvc_lightning.training import speed
from fgvc_lightning.training.batchnorm import share_batch_statistics
from fgvc_lightning.training.checkpoint import RECORD, load_model, upgrade_record
from fgvc_lightning.training.head_start import start_from_probes
from fgvc_lightning.training.losses import LossMeter, gradient_shares
from fgvc_lightning.training.optim import Optimisation
from fgvc_lightning.training.overflow import StatisticsGuard
from fgvc_lightning.training.scores import OUTPUT, Scorer, Scores


class Classifier(LightningModule):
    """A backbone, a head, and all the training and scoring that methods share.

    A method sets `head` and `loss_weights`, and implements `head_logits`, `loss_terms`
    and `maps`. Each of the three takes the backbone's list of `(B, S, C)` stages.

    Args:
        num_classes: Number of classes. The command line takes it from the data.
        image_size: Side of the input. The command line takes it from the data.
        backbone: Name of the timm model that supplies the stages.
        pretrained: Start from the weights that timm lists for the backbone.
        weights: A local file of backbone weights, used instead of a download.
        freeze_backbone: Train only the head.
        finest_stride: Pool finer stages to one token for this many pixels each way.
        zoom: Unless 0, a ViT glances at each image, and then reads a window around
            the object at this many pixels.
        probe: Start the head from a linear probe of the training photos.
        recompute: Recompute the backbone's activations in the backward pass. It saves
            most of their memory, costs time, and changes no result. By default it is
            on where they would not fit.
        compile: Compile the backbone's blocks for training. It takes minutes the
            first time, and on a CPU needs a C++ compiler.
        optimizer: The optimiser.
        lr: Peak learning rate of the backbone; it falls to zero on a cosine.
        head_lr_factor: The head's learning rate as a multiple of `lr`. In SFI-Net it
            applies to the stages' class layers.
        momentum: SGD's momentum, or AdamW's first beta.
        nesterov: Use Nesterov's momentum with SGD.
        weight_decay: Weight decay on every parameter.
        warmup: Share of the steps over which the learning rate rises.
    """

    uses_final_norm: ClassVar[bool] = False
    # Options that default to this number, or to the number of classes if it is less.
    capped_defaults: ClassVar[dict[str, int]] = {}
    head: nn.Module
    loss_weights: dict[str, float]
    calibration: Tensor  # The temperature behind confidences, from held-out photos.
    scores: Scores  # Of the latest validation or test pass.

    def __init__(
        self,
        num_classes: int,
        image_size: int = 384,
        backbone: str = "swin_large_patch4_window12_384.ms_in22k",
        pretrained: bool = True,
        weights: str | None = None,
        freeze_backbone: bool = False,
        finest_stride: int = 8,
        zoom: int = 0,
        probe: bool = False,
        recompute: bool | None = None,
        compile: bool = False,
        optimizer: Literal["sgd", "adamw"] = "sgd",
        lr: float = 5e-4,
        head_lr_factor: float = 1.0,
        momentum: float = 0.9,
        nesterov: bool = False,
        weight_decay: float = 5e-4,
        warmup: float = 0.0,
    ) -> None:
        super().__init__()
        require(num_classes > 1, f"a classifier needs 2 classes, got {num_classes}")
        weights = None if weights is None else str(weights)  # A Path would not load.
        self.save_hyperparameters(logger=False)
        self.hparams.update(weights=weights)
        self.num_classes = num_classes
        self.optimisation = Optimisation(
            optimizer, lr, head_lr_factor, momentum, nesterov, weight_decay, warmup
        )
        self.seed = torch.initial_seed()
        self.backbone = Backbone(
            backbone,
            image_size,
            pretrained=pretrained,
            weights=weights,
            frozen=freeze_backbone,
            final_norm=self.uses_final_norm,
            finest_stride=finest_stride,
            zoom=zoom,
        )
        require(
            not probe or type(self).start_from is not Classifier.start_from,
            f"model.probe: {type(self).__name__} has no `start_from`; set it to false",
        )
        self.uses_probe, self.recompute, self.compiles = probe, recompute, compile
        if recompute:
            self.backbone.recompute_activations()
        self.register_buffer("calibration", torch.ones(()))
        # Plain values that travel with the checkpoint. `setup` adds `class_names`,
        # `preprocessing` and `seen`; the command line adds `config` and `data`.
        self.record: dict[str, Any] = {
            "format": FORMAT,
            "method": f"{type(self).__module__}.{type(self).__qualname__}",
        }
        if backbone in hub_sources:
            self.record["hub_source"] = tuple(hub_sources[backbone])

    def head_logits(self, stages: list[Tensor]) -> dict[str, Tensor]:
        """Return `(B, N)` logits by head. The one named "output" is the prediction."""
        raise NotImplementedError

    def loss_terms(self, stages: list[Tensor], labels: Tensor) -> dict[str, Tensor]:
        """Return the unweighted float32 terms that `loss_weights` names."""
        raise NotImplementedError

    def maps(self, stages: list[Tensor]) -> dict[str, dict[int, Tensor]]:
        """Return `(B, S)` maps by name, then by stage.

        Masks are boolean. An entry `NAME_class` holds the `(B,)` classes that the map
        `NAME` shows.
        """
        raise NotImplementedError

    def start_from(self, probes: list[nn.Linear]) -> None:
        """Make the head predict as the last of these probes, one a stage, does."""
        raise NotImplementedError

    def boosted_parameters(self) -> Iterable[nn.Parameter]:
        """Return the parameters to which `head_lr_factor` applies."""
        return self.head.parameters()

    def own_metrics(self, correct: dict[str, Tensor]) -> dict[str, float]:
        """Return the method's own measures, from which photos each head got right."""
        return {}

    def forward(self, images: Tensor) -> Tensor:
        """Map `(B, 3, H, W)` images, uint8 or from 0 to 1, to `(B, N)` logits."""
        return self.head_logits(self.backbone(images))[OUTPUT]

    def probabilities(self, images: Tensor) -> Tensor:
        """Return `(B, N)` probabilities, calibrated if training held photos out."""
        return (self(images).float() / self.calibration).softmax(-1)

    @property
    def class_names(self) -> list[str]:
        return self.record.get("class_names") or list(map(str, range(self.num_classes)))

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = "cpu"
    ) -> Self:
        """Load as `load_model` does; Lightning's way would download the backbone."""
        model = load_model(checkpoint_path)
        if not isinstance(model, cls):
            raise UserError(f"{checkpoint_path} holds no {cls.__name__}")
        return model.to(map_location)

    def setup(self, stage: str) -> None:
        device = self.trainer.strategy.root_device
        speed.prepare(self, self._data(), training=stage == "fit")
        if stage == "fit" and self.trainer.world_size > 1:
            share_batch_statistics(self, device)
        if data := self._data():
            self._meet(data)
            data.seed = self.seed

    def _meet(self, data: FGVCDataModule) -> None:
        """Give `data` this model's classes and decoder, and keep its scores unseen."""
        record = self.record
        data.use_classes(record.get("class_names", data.class_names))
        require(
            data.num_classes == self.num_classes,
            f"num_classes is {self.num_classes}; the data has {data.num_classes}",
        )
        record.setdefault("class_names", list(data.class_names))
        if "preprocessing" not in record:
            record["preprocessing"] = dict(data.preprocessing)
            # A banner belongs to the dataset's files, and not to every photo.
            if data.preprocessing["crop_bottom"] and data.preprocessing["decoder"] > 1:
                record["preprocessing"]["crop_bottom"] = 0
                record["banner_root"] = str(data.root)
        data.use_decoder(record["preprocessing"]["decoder"])

        earlier = Seen.from_stored(record["seen"]) if "seen" in record else None
        if self.trainer.state.fn == "fit":
            record["seen"] = (
                earlier | data.seen() if earlier else data.seen()
            ).stored()
            record["kind"] = data.kind
        elif earlier:
            split = "val" if self.trainer.state.fn == "validate" else "test"
            data.keep_unseen(split, earlier, record["kind"])

    def teardown(self, stage: str) -> None:
        self.backbone.remember_in(None)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[RECORD] = self.record

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (path := self._trainer and self.trainer.ckpt_path) and Path(path).is_file():
            require_sound_zip(Path(path))
        upgrade_record(checkpoint[RECORD])
        self.record = {**self.record, **checkpoint[RECORD]}
        if data := self._data():
            self._meet(data)
            # Lightning builds the loader before it restores its own progress.
            data.first_epoch = checkpoint.get("epoch", -1) + 1

    def configure_optimizers(self) -> OptimizerLRScheduler:
        # Lightning cannot clip the gradients of a fused optimiser under autocast.
        fused = not self.trainer.gradient_clip_val
        optimizer = self.optimisation.build(
            self.parameters(), self.boosted_parameters(), fused=fused
        )
        self.total_steps = int(self.trainer.estimated_stepping_batches)
        schedule = self.optimisation.schedule(optimizer, self.total_steps)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": schedule, "interval": "step"},
        }

    def on_train_start(self) -> None:
        self.train()  # A loaded model arrives in evaluation mode.
        trainer: Any = self.trainer
        self._interval = trainer.check_val_every_n_epoch, trainer.val_check_batch

    def on_train_epoch_start(self) -> None:
        # Dropout then repeats exactly when a run resumes at this epoch.
        torch.manual_seed(hash((self.seed, self.current_epoch, self.global_rank)))
        skips = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        self.meter = LossMeter(skips=skips)
        self.guard = StatisticsGuard(self) if skips else None
        if self.uses_probe and not self.record.get("probed"):
            if (data := self._data()) is None:
                raise UserError("model.probe needs an FGVCDataModule")
            start_from_probes(self, data)
            self.record["probed"] = True

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        stages = self.backbone(batch.images)
        # Once an epoch, and late in it, when the head has had time to learn.
        last = batch_idx + 1 == self.trainer.num_training_batches
        measure = last and len(self.loss_weights) > 1
        if measure:
            stages = [stage.requires_grad_() for stage in stages]
        terms = self.loss_terms(stages, batch.labels)
        weighted = {name: self.loss_weights[name] * terms[name] for name in terms}
        loss = torch.stack(list(weighted.values())).sum()
        logged = {"loss": loss, **terms}
        self.meter.add({f"train/{name}": value for name, value in logged.items()})
        if measure:
            shares = gradient_shares(weighted, stages)
            self.meter.add({f"gradient_share/{name}": shares[name] for name in shares})
        interval = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if self.logger and interval and (self.global_step + 1) % interval == 0:
            self.log_dict({f"step/{name}": value for name, value in logged.items()})
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self.guard:
            self.guard.after_batch()
        trainer: Any = self.trainer
        last_batch = batch_idx + 1 == trainer.num_training_batches
        if (
            (last_batch and self.current_epoch + 1 == trainer.max_epochs)
            or trainer.should_stop
            or self.global_step == trainer.max_steps
        ):
            # Whatever the interval, the final weights get a score and a calibration.
            trainer.check_val_every_n_epoch = 1
            if not trainer.should_stop:  # Then Lightning validates once it may stop.
                trainer.val_check_batch = 1

    def on_train_end(self) -> None:
        trainer: Any = self.trainer
        trainer.check_val_every_n_epoch, trainer.val_check_batch = self._interval

    def on_train_epoch_end(self) -> None:
        means = self.meter.means(self.trainer.strategy.reduce)
        if not math.isfinite(means["train/loss"]):
            raise DivergedError(
                f"the loss became {means['train/loss']} in epoch "
                f"{self.current_epoch + 1}; try a lower model.lr"
            )
        self._publish(means, shown="train/loss")

    def on_validation_epoch_start(self) -> None:
        fitting = self.trainer.state.fn == "fit"
        self.scorer = Scorer(
            self.num_classes, None if fitting else float(self.calibration)
        )

    def validation_step(self, batch: Batch) -> None:
        # In float32, so that rounding never ties a prediction to its batch or device.
        with torch.autocast(self.device.type, enabled=False):
            stages = self.backbone(batch.images)
            heads = self.head_logits(stages)
            if probe := self.record.get("probe"):
                means = stages[-1].mean(1)
                heads["probe"] = nn.functional.linear(
                    means, *(p.to(means) for p in probe)
                )
            self.scorer.update(heads, batch)

    def on_validation_epoch_end(self) -> None:
        self._finish_pass("val")
        if not self.trainer.sanity_checking:
            self.calibration.fill_(self.scores.temperature)

    def on_test_epoch_start(self) -> None:
        self.on_validation_epoch_start()

    def test_step(self, batch: Batch) -> None:
        self.validation_step(batch)

    def on_test_epoch_end(self) -> None:
        self._finish_pass("test")

    def _finish_pass(self, split: str) -> None:
        self.scores = self.scorer.finish()
        self.scores.metrics.update(self.own_metrics(self.scores.correct))
        named = {
            f"{split}/{name}": value for name, value in self.scores.metrics.items()
        }
        self._publish(named, shown=f"{split}/top1")

    def _publish(self, values: dict[str, float], shown: str) -> None:
        """Log values on which all processes already agree."""
        for name, value in values.items():
            self.log(
                name, value, prog_bar=name == shown, reduce_fx="max", sync_dist=True
            )

    def _data(self) -> FGVCDataModule | None:
        data = getattr(self._trainer, "datamodule", None)
        return data if isinstance(data, FGVCDataModule) else None
