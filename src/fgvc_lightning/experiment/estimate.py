"""Estimates a run's time and disk from two real steps."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from fgvc_lightning.experiment.build import build_model
from fgvc_lightning.experiment.hardware import (
    device_type,
    mixed_precision,
    precision_of,
    process_count,
    reuse_freed_memory,
)
from fgvc_lightning.experiment.identity import planned_data
from fgvc_lightning.runs import Config

# A CPU's time is proportional to the batch, so a few large images are enough.
CPU_PIXELS = 2**18
# Lightning, the loader and the checkpoint, which the timed steps leave out.
_OVERHEAD_FACTOR, _OVERHEAD_SECONDS = 1.15, 1.0


class Estimate(NamedTuple):
    seconds: float
    checkpoint_bytes: int


def estimate(config: Config) -> Estimate:
    """Estimate one training and test, at torch's present number of threads."""
    data, device, processes = (
        planned_data(config),
        device_type(config),
        process_count(config),
    )
    model = build_model(config, data, load_weights=False).to(device)
    batch, side = data.batch_size // processes, data.image_size
    if device == "cpu":
        reuse_freed_memory()
        batch = min(batch, max(2, CPU_PIXELS // side**2))
    images = torch.randint(
        256, (batch, 3, side, side), dtype=torch.uint8, device=device
    )
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.zeros(batch, dtype=torch.long, device=device)
    precision = precision_of(config)

    def train() -> None:
        with mixed_precision(device, precision):
            loss = torch.stack(
                [*model.loss_terms(model.backbone(images), labels).values()]
            )
        loss.sum().backward()
        next(model.head.parameters()).sum().item()  # Waits for the device.

    @torch.no_grad()
    def evaluate() -> None:
        model.eval()(images).sum().item()

    epochs = config["trainer"]["max_epochs"]
    train_count, val_count, test_count = (
        len(data.samples(s)) for s in ("train", "val", "test")
    )
    seconds = epochs * train_count * _time(train)
    seconds += (epochs * val_count + test_count) * _time(evaluate)
    copies = 3 if config["model"]["init_args"]["optimizer"] == "adamw" else 2
    size = sum(
        p.nbytes * (copies if p.requires_grad else 1) for p in model.parameters()
    )
    return Estimate(
        _OVERHEAD_SECONDS + _OVERHEAD_FACTOR * seconds / (batch * processes), size
    )


def _time(step: Callable[[], None]) -> float:
    step()
    start = time.perf_counter()
    step()
    return time.perf_counter() - start
