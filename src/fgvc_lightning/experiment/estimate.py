"""Estimates a run's time and disk from two real steps."""

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from fgvc_lightning.backbones.kernels import use_fast_kernels
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.samples import SPLITS
from fgvc_lightning.experiment.build import build_model
from fgvc_lightning.experiment.hardware import (
    device_type,
    mixed_precision,
    precision_of,
    process_count,
)
from fgvc_lightning.experiment.identity import planned_data
from fgvc_lightning.machine import duration, reuse_freed_memory
from fgvc_lightning.runs import Config
from fgvc_lightning.training.scores import OUTPUT
from fgvc_lightning.training.speed import stores_stages

# A CPU's time is proportional to the batch, so a few large images are enough.
CPU_PIXELS = 2**18
# Lightning, the loader and the checkpoint, which the timed steps leave out.
_OVERHEAD_FACTOR, _OVERHEAD_SECONDS = 1.15, 1.0


class Estimate(NamedTuple):
    seconds: float
    shared_seconds: float
    checkpoint_bytes: int


def announce_time(config: Config, data: FGVCDataModule) -> None:
    """Say how long a recipe that was made for GPUs will take without one."""
    if config["preset"] != "paper" or device_type(config) == "cuda":
        return
    print(
        "The `paper` preset is meant for GPUs. On this machine, `--preset fast` trains "
        "a good model in about ten minutes. Timing a step...",
        file=sys.stderr,
    )
    seconds, shared_seconds, _ = estimate(config, data)
    print(
        f"This run will take about {duration(seconds + shared_seconds)}.",
        file=sys.stderr,
    )


def estimate(config: Config, data: FGVCDataModule) -> Estimate:
    """Estimate one training and test, at torch's present number of threads."""
    device, processes = device_type(config), process_count(config)
    model = build_model(config, data, load_weights=False).to(device)
    use_fast_kernels(model)
    batch, side = data.batch_size // processes, data.image_size
    if device == "cpu":
        reuse_freed_memory()
        batch = min(batch, max(2, CPU_PIXELS // side**2))
    images = torch.randint(
        256, (batch, 3, side, side), dtype=torch.uint8, device=device
    )
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.zeros(batch, dtype=torch.long, device=device)
    mixed = mixed_precision(device, precision_of(config))

    def stages() -> list[torch.Tensor]:
        found = model.backbone(images)
        found[-1].sum().item()  # Waits for the device.
        return found

    stored = stages() if stores_stages(model.backbone, data, device) else None

    def train() -> None:
        with mixed:
            terms = model.loss_terms(stored or stages(), labels)
        torch.stack([*terms.values()]).sum().backward()
        next(model.head.parameters()).sum().item()

    @torch.no_grad()
    def evaluate() -> None:
        model.eval().head_logits(stored or stages())[OUTPUT].sum().item()

    epochs = config["trainer"]["max_epochs"]
    train_count, val_count, test_count = (len(data.samples(s)) for s in SPLITS)
    seconds = epochs * train_count * _time(train)
    seconds += (epochs * val_count + test_count) * _time(evaluate)
    shared = 0.0
    if stored:
        shared = (epochs if data.augment else 1) * train_count * _time(mixed(stages))
        shared += (val_count + test_count) * _time(stages)
    copies = 3 if config["model"]["init_args"]["optimizer"] == "adamw" else 2
    size = sum(
        p.nbytes * (copies if p.requires_grad else 1) for p in model.parameters()
    )
    scale = _OVERHEAD_FACTOR / (batch * processes)
    return Estimate(_OVERHEAD_SECONDS + scale * seconds, scale * shared, size)


def footprint(config: Config) -> tuple[int, float | None]:
    """The network's parameters, and its GMAC for one photo. No weights are needed."""
    data = planned_data(config)
    with torch.device("meta"):
        model = build_model(config, data, load_weights=False)
    model.to("meta").eval().requires_grad_(False)
    parameters = sum(p.numel() for p in model.parameters())
    images = torch.zeros(1, 3, data.image_size, data.image_size, device="meta")
    try:
        with FlopCounterMode(display=False) as counter:
            model(images)
    except RuntimeError:  # Its work depends on the photo.
        return parameters, None
    return parameters, counter.get_total_flops() / 2e9


def _time(step: Callable[[], object]) -> float:
    step()
    start = time.perf_counter()
    step()
    return time.perf_counter() - start
