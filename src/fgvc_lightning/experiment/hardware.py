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

from fgvc_lightning.backbones.devices import has_cuda
from fgvc_lightning.errors import require
from fgvc_lightning.machine import cpu_facts
from fgvc_lightning.records import RunConfig


def device_type(config: RunConfig) -> str:
    """The kind of device that Lightning will choose: cuda, mps or cpu."""
    asked = config["trainer"].get("accelerator", "auto")
    cuda = has_cuda(wanted=asked in ("auto", "gpu", "cuda"))
    if asked not in ("auto", "gpu"):
        return asked
    if cuda:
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
    has_bfloat16 = device == "cpu" and "avx512_bf16" in cpu_facts().get("flags", "")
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
    if not own_ranks and is_launched():
        options |= _torchrun() if TorchElasticEnvironment.detect() else _srun(config)
        processes = 2
    if processes > 1 and trainer.get("strategy", "ddp") == "ddp":
        # Batch statistics are shared, so buffers never differ between processes.
        options["strategy"] = DDPStrategy(
            broadcast_buffers=False, gradient_as_bucket_view=True
        )
    if device == "cuda" and not trainer.get("deterministic"):
        options["benchmark"] = trainer.get("benchmark", True)
    return options


def is_launched() -> bool:
    """Whether torchrun or srun started this process as one of several."""
    # In a job of one task, SLURM's environment would quietly use a single device.
    return (
        TorchElasticEnvironment.detect()
        or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    )


def _torchrun() -> dict[str, Any]:
    environment, nodes = TorchElasticEnvironment(), int(os.environ["GROUP_WORLD_SIZE"])
    return {
        "plugins": [environment],
        "num_nodes": nodes,
        "devices": environment.world_size() // nodes,
    }


def _srun(config: RunConfig) -> dict[str, Any]:
    """To Lightning each task is a node, which suits any way of dealing out the GPUs."""
    tasks, nodes = (
        int(os.environ[f"SLURM_{key}"]) for key in ("STEP_NUM_TASKS", "NNODES")
    )
    hosts = os.environ.get("SLURM_STEP_NODELIST") or os.environ["SLURM_NODELIST"]
    step = int(os.environ["SLURM_JOB_ID"]) + 997 * int(
        os.environ.get("SLURM_STEP_ID", 0)
    )
    os.environ.setdefault(
        "MASTER_ADDR", SLURMEnvironment.resolve_root_node_address(hosts)
    )
    os.environ.setdefault("MASTER_PORT", str(15000 + step % 10000))
    os.environ["NODE_RANK"] = os.environ["GROUP_RANK"] = os.environ["SLURM_PROCID"]
    options: dict[str, Any] = {"plugins": [LightningEnvironment()], "num_nodes": tasks}
    if tasks == nodes:  # Lightning starts a process for each of the task's devices.
        return options
    asked = config["trainer"].get("devices", 1)
    require(
        str(asked) in ("1", "auto", "-1", str(tasks // nodes)),
        f"--trainer.devices {asked}: srun started {tasks} tasks, and each trains on "
        "one device. Start one task a node, or leave the option out",
    )
    if device_type(config) != "cuda":
        return options | {"devices": 1}
    # Under --gpus-per-task a task sees only its own GPU, and otherwise all the node's.
    local, visible = int(os.environ["SLURM_LOCALID"]), torch.cuda.device_count()
    require(
        visible == 1 or local < visible,
        f"srun started more tasks on this node than its {visible} GPUs",
    )
    return options | {"devices": [local % visible]}
