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
from fgvc_lightning.records import RunConfig
from fgvc_lightning.training.callbacks.device_tuning import free_bytes, stores_stages

# A CPU's time is proportional to the batch, so a few large images are enough.
CPU_PIXELS = 2**18
# Lightning, the loader and the checkpoint, which the timed steps leave out.
_OVERHEAD_FACTOR, _OVERHEAD_SECONDS = 1.15, 1.0


class PhotoSeconds(NamedTuple):
    """What one photo costs, however that was found."""

    backbone: float  # One pass at training's precision.
    backbone_scoring: float  # One pass in float32.
    head: float  # A training step, without the backbone's forward pass.
    head_scoring: float = 0.0


def run_seconds(
    config: RunConfig,
    data: FGVCDataModule,
    cost: PhotoSeconds,
    *,
    stored: bool,
    test: bool,
) -> tuple[float, float]:
    """A run's own seconds, and those of `stored` stages, which other runs share."""
    epochs = config["trainer"].get("max_epochs") or 1
    train, val, tested = (len(data.samples(split)) for split in SPLITS)
    tested *= test
    passes, val_passes = (
        (epochs if not stored or data.augment else 1),
        (1 if stored else epochs),
    )
    backbone = (
        passes * train * cost.backbone
        + (val_passes * val + tested) * cost.backbone_scoring
    )
    heads = epochs * train * cost.head + (epochs * val + tested) * cost.head_scoring
    return (heads, backbone) if stored else (heads + backbone, 0.0)


class Estimate(NamedTuple):
    seconds: float
    shared_seconds: float
    checkpoint_bytes: int


def announce_time(config: RunConfig, data: FGVCDataModule) -> None:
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


def estimate(config: RunConfig, data: FGVCDataModule) -> Estimate:
    """Estimate one training and test, at torch's present number of threads."""
    device, processes = device_type(config), process_count(config)
    model = build_model(config, data, load_weights=False).to(device)
    use_fast_kernels(model)
    batch, side = data.batch_size // processes, data.image_size
    if model.options.recompute is None:
        model.backbone.recompute_if_short(
            batch,
            mixed=not precision_of(config).startswith("32"),
            free_bytes=free_bytes(torch.device(device), processes),
        )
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

    stored = stores_stages(model, data, device)
    passes = (
        [_time(mixed(stages)), _time(torch.no_grad()(stages))] if stored else [0, 0]
    )
    if stored:  # From here on the backbone costs nothing, as with its stages on disk.
        kept = stages()
        model.backbone.forward = lambda images: kept  # type: ignore[method-assign]

    def train() -> None:
        with mixed:
            terms = model.image_losses(images, labels)
        torch.stack([*terms.values()]).sum().backward()
        next(model.head.parameters()).sum().item()

    @torch.no_grad()
    def evaluate() -> None:
        model.eval()(images).sum().item()

    cost = PhotoSeconds(passes[0], passes[1], _time(train), _time(evaluate))
    seconds, shared = run_seconds(config, data, cost, stored=stored, test=True)
    copies = 3 if model.options.optimizer == "adamw" else 2
    size = sum(
        p.nbytes * (copies if p.requires_grad else 1) for p in model.parameters()
    )
    scale = _OVERHEAD_FACTOR / (batch * processes)
    return Estimate(_OVERHEAD_SECONDS + scale * seconds, scale * shared, size)


def footprint(config: RunConfig) -> tuple[int, float | None]:
    """The network's parameters, and its GMAC for one photo. No weights are needed."""
    data = planned_data(config)
    with torch.device("meta"):
        model = build_model(config, data, load_weights=False)
    model.to("meta").eval().requires_grad_(False)
    parameters = sum(p.numel() for p in model.parameters())
    images = torch.zeros(1, 3, data.image_size, data.image_size, device="meta").byte()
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
