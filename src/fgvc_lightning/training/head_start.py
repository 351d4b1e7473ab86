"""Starts a method's head from probes of the training photos."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.training.probe import fit_probe, held_out_temperature, stage_means
from fgvc_lightning.training.scores import OUTPUT

if TYPE_CHECKING:
    from fgvc_lightning.training.classifier import Classifier


@torch.no_grad()
def start_from_probes(model: "Classifier", data: FGVCDataModule) -> None:
    """Without validation photos, a frozen model takes its calibration from them too."""
    trainer, batches = model.trainer, data.scoring_dataloader("train")
    shown = trainer.is_global_zero and trainer.progress_bar_callback is not None
    with trainer.precision_plugin.forward_context():
        means, labels = stage_means(model.backbone, batches, progress=shown)
    probes = [fit_probe(stage, labels, model.num_classes) for stage in means]
    probes = trainer.strategy.broadcast(probes)
    model.start_from(probes)
    if model.backbone.frozen:  # Scored as a head, to show what training added to it.
        model.record["probe"] = [probes[-1].weight.detach(), probes[-1].bias.detach()]

    if model.backbone.frozen and not data.samples("val"):
        photos = zip(data.samples("train"), data.digests("train"), strict=True)
        units = [sample.group or digest for sample, digest in photos]
        temperature = held_out_temperature(means[-1], labels, model.num_classes, units)
        if temperature is not None:
            temperature *= _gain(model, probes[-1], next(iter(batches)).images)
            model.calibration.fill_(trainer.strategy.broadcast(temperature))


def _gain(model: "Classifier", probe: nn.Linear, images: Tensor) -> float:
    """How much wider the model's logits are than the probe's; HERBS sums its heads."""
    model.eval()
    with model.trainer.precision_plugin.forward_context():
        stages = model.backbone(images.to(model.device))
        own = model.head_logits(stages)[OUTPUT]
    model.train()
    probed = probe(stages[-1].to("cpu", probe.weight.dtype).mean(1))
    wide, narrow = (float(z.float().std(1).mean()) + 1e-6 for z in (own, probed))
    return wide / narrow
