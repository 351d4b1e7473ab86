"""Chooses devices, precision and the way that processes find each other."""

import os
from typing import Any

import torch
from pytorch_lightning.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy

from fgvc_lightning.errors import require
from fgvc_lightning.records import RunConfig


def device_type(config: RunConfig) -> str:
    """The kind of device that Lightning will choose: cuda, mps or cpu."""
    asked = config["trainer"].get("accelerator", "auto")
    if asked not in ("auto", "gpu"):
        return asked
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    require(asked == "auto", "--trainer.accelerator gpu: this machine has no GPU")
    return "cpu"


def default_precision(device: str) -> str:
    """Mixed precision only where the hardware has units for it."""
    if device == "cuda":
        generation = torch.cuda.get_device_capability()[0]
        return (
            "bf16-mixed"
            if generation >= 8
            else "16-mixed"
            if generation == 7
            else "32-true"
        )
    has_bfloat16 = device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return "bf16-mixed" if has_bfloat16 else "32-true"


def precision_of(config: RunConfig) -> str:
    """The precision that was asked for, or else the device's default."""
    trainer, device = config["trainer"], device_type(config)
    precision = str(trainer.get("precision") or default_precision(device))
    require(
        precision in ("32", "32-true", "16", "16-mixed", "bf16", "bf16-mixed"),
        f"--trainer.precision must be 32, bf16-mixed or 16-mixed, got {precision}",
    )
    return precision


def mixed_precision(device: str, precision: str) -> torch.autocast:
    """The autocast that a Trainer of this precision would use."""
    half = torch.bfloat16 if precision.startswith("bf16") else torch.float16
    return torch.autocast(device, half, enabled=not precision.startswith("32"))


def process_count(config: RunConfig) -> int:
    """Processes that `--trainer.devices` asks for on one machine."""
    devices = config["trainer"].get("devices", 1)
    if isinstance(devices, list):
        return len(devices)
    if str(devices) in ("auto", "-1"):
        return torch.cuda.device_count() if device_type(config) == "cuda" else 1
    if "," in str(devices):
        return len([index for index in devices.split(",") if index])
    require(
        str(devices).isdecimal() and int(devices) > 0,
        f"--trainer.devices must be a count, a list or auto, got {devices}",
    )
    return int(devices)


def hardware_options(config: RunConfig, *, own_ranks: bool) -> dict[str, Any]:
    """Trainer arguments for this machine.

    Args:
        config: The run's settings.
        own_ranks: The caller started this process and its peers, so ignore any
            torchrun or SLURM job around them.
    """
    trainer, device = config["trainer"], device_type(config)
    options: dict[str, Any] = {
        "precision": precision_of(config),
        "plugins": [LightningEnvironment()],
    }
    processes = process_count(config) * trainer.get("num_nodes", 1)
    if not own_ranks and (job := launched_job()):
        environment, nodes = job
        processes = environment.world_size()
        options |= {
            "plugins": [environment],
            "num_nodes": nodes,
            "devices": processes // nodes,
        }
    if processes > 1 and trainer.get("strategy", "ddp") == "ddp":
        # Batch statistics are shared, so buffers never differ between processes.
        options["strategy"] = DDPStrategy(
            broadcast_buffers=False, gradient_as_bucket_view=True
        )
    if device == "cuda" and not trainer.get("deterministic"):
        options["benchmark"] = trainer.get("benchmark", True)
    return options


def launched_job() -> tuple[TorchElasticEnvironment | SLURMEnvironment, int] | None:
    """The launcher that started one process a device, with its number of machines."""
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment(), int(os.environ["GROUP_WORLD_SIZE"])
    # In a job of one task, SLURM's environment would quietly use a single device.
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return SLURMEnvironment(auto_requeue=False), int(os.environ["SLURM_NNODES"])
    return None
