from typing import Any

import torch
from pytorch_lightning import Callback
from torch import Tensor, nn

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.training.probe import fit_probe, held_out_temperature, stage_means


class ProbeStart(Callback):
    """Starts the head from linear probes of the training photos.

    Without validation photos, a frozen model takes its calibration from them too.
    """

    @torch.no_grad()
    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        if model.record.get("probed"):
            return
        data, backbone = trainer.datamodule, model.backbone
        ours = isinstance(data, FGVCDataModule)
        batches = data.scoring_dataloader("train") if ours else trainer.train_dataloader
        shown = trainer.is_global_zero and trainer.progress_bar_callback is not None
        with trainer.precision_plugin.forward_context():
            means, labels = stage_means(backbone, batches, progress=shown)
        probes = [fit_probe(stage, labels, model.num_classes) for stage in means]
        probes = trainer.strategy.broadcast(probes)
        model.start_from(probes)
        model.record["probed"] = True
        if backbone.frozen:  # Scored as a head, to show what training added to it.
            model.record["probe"] = [
                probes[-1].weight.detach(),
                probes[-1].bias.detach(),
            ]

        if backbone.frozen and ours and not data.samples("val"):
            photos = zip(data.samples("train"), data.digests("train"), strict=True)
            units = [sample.group or digest for sample, digest in photos]
            temperature = held_out_temperature(
                means[-1], labels, model.num_classes, units
            )
            if temperature is not None:
                temperature *= _gain(model, probes[-1], next(iter(batches)).images)
                model.calibration.fill_(trainer.strategy.broadcast(temperature))


def _gain(model: Any, probe: nn.Linear, images: Tensor) -> float:
    """How much wider the model's logits are than the probe's; HERBS sums its heads."""
    with (
        model.trainer.precision_plugin.forward_context(),
        model.backbone.watch() as passes,
    ):
        own = model.eval()(images.to(model.device))
    model.train()
    probed = probe(passes[0][-1].to("cpu", probe.weight.dtype).mean(1))
    wide, narrow = (float(z.float().std(1).mean()) + 1e-6 for z in (own, probed))
    return wide / narrow
