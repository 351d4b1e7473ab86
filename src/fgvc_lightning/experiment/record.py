"""Describes a run for result.json: what trained, on what, and how it was scored."""

import platform
from importlib.metadata import version
from typing import Any

import torch
from pytorch_lightning import Trainer

from fgvc_lightning import __version__
from fgvc_lightning.backbones.loading import describe_weights
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.samples import SPLITS, some
from fgvc_lightning.experiment.identity import code_of, defining_settings
from fgvc_lightning.runs import Config
from fgvc_lightning.training.classifier import Classifier


def identify(config: Config, data: FGVCDataModule) -> dict[str, Any]:
    """What a checkpoint and a result both say of their run."""
    return {
        "config": config,
        "settings": defining_settings(config),
        "code": code_of(config),
        "data": {
            "kind": data.kind,
            "counts": {split: len(data.samples(split)) for split in SPLITS},
            "train_fingerprint": data.fingerprint(["train", "val"]),
        },
    }


def describe(model: Classifier) -> dict[str, Any]:
    """The part of result.json that a checkpoint alone decides."""
    record = model.record
    return {
        **{key: record.get(key, {}) for key in ("config", "settings", "data")},
        **{key: record[key] for key in ("code",) if key in record},
        # FGVC-Aircraft is defined by its mean accuracy per class.
        "metric": "balanced"
        if record.get("data", {}).get("kind") == "aircraft"
        else "top1",
        "metrics": {},
        "classes": model.class_names,
        "protocol": record.get("protocol", {}),
        "versions": {
            "fgvc-lightning": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in ("torch", "pytorch-lightning", "timm")},
        },
    }


def protocol(
    model: Classifier, data: FGVCDataModule, trainer: Trainer
) -> dict[str, str]:
    """How the run trains and is scored, in words."""
    settings, device = model.hparams, trainer.strategy.root_device
    weights = describe_weights(
        settings["backbone"],
        pretrained=settings["pretrained"],
        weights=settings["weights"],
    )
    zoom = model.backbone.zoom
    millions = sum(p.numel() for p in model.backbone.parameters()) / 1e6
    counts = ", ".join(f"{len(data.samples(split)):,} {split}" for split in SPLITS)
    hardware = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    )
    return {
        "model": type(model).__name__,
        "backbone": f"{settings['backbone']}, {millions:.1f} M parameters, "
        f"{'frozen' if settings['freeze_backbone'] else 'trained'}, weights: {weights}",
        "data": f"{data.kind}, {data.num_classes} classes; photos: {counts}",
        "read as": data.layout,
        "classes": some(data.class_names),
        "images": f"resized to {data.resize_size}, cropped to {data.image_size}"
        + (": at random with flips to train, centrally to score" * data.augment)
        + f"; a window around the object is read at {zoom}" * bool(zoom),
        "training": f"{trainer.max_epochs} epochs of {settings['optimizer']}, batch "
        f"{data.batch_size} × {trainer.accumulate_grad_batches}, {trainer.precision}, "
        f"on {trainer.world_size} × {hardware}"
        + ", from a linear probe"
        * model.uses_probe,
        "scoring": "the last epoch's one declared output, in float32",
    }
