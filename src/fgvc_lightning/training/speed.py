"""Turns on what makes a model faster or smaller here, and changes no result."""

from typing import TYPE_CHECKING

import psutil
import torch

from fgvc_lightning.backbones.adapter import Backbone
from fgvc_lightning.backbones.kernels import use_fast_kernels
from fgvc_lightning.data.datamodule import FGVCDataModule

if TYPE_CHECKING:
    from fgvc_lightning.training.classifier import Classifier


def prepare(
    model: "Classifier", data: FGVCDataModule | None, *, training: bool
) -> None:
    """Fit `model` to its Trainer's device."""
    trainer, backbone = model.trainer, model.backbone
    device = trainer.strategy.root_device
    use_fast_kernels(model)
    if training and model.compiles:
        backbone.compile_blocks()
    if data and stores_stages(backbone, data, device.type):
        backbone.remember_in(data.cache_folder)
    if data and training and model.recompute is None:
        backbone.recompute_if_short(
            data.batch_size // trainer.world_size,
            mixed=not str(trainer.precision).startswith("32"),
            free_bytes=_free_bytes(device, trainer.num_devices),
        )


def stores_stages(backbone: Backbone, data: FGVCDataModule, device_type: str) -> bool:
    """Whether the backbone's stages go to the cache, for other epochs and runs."""
    # A GPU may be quicker than the disk, unless every epoch repeats the crops.
    worthwhile = device_type == "cpu" or not data.augment
    return backbone.frozen and data.cache_folder is not None and worthwhile


def _free_bytes(device: torch.device, processes: int) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available // processes
