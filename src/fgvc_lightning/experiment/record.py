"""Describes a run for result.json: what trained, on what, and how it was scored."""

import platform
import sys
from importlib.metadata import version
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import StochasticWeightAveraging, WeightAveraging

from fgvc_lightning import __version__
from fgvc_lightning.backbones.loading import describe_weights
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.samples import SPLITS, preview_list
from fgvc_lightning.experiment.identity import code_of, defining_settings
from fgvc_lightning.records import RunConfig, RunRecord
from fgvc_lightning.training import optim
from fgvc_lightning.training.classifier import Classifier
from fgvc_lightning.training.options import Options

# With their defaults. To Lightning, 1 is a count of batches and 1.0 is all of them.
_TRAINER_LIMITS = {
    "gradient_clip_val": None,
    "overfit_batches": 0.0,
    "limit_train_batches": 1.0,
    "max_steps": -1,
}


def identify(config: RunConfig, data: FGVCDataModule) -> RunRecord:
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
    record: Any = model.record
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


class Protocol(Callback):
    """Records and prints how the run trains, from the objects that really do it."""

    def __init__(self, data: FGVCDataModule, start: str | None) -> None:
        self.data, self.start = data, start

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        start = self.start or model.record.get("protocol", {}).get("started from")
        lines = {"started from": start} if start else {}
        lines = _protocol(model, self.data, trainer) | lines
        model.record["protocol"] = lines
        notes = [f"{key}: {text}" for key, text in lines.items()]
        notes += [f"warning: {text}" for text in self.data.warnings]
        if trainer.is_global_zero:
            print("\n".join(notes), file=sys.stderr)


def _protocol(
    model: Classifier, data: FGVCDataModule, trainer: Trainer
) -> dict[str, str]:
    options, device = model.options, trainer.strategy.root_device
    weights = describe_weights(
        options.backbone,
        pretrained=model.hparams["pretrained"],
        weights=model.hparams["weights"],
    )
    millions = sum(p.numel() for p in model.backbone.parameters()) / 1e6
    counts = ", ".join(f"{len(data.samples(split)):,} {split}" for split in SPLITS)
    hardware = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    )
    window = (
        f"; a window around the object is read at {options.zoom}"
        if options.zoom
        else ""
    )
    ours = isinstance(data, FGVCDataModule)
    batch = data.batch_size * (1 if ours else trainer.world_size)
    training = [
        f"{trainer.max_epochs} epochs of "
        f"{' and '.join(map(_optimizer, trainer.optimizers))}",
        *(
            _scheduler(each.scheduler, options.warmup)
            for each in trainer.lr_scheduler_configs
        ),
        f"batch {batch} × {trainer.accumulate_grad_batches}",
        f"{trainer.precision}, on {trainer.world_size} × {hardware}",
        *(["from a linear probe"] if _starts_from_probe(model) else []),
        *(
            f"{key} {value}"
            for key in (
                "layer_decay",
                "label_smoothing",
                "mixup",
                "cutmix",
                "class_weights",
            )
            if (value := getattr(options, key)) != getattr(Options, key)
            and (key != "layer_decay" or len(trainer.optimizers[0].param_groups) > 2)
        ),
        *(
            f"{key} {value}"
            for key, usual in _TRAINER_LIMITS.items()
            if (value := getattr(trainer, key)) and repr(value) != repr(usual)
        ),
    ]
    callbacks: Any = trainer.callbacks  # type: ignore[attr-defined]
    averaged = any(
        isinstance(c, WeightAveraging | StochasticWeightAveraging) for c in callbacks
    )
    return {
        "model": type(model).__name__,
        "backbone": f"{options.backbone}, {millions:.1f} M parameters, "
        f"{'frozen' if options.freeze_backbone else 'trained'}, weights: {weights}",
        "data": f"{data.kind}, {data.num_classes} classes; photos: {counts}",
        "read as": data.layout,
        "classes": preview_list(data.class_names),
        "images": (_images(data) if ours else f"{data.image_size} px, as loaded")
        + window,
        "training": ", ".join(training),
        "scoring": "the last epoch's one declared output, in float32"
        + (", with averaged weights" if averaged else ""),
    }


def _starts_from_probe(model: Classifier) -> bool:
    """A head that `--init_from` brought whole counts as probed, and is kept."""
    if earlier := model.record.get("protocol", {}).get("training"):  # It resumes.
        return "from a linear probe" in earlier
    return model.options.probe and not model.record.get("probed")


def _images(data: FGVCDataModule) -> str:
    steps = data.augmentation
    chances = {"blur": steps.blur, "sharpening": steps.sharpen}
    extras = [f"{name} on {share:.0%}" for name, share in chances.items() if share]
    extras += [type(transform).__name__ for transform in steps.transforms]
    how = (
        f": at random with {', '.join(['flips', *extras])} to train, centrally to score"
    )
    sizes = f"resized to {data.resize_size}, cropped to {data.image_size}"
    return sizes + how if data.augment else sizes


def _optimizer(optimizer: torch.optim.Optimizer) -> str:
    groups = (group for group in optimizer.param_groups if group["params"])
    rates = sorted(
        {
            group.get("max_lr") or group.get("initial_lr", group.get("lr")) or 0
            for group in groups
        }
    )
    span = " to ".join(f"{rate:.3g}" for rate in dict.fromkeys(rates[:1] + rates[-1:]))
    return f"{type(optimizer).__name__.lower()} at {span}"


def _scheduler(scheduler: Any, warmup: float) -> str:
    (factor, *_) = getattr(scheduler, "lr_lambdas", [None])
    if getattr(factor, "__module__", "") != optim.__name__:
        return type(scheduler).__name__
    return f"cosine decay after a warm-up of {warmup:.1%}" if warmup else "cosine decay"
