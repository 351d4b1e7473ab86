from typing import Any

import psutil
import torch
from pytorch_lightning import Callback

from fgvc_lightning.backbones.kernels import use_fast_kernels
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.machine import usable_cores
from fgvc_lightning.training.batchnorm import share_batch_statistics


class DeviceTuning(Callback):
    """Fits the model to its devices: faster or smaller, with the same results."""

    def setup(self, trainer: Any, model: Any, stage: str) -> None:
        device, data = trainer.strategy.root_device, trainer.datamodule
        backbone, options = model.backbone, model.options
        use_fast_kernels(model)
        if stores_stages(model, data, device.type):
            # Only later epochs on the same crops would read what stays in memory.
            repeats = stage == "fit" and not data.augment
            memory = stage_memory() // trainer.num_devices if repeats else 0
            backbone.remember_in(data.cache_folder, memory)
        if stage != "fit":
            return
        if options.compile:
            backbone.compile_blocks()
        if isinstance(data, FGVCDataModule) and options.recompute is None:
            backbone.recompute_if_short(
                data.batch_size // trainer.world_size,
                mixed=not str(trainer.precision).startswith("32"),
                free_bytes=free_bytes(device, trainer.num_devices),
            )
        if trainer.world_size > 1:
            share_batch_statistics(model, device)

    def teardown(self, trainer: Any, model: Any, stage: str) -> None:
        model.backbone.remember_in(None)


def stores_stages(model: Any, data: object, device_type: str) -> bool:
    """Whether the backbone's stages go to the cache, for other epochs and runs."""
    if not (
        isinstance(data, FGVCDataModule) and data.cache_folder and model.backbone.frozen
    ):
        return False
    # A GPU may be quicker than the disk, unless every epoch repeats the crops.
    return (device_type == "cpu" or not data.augment) and not model.targets.mixes


def stage_memory() -> int:
    """Bytes for the stages that overflow the disk: half of this run's share."""
    share = min(1, torch.get_num_threads() / usable_cores())
    return int(share * psutil.virtual_memory().available / 2)


def free_bytes(device: torch.device, processes: int) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available // processes
